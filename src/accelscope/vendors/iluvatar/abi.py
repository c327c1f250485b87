"""Lists the functions of ixml, Iluvatar's management library.

The names come from go-ixml's api.h. The structs and return codes are NVML's.
"""

from __future__ import annotations

from accelscope.vendors.common.nvml.dialect import nvml_names

HEALTH, ECC_ERRORS = "ixmlDeviceGetHealth", "ixmlDeviceGetEccErros"  # The typo is the library's.

_IN_THE_HEADER = nvml_names("""
    Init_v2 Shutdown SystemGetDriverVersion DeviceGetCount_v2 DeviceGetHandleByIndex_v2
    DeviceGetHandleByPciBusId_v2 DeviceGetIndex DeviceGetName DeviceGetUUID DeviceGetSerial
    DeviceGetMinorNumber
    DeviceGetPciInfo_v3 DeviceGetMemoryInfo_v2 DeviceGetMemoryInfo DeviceGetUtilizationRates
    DeviceGetTemperature DeviceGetFanSpeed_v2 DeviceGetFanSpeed DeviceGetPowerUsage
    DeviceGetPowerManagementLimit DeviceGetPowerManagementDefaultLimit DeviceGetClockInfo
    DeviceGetCurrentClocksThrottleReasons DeviceGetEccMode
    DeviceGetCurrPcieLinkGeneration DeviceGetMaxPcieLinkGeneration
    DeviceGetCurrPcieLinkWidth DeviceGetMaxPcieLinkWidth DeviceGetPcieThroughput
    DeviceGetComputeRunningProcesses
    EventSetCreate DeviceRegisterEvents EventSetWait_v2 EventSetFree
""")
# The header covers only part of the library. nvtop looks these up too.
_UNCONFIRMED = nvml_names(
    "Init DeviceGetEnforcedPowerLimit DeviceGetMaxClockInfo DeviceGetProcessUtilization"
)
SYMBOLS = _IN_THE_HEADER | _UNCONFIRMED | {HEALTH, ECC_ERRORS}

# The possible sizes of a process row: the header's, nvtop's, and that of an unused struct.
ROW_SIZES = (16, 24, 32)
NO_COUNT = 2**32 - 1

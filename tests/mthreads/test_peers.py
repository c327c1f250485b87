"""Compares accelscope with mthreads-ml-py 2.4.3 and gpustack-runtime 0.2.6 on the simulated MTML.

All three read the same identity and memory. gpustack-runtime reports the header's milliwatts as
watts, reads its signed temperature as unsigned, and lists each MPC instance as another card.
"""

import json
import subprocess
import sys

import pytest

from support import MIB, cards, environment

pytestmark = pytest.mark.slow

PYMTML = """
import json, pymtml as m
m.mtmlLibraryInit()
def partition(d):
    memory = m.mtmlDeviceInitMemory(d)
    name = m.mtmlDeviceGetMpcProfileInfo(d).name
    return {"id": m.mtmlDeviceGetUUID(d), "profile": name,
            "memoryTotalBytes": m.mtmlMemoryGetTotal(memory),
            "memoryUsedBytes": m.mtmlMemoryGetUsed(memory)}
def card(d):
    gpu, memory, pci = m.mtmlDeviceInitGpu(d), m.mtmlDeviceInitMemory(d), m.mtmlDeviceGetPciInfo(d)
    codecs = m.mtmlVpuGetUtilization(m.mtmlDeviceInitVpu(d))
    is_parent = m.mtmlDeviceGetProperty(d).mpcType == m.MTML_MPC_TYPE_PARENT
    inside = m.mtmlDeviceGetMpcInstances(d, m.mtmlDeviceCountMpcInstances(d)) if is_parent else []
    return {
        "id": m.mtmlDeviceGetUUID(d), "name": m.mtmlDeviceGetName(d),
        "serial": m.mtmlDeviceGetSerialNumber(d), "index": m.mtmlDeviceGetIndex(d),
        "memoryTotalBytes": m.mtmlMemoryGetTotal(memory),
        "memoryUsedBytes": m.mtmlMemoryGetUsed(memory),
        "coresUtilizationPercent": m.mtmlGpuGetUtilization(gpu),
        "encoderUtilizationPercent": codecs.encUtil, "decoderUtilizationPercent": codecs.decUtil,
        "temperatureCelsius": m.mtmlGpuGetTemperature(gpu),
        "powerUsageWatts": m.mtmlDeviceGetPowerUsage(d) / 1000,
        "coresClockMegahertz": m.mtmlGpuGetClock(gpu),
        "memoryClockMaxMegahertz": m.mtmlMemoryGetMaxClock(memory),
        "fanPercent": m.mtmlDeviceGetFanSpeed(d, 0),
        "pcieGeneration": pci.pciCurGen, "pcieWidthLanes": pci.pciCurWidth,
        "eccCorrectedErrors": m.mtmlMemoryGetEccErrorCounter(
            memory, m.MTML_MEMORY_ERROR_TYPE_CORRECTED, m.MTML_VOLATILE_ECC,
            m.MTML_MEMORY_LOCATION_DRAM),
        "partitions": [partition(each) for each in inside],
    }
print(json.dumps([card(m.mtmlLibraryInitDeviceByIndex(i)) for i in range(2)], default=bytes.decode))
"""
GPUSTACK = """
import dataclasses, json
from gpustack_runtime.detector.mthreads import MThreadsDetector
print(json.dumps([dataclasses.asdict(card) for card in MThreadsDetector().detect()]))
"""
BUSY = {"processes": [{"memory_bytes": "3 GiB", "sm_percent": 40}], "fan_percent": 35}


def printed(machine, script):
    env = environment(machine) | {"GPUSTACK_RUNTIME_DETECT_NO_PCI_CHECK": "true"}
    return json.loads(subprocess.check_output([sys.executable, "-c", script], env=env))


def test_the_makers_binding_agrees(simulate):
    odd = {"encoder_percent": 3, "decoder_percent": 8, "pcie_generation": 3, "ecc_corrected": 6}
    machine = simulate(mthreads={"cards": [BUSY | odd, BUSY | {"mpc_instances": [{}, {}]}]})
    for theirs, ours in zip(printed(machine, PYMTML), cards(machine), strict=True):
        for part, our_part in zip(theirs.pop("partitions"), ours["partitions"], strict=True):
            assert part.items() <= our_part.items()
        assert theirs.items() <= ours.items()


def test_gpustack_reads_the_same_identity_and_memory(simulate):
    machine = simulate(mthreads={"cards": [BUSY, {"name": "MTT S4000"}]})
    for theirs, ours in zip(printed(machine, GPUSTACK), cards(machine), strict=True):
        same = {"uuid": "id", "name": "name", "index": "index", "driver_version": "driverVersion"}
        same |= {
            "cores_utilization": "coresUtilizationPercent",
            "temperature": "temperatureCelsius",
        }
        assert [theirs[key] for key in same] == [ours[key] for key in same.values()]
        assert theirs["appendix"]["bdf"] == ours["busAddress"]
        assert theirs["memory"] * MIB == ours["memoryTotalBytes"]
        assert theirs["memory_used"] * MIB == ours["memoryUsedBytes"]


def test_where_gpustack_differs_the_header_is_with_us(simulate):
    """It says milliwatts, a signed temperature, and that instances share their parent's card."""
    machine = simulate(mthreads={"cards": [{"temperature_celsius": -5, "mpc_instances": [{}]}]})
    (theirs, _instance), (ours,) = printed(machine, GPUSTACK), cards(machine)
    assert (theirs["power_used"], ours["powerUsageWatts"]) == (98_500, 98.5)
    assert (theirs["temperature"], ours["temperatureCelsius"]) == (2**32 - 5, -5)

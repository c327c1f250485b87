"""Declares the structs and constants that accelscope uses of MxSml.h."""

from __future__ import annotations

from ctypes import Structure, c_char, c_float, c_int, c_int64, c_uint, c_uint64
from typing import Any

from accelscope.model.absent import Reason
from accelscope.vendors.common.library import ReturnCodes

NO_DEVICE = 2
NOT_SUPPORTED = 3
INSUFFICIENT_SIZE = 10

CODES = ReturnCodes(
    names={
        1: "Failure",
        2: "NoDevice",
        3: "OperationNotSupport",
        4: "SysfsError",
        6: "InvalidDeviceId",
        8: "PermissionDenied",
        9: "InvalidInput",
        10: "InsufficientSize",
        12: "IOControlFailure",
        20: "FlrNotReady",
        21: "OpenDeviceFileFailure",
        23: "BusyDevice",
        26: "LoadDllFailure",
    },
    reasons={3: Reason.UNSUPPORTED, 8: Reason.PERMISSION, 26: Reason.NO_LIBRARY},
    try_older=frozenset({NOT_SUPPORTED}),
    grant="run as root, or join the group of /dev/mxcd",
)

INIT_RESCAN = 1
BRAND_N = 1
MODE_PARENT = 1
VERSION_DRIVER = 1
TEXT_SIZE = 64
USAGE_DLA, USAGE_ENCODER, USAGE_DECODER, USAGE_XCORE = 0, 1, 2, 4
TEMPERATURE_V1 = 0x0100000C
# The newer and the older call number the same things differently.
SENSOR_CHIP, SENSOR_MEMORY = 0, 5
OLD_SENSOR_CHIP, OLD_SENSOR_MEMORY = 0, 15
CLOCK_CORES, CLOCK_MEMORY = 1, 2
OLD_CLOCK_DLA, OLD_CLOCK_MC, OLD_CLOCK_MC0, OLD_CLOCK_XCORE = 1, 2, 3, 11
DPM_DLA, DPM_XCORE, DPM_MC = 0, 1, 2
MAX_CLOCKS = 12
NO_COUNT = 2**32 - 1
MAX_RAILS = 3
MAX_ENTRIES = 64
MAX_SGPU_COUNT = 16
SGPU_ALIAS_SIZE = 32
SCHED_CLASS_FIXED_SHARE = 1

THROTTLE_REASONS = {
    0x1: "idle",
    0x2: "application_clocks",
    0x4: "power_cap",
    0x8: "chip_thermal",
    0x10: "regulator_thermal",
    0x20: "memory_thermal",
    0x40: "thermal",
    0x80: "peak_current",
    0x100: "power_brake",
    0x200: "current_slew",
    0x400: "low_utilization",
    0x80000000: "other",
}


class DeviceInfo(Structure):
    _fields_ = [
        ("deviceId", c_uint),
        ("type", c_uint),
        ("bdfId", c_char * 32),
        ("gpuId", c_uint),  # A physical id, unlike the gpuId of a process's entry.
        ("nodeId", c_uint),
        ("uuid", c_char * 96),
        ("brand", c_uint),
        ("mode", c_uint),
        ("deviceName", c_char * 32),
    ]


class LimitedDeviceIds(Structure):
    _fields_ = [("number", c_int), ("deviceId", c_int * 128)]


class UnavailableReason(Structure):
    _fields_ = [("unavailableCode", c_int), ("unavailableReason", c_char * 64)]


class MemoryInfo(Structure):
    _fields_ = [
        (name, c_int64)
        for name in ("visVramTotal", "visVramUse", "vramTotal", "vramUse", "xttTotal", "xttUse")
    ]


class Temperature(Structure):
    _fields_ = [("version", c_uint), ("sensorType", c_uint), ("temperature", c_int)]


class Rail(Structure):
    _fields_ = [("voltage", c_uint), ("current", c_uint), ("power", c_uint)]


class PcieInfo(Structure):
    _fields_ = [("speed", c_float), ("width", c_uint)]


class PcieThroughput(Structure):
    _fields_ = [("rx", c_int), ("tx", c_int)]


class EccErrorCount(Structure):
    _fields_ = [(name, c_uint) for name in ("sramCE", "sramUE", "dramCE", "dramUE", "retiredPage")]


class EntryV1(Structure):
    """A process's memory on one card, or on one die of a card."""

    _fields_ = [("bdfId", c_char * 32), ("gpuId", c_uint), ("gpuMemoryUsage", c_uint64)]


class EntryV2(Structure):
    _fields_ = [*EntryV1._fields_, ("dieId", c_uint)]


class EntryV3(Structure):
    _fields_ = [*EntryV2._fields_, ("sgpuId", c_int)]


_PROCESS: list[Any] = [("processId", c_uint), ("processName", c_char * 64), ("gpuNumber", c_uint)]


class ProcessV1(Structure):
    _fields_ = [*_PROCESS, ("processGpuInfo", EntryV1 * MAX_ENTRIES)]


class ProcessV2(Structure):
    _fields_ = [*_PROCESS, ("processGpuInfo", EntryV2 * MAX_ENTRIES)]


class ProcessV3(Structure):
    _fields_ = [*_PROCESS, ("processGpuInfo", EntryV3 * MAX_ENTRIES)]


class SgpuInfo(Structure):
    _fields_ = [
        ("parentDeviceId", c_uint),
        ("sgpuId", c_uint),
        ("vramQuota", c_uint),  # MiB.
        ("swQueuePriority", c_uint),
        ("computeQuota", c_uint),
        ("minor", c_uint),  # Counted across the host, unlike the id.
        ("deviceQueuePriority", c_uint),
        ("uuid", c_char * 96),
    ]


class SgpuMemoryInfo(Structure):
    _fields_ = [(name, c_int64) for name in ("total", "used", "free")]


class SgpuAvailableQuota(Structure):
    _fields_ = [(name, c_uint) for name in ("totalVramQuota", "vramQuota", "computeQuota")]

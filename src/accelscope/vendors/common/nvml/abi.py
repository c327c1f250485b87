"""Declares the structs and constants that accelscope uses from nvml.h (CUDA 13.5)."""

from __future__ import annotations

from ctypes import Structure, c_char, c_int, c_uint, c_ulonglong, c_void_p, sizeof

from accelscope.model.absent import Reason
from accelscope.vendors.common.library import ReturnCodes

INVALID_ARGUMENT = 2
NOT_SUPPORTED = 3
ALREADY_INITIALIZED = 5
NOT_FOUND = 6
INSUFFICIENT_SIZE = 7
TIMEOUT = 10
FUNCTION_NOT_FOUND = 13
GPU_IS_LOST = 15
RESET_REQUIRED = 16
ARGUMENT_VERSION_MISMATCH = 25

CODES = ReturnCodes(
    names={
        1: "UNINITIALIZED",
        2: "INVALID_ARGUMENT",
        3: "NOT_SUPPORTED",
        4: "NO_PERMISSION",
        5: "ALREADY_INITIALIZED",
        6: "NOT_FOUND",
        7: "INSUFFICIENT_SIZE",
        8: "INSUFFICIENT_POWER",
        9: "DRIVER_NOT_LOADED",
        10: "TIMEOUT",
        11: "IRQ_ISSUE",
        12: "LIBRARY_NOT_FOUND",
        13: "FUNCTION_NOT_FOUND",
        14: "CORRUPTED_INFOROM",
        15: "GPU_IS_LOST",
        16: "RESET_REQUIRED",
        17: "OPERATING_SYSTEM",
        18: "LIB_RM_VERSION_MISMATCH",
        19: "IN_USE",
        20: "MEMORY",
        21: "NO_DATA",
        23: "INSUFFICIENT_RESOURCES",
        25: "ARGUMENT_VERSION_MISMATCH",
        26: "DEPRECATED",
        999: "UNKNOWN",
    },
    reasons={
        3: Reason.UNSUPPORTED,
        4: Reason.PERMISSION,
        12: Reason.NO_LIBRARY,
        13: Reason.NO_SYMBOL,
        15: Reason.DEVICE_LOST,
        18: Reason.VERSION_MISMATCH,
        26: Reason.UNSUPPORTED,
    },
    try_older=frozenset({NOT_SUPPORTED, FUNCTION_NOT_FOUND, ARGUMENT_VERSION_MISMATCH}),
    grant="run as root, or get access to the card's device nodes",
)

TEXT_SIZE = 96
TEMPERATURE_GPU = 0
CLOCK_GRAPHICS, CLOCK_SM, CLOCK_MEM = 0, 1, 2
PCIE_TX, PCIE_RX = 0, 1
CORRECTED, UNCORRECTED = 0, 1
VOLATILE_ECC = 0
LOCATION_DRAM = 2
MIG_ENABLE = 1
NO_INSTANCE = 0xFFFFFFFF
NO_FIGURE = 2**64 - 1
EVENT_XID = 0x8

THROTTLE_REASONS = {
    0x1: "idle",
    0x2: "application_clocks",
    0x4: "power_cap",
    0x8: "hardware_slowdown",
    0x10: "sync_boost",
    0x20: "software_thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
    0x100: "display_clock",
    0x200: "board_limit",
    0x400: "reliability",
}


class PciInfo(Structure):
    _fields_ = [
        ("busIdLegacy", c_char * 16),
        ("domain", c_uint),
        ("bus", c_uint),
        ("device", c_uint),
        ("pciDeviceId", c_uint),
        ("pciSubSystemId", c_uint),
        ("busId", c_char * 32),
    ]


class Memory(Structure):
    _fields_ = [("total", c_ulonglong), ("free", c_ulonglong), ("used", c_ulonglong)]


class MemoryV2(Structure):
    _fields_ = [
        ("version", c_uint),
        ("total", c_ulonglong),
        ("reserved", c_ulonglong),
        ("free", c_ulonglong),
        ("used", c_ulonglong),
    ]


class Utilization(Structure):
    _fields_ = [("gpu", c_uint), ("memory", c_uint)]


class Temperature(Structure):
    _fields_ = [("version", c_uint), ("sensorType", c_uint), ("temperature", c_int)]


class ProcessInfoV1(Structure):
    _fields_ = [("pid", c_uint), ("usedGpuMemory", c_ulonglong)]


class ProcessInfoV2(Structure):
    _fields_ = [*ProcessInfoV1._fields_, ("gpuInstanceId", c_uint), ("computeInstanceId", c_uint)]


class ProcessInfoR535(Structure):
    """The row of the _v3 process lists on early 535 drivers. No current header has it."""

    _fields_ = [*ProcessInfoV2._fields_, ("usedGpuCcProtectedMemory", c_ulonglong)]


_LOADS = [("smUtil", c_uint), ("memUtil", c_uint), ("encUtil", c_uint), ("decUtil", c_uint)]


class ProcessUtilizationSample(Structure):
    _fields_ = [("pid", c_uint), ("timeStamp", c_ulonglong), *_LOADS]


class ProcessUtilizationInfo(Structure):
    _fields_ = [
        ("timeStamp", c_ulonglong),
        ("pid", c_uint),
        *_LOADS,
        ("jpgUtil", c_uint),
        ("ofaUtil", c_uint),
    ]


class ProcessesUtilizationInfo(Structure):
    _fields_ = [
        ("version", c_uint),
        ("processSamplesCount", c_uint),
        ("lastSeenTimeStamp", c_ulonglong),
        ("procUtilArray", c_void_p),
    ]


class EventData(Structure):
    _fields_ = [
        ("device", c_void_p),
        ("eventType", c_ulonglong),
        ("eventData", c_ulonglong),
        ("gpuInstanceId", c_uint),
        ("computeInstanceId", c_uint),
    ]


def version_word(struct: type[Structure], version: int) -> int:
    """Computes a struct's `version` member, as nvml.h's NVML_STRUCT_VERSION does."""
    return sizeof(struct) | version << 24

"""Declares the structs and constants that accelscope uses from cndev.h.

They follow version 6.5.24, and include older calls that this version has dropped.
"""

from __future__ import annotations

from ctypes import (
    Structure,
    c_bool,
    c_char,
    c_int,
    c_int64,
    c_uint,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
)
from typing import Any

from accelscope.model.absent import Reason
from accelscope.vendors.common.library import ReturnCodes

UNSUPPORTED_API_VERSION = 3
INSUFFICIENT_SPACE = 9
NOT_SUPPORTED = 10
NO_DEVICES = 12
NOT_FOUND = 14
IN_USE = 15
IN_PROBLEM = 18

CODES = ReturnCodes(
    names={
        1: "NO_DRIVER",
        2: "LOW_DRIVER_VERSION",
        3: "UNSUPPORTED_API_VERSION",
        4: "UNINITIALIZED",
        5: "INVALID_ARGUMENT",
        6: "INVALID_DEVICE_ID",
        7: "UNKNOWN",
        8: "MALLOC",
        9: "INSUFFICIENT_SPACE",
        10: "NOT_SUPPORTED",
        12: "NO_DEVICES",
        13: "NO_PERMISSION",
        14: "NOT_FOUND",
        15: "IN_USE",
        17: "TIMEOUT",
        18: "IN_PROBLEM",
    },
    reasons={
        2: Reason.VERSION_MISMATCH,
        3: Reason.VERSION_MISMATCH,
        10: Reason.UNSUPPORTED,
        13: Reason.PERMISSION,
    },
    try_older=frozenset({UNSUPPORTED_API_VERSION, NOT_SUPPORTED}),
    grant="run as root, or get access to the /dev/cambricon* nodes",
)

# Newest first. A version 5 struct is the start of its version 6 one, so one buffer fits both.
VERSIONS = (6, 5)
FEATURE_ENABLED = 1
DEVICE_GOOD = 1
DRIVER_RUNNING = 4
RESULT_PASS, RESULT_WARN = 0, 10
MAX_INCIDENTS = 64
SMLU_MAX, SMLU_USAGE = 0, 1

_VERSION = ("version", c_int)
_ADDRESS = [("domain", c_uint), ("bus", c_uint), ("device", c_uint), ("function", c_uint)]
_PCI_IDS = [
    ("subsystemId", c_uint),
    ("deviceId", c_uint),
    ("vendor", c_uint16),
    ("subsystemVendor", c_uint16),
]
_PHYSICAL = [("physicalMemoryTotal", c_int64), ("physicalMemoryUsed", c_int64)]
_VIRTUAL = [("virtualMemoryTotal", c_int64), ("virtualMemoryUsed", c_int64)]
_LOADS = [(name, c_uint) for name in ("ipuUtil", "jpuUtil", "vpuDecUtil", "vpuEncUtil", "memUtil")]


class CardInfo(Structure):
    _fields_ = [_VERSION, ("number", c_uint)]


class UUID(Structure):
    _fields_ = [_VERSION, ("uuid", c_char * 37), ("ncsUUID64", c_uint64)]


class CardSN(Structure):
    _fields_ = [_VERSION, ("sn", c_uint64), ("motherBoardSn", c_uint64)]


class VersionInfo(Structure):
    _fields_ = [
        _VERSION,
        ("mcuMajorVersion", c_uint),
        ("mcuMinorVersion", c_uint),
        ("mcuBuildVersion", c_uint),
        ("driverMajorVersion", c_uint),
        ("driverMinorVersion", c_uint),
        ("driverBuildVersion", c_uint),
    ]


class PCIeInfoV2(Structure):
    _fields_ = [
        *_PCI_IDS,
        *_ADDRESS,
        ("moduleId", c_uint16),
        ("slotId", c_uint16),
        ("reserved", c_uint * 8),
    ]


class PCIeInfo(Structure):
    _fields_ = [_VERSION, *_PCI_IDS, *_ADDRESS, ("physicalSlot", c_void_p), ("slotID", c_int)]


class CurrentPCIInfo(Structure):
    _fields_ = [_VERSION, ("currentSpeed", c_int), ("currentWidth", c_int)]


class NUMANodeId(Structure):
    _fields_ = [_VERSION, ("nodeId", c_int)]


class MemoryInfoV2(Structure):
    _fields_ = [
        *_PHYSICAL,
        ("reservedMemory", c_int64),
        *_VIRTUAL,
        ("globalMemory", c_uint64),
        ("reserved", c_uint64 * 16),
    ]


class MemoryInfo(Structure):
    _fields_ = [
        _VERSION,
        *_PHYSICAL,
        *_VIRTUAL,
        ("channelNumber", c_int64),
        ("channelMemoryUsed", c_int64 * 20),
        ("globalMemory", c_uint64),
    ]


class UtilizationInfo(Structure):
    _fields_ = [_VERSION, ("averageCoreUtilization", c_int), ("coreUtilization", c_int * 80)]


class TemperatureInfo(Structure):
    _fields_ = [
        _VERSION,
        ("board", c_int),
        ("cluster", c_int * 20),
        ("memoryDie", c_int * 8),
        ("chip", c_int),
        ("airInlet", c_int),
        ("airOutlet", c_int),
        ("memory", c_int),
        ("videoInput", c_int),
        ("cpu", c_int),
        ("isp", c_int),
    ]


class DevicePowerInfo(Structure):
    _fields_ = [
        ("usage", c_int),
        ("cap", c_int),
        ("machine", c_int),
        ("tdp", c_int),
        ("maxPower", c_int),
        ("reserved", c_int * 16),
    ]


class PowerInfo(Structure):
    _fields_ = [
        _VERSION,
        ("usage", c_int),
        ("cap", c_int),
        ("usageDecimal", c_int),
        ("machine", c_int),
        ("capDecimal", c_int),
        ("thermalDesignPower", c_uint16),
        ("instantaneousPowerUsage", c_uint16),
        ("instantaneousPowerUsageDecimal", c_uint16),
    ]


class FrequencyInfo(Structure):
    _fields_ = [
        _VERSION,
        ("boardFreq", c_int),
        ("ddrFreq", c_int),
        ("overtempDfsFlag", c_uint8),
        ("fastDfsFlag", c_uint8),
        ("mluClusterFreqCount", c_uint16),
        ("mluClusterFreq", c_uint16 * 20),
        ("boardDefaultFreq", c_int),
        ("boardFreqArange", c_int * 2),
    ]


class ECCInfo(Structure):
    _fields_ = [
        _VERSION,
        ("oneBitError", c_uint64),
        ("multipleOneError", c_uint64),
        ("multipleError", c_uint64),
        ("multipleMultipleError", c_uint64),
        ("correctedError", c_uint64),
        ("uncorrectedError", c_uint64),
        ("totalError", c_uint64),
        ("addressForbiddenError", c_uint64),
    ]


class CardHealthState(Structure):
    _fields_ = [_VERSION, ("health", c_int), ("deviceState", c_uint), ("driverState", c_uint)]


class DiagErrorDetail(Structure):
    _fields_ = [
        ("msg", c_char * 512),
        *((name, c_uint) for name in ("device_id", "bdf", "code", "category", "severity")),
    ]


class IncidentInfo(Structure):
    _fields_ = [("system", c_uint), ("health", c_uint), ("error", DiagErrorDetail)]


class CardHealthStateV2(Structure):
    _fields_ = [
        ("health", c_int),
        ("deviceState", c_uint),
        ("driverState", c_uint),
        ("overallHealth", c_uint),
        ("incident_count", c_uint),
        ("incidents", IncidentInfo * MAX_INCIDENTS),
        ("reserved", c_uint * 8),
    ]


class RepairStatus(Structure):
    _fields_ = [_VERSION, ("isRetirePending", c_bool), ("isPending", c_bool), ("isFailure", c_bool)]


class RemappedRow(Structure):
    _fields_ = [
        _VERSION,
        *((name, c_uint) for name in ("correctRows", "uncorrectRows", "pendingRows", "failedRows")),
    ]


class RetiredPageStatus(Structure):
    _fields_ = [_VERSION, ("isPending", c_uint), ("isFailure", c_uint)]


class ProcessInfo(Structure):
    _fields_ = [
        _VERSION,
        ("pid", c_uint),
        ("physicalMemoryUsed", c_uint64),
        ("virtualMemoryUsed", c_uint64),
    ]


class ProcessUtilization(Structure):
    _fields_ = [_VERSION, ("pid", c_uint), *_LOADS]


class ProcessUtilizationInfo(Structure):
    _fields_ = [("pid", c_uint), *_LOADS, ("timestamp", c_uint64)]


class MimMode(Structure):
    _fields_ = [_VERSION, ("mimMode", c_uint)]


class MluInstancePlacement(Structure):
    _fields_ = [_VERSION, ("start", c_int), ("size", c_int)]


class MluInstanceInfo(Structure):
    _fields_ = [
        _VERSION,
        ("parentDevice", c_int),
        ("instanceId", c_int),
        ("profileId", c_int),
        ("uuid", c_char * 37),
        *_ADDRESS,
        ("placement", MluInstancePlacement),
        ("mluCoreCount", c_int),
        ("vpuCount", c_int),
        ("jpuCount", c_int),
        ("gdmaCount", c_int),
        ("memorySize", c_int),
        ("profileName", c_char * 100),
        ("devNodeName", c_char * 100),
        ("ipcmDevNodeName", c_char * 100),
        ("instanceName", c_char * 100),
        ("reserved", c_uint * 128),
    ]


class SMLUMode(Structure):
    _fields_ = [_VERSION, ("smluMode", c_uint)]


class SMluSet(Structure):
    _fields_ = [_VERSION, ("mluQuota", c_uint), ("memorySize", c_uint64)]


class SMluProfileIdInfo(Structure):
    _fields_ = [_VERSION, ("count", c_int), ("profileId", c_int * 128)]


# Percent and bytes.
_QUOTAS: list[Any] = [("mluQuota", c_uint * 2), ("memorySize", c_uint64 * 2)]


class SMluProfileInfo(Structure):
    _fields_ = [
        _VERSION,
        ("profileId", c_int),
        ("name", c_char * 100),
        ("totalCapacity", c_uint),
        ("remainCapacity", c_uint),
        *_QUOTAS,
    ]


class SMluInfo(Structure):
    _fields_ = [
        _VERSION,
        ("profileId", c_int),
        ("instanceId", c_int),
        ("uuid", c_char * 37),
        *_ADDRESS,
        ("profileName", c_char * 100),
        ("instanceName", c_char * 100),
        ("devNodeName", c_char * 100),
        *_QUOTAS,
        ("reserved", c_uint * 128),
    ]

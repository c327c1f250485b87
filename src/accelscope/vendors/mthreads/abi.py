"""Declares the structs and constants that accelscope uses of mtml.h (2.2.0)."""

from __future__ import annotations

from ctypes import Structure, c_char, c_float, c_int, c_uint, c_ulonglong

from accelscope.model.absent import Reason
from accelscope.vendors.common.library import ReturnCodes

NOT_SUPPORTED = 4
NOT_FOUND = 7

CODES = ReturnCodes(
    names={
        1: "DRIVER_NOT_LOADED",
        2: "DRIVER_FAILURE",
        3: "INVALID_ARGUMENT",
        4: "NOT_SUPPORTED",
        5: "NO_PERMISSION",
        6: "INSUFFICIENT_SIZE",
        7: "NOT_FOUND",
        8: "INSUFFICIENT_MEMORY",
        9: "DRIVER_TOO_OLD",
        10: "DRIVER_TOO_NEW",
        11: "TIMEOUT",
        12: "RESOURCE_IS_BUSY",
        999: "UNKNOWN",
    },
    reasons={
        4: Reason.UNSUPPORTED,
        5: Reason.PERMISSION,
        9: Reason.VERSION_MISMATCH,
        10: Reason.VERSION_MISMATCH,
    },
    try_older=frozenset({NOT_SUPPORTED}),
    grant="run as root, or get access to /dev/mtgpu.* and /dev/dri",
)

TEXT_SIZE = 80  # The largest that the header asks for.
ENGINE_COMPUTE = 3
CORRECTED, UNCORRECTED = 0, 1
VOLATILE_ECC = 0
LOCATION_DRAM = 1
MPC_TYPE_MASK, MPC_TYPE_SHIFT = 0xE0, 5
MPC_NONE, MPC_PARENT, MPC_INSTANCE = 0, 1, 2


class PciInfo(Structure):
    _fields_ = [
        ("sbdf", c_char * 32),
        ("segment", c_uint),
        ("bus", c_uint),
        ("device", c_uint),
        ("pciDeviceId", c_uint),
        ("pciSubsystemId", c_uint),
        ("busWidth", c_uint),
        ("pciMaxSpeed", c_float),
        ("pciCurSpeed", c_float),
        ("pciMaxWidth", c_uint),
        ("pciCurWidth", c_uint),
        ("pciMaxGen", c_uint),
        ("pciCurGen", c_uint),
        ("rsvd", c_int * 6),
    ]


class DeviceProperty(Structure):
    """A device's properties. `bits` holds all of the header's bit-fields."""

    _fields_ = [("bits", c_uint), ("rsvd2", c_uint)]


class MpcProfile(Structure):
    _fields_ = [
        ("id", c_uint),
        ("coreCount", c_uint),
        ("memorySizeMB", c_ulonglong),
        ("name", c_char * 32),
        ("rsvd", c_uint * 10),
    ]


class CodecUtil(Structure):
    _fields_ = [
        ("util", c_uint),
        ("period", c_uint),
        ("encUtil", c_uint),
        ("decUtil", c_uint),
        ("rsvd", c_int * 2),
    ]

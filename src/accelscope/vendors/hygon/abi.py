"""Declares the structs and constants that accelscope uses of Hygon's rocm_smi.h (2.8) and hsa.h."""

from __future__ import annotations

from ctypes import Structure, c_uint32, c_uint64

from accelscope.model.absent import Reason
from accelscope.vendors.common.library import ReturnCodes

NOT_SUPPORTED = 2
NOT_YET_IMPLEMENTED = 9
INSUFFICIENT_SIZE = 11

CODES = ReturnCodes(
    names={
        1: "INVALID_ARGS",
        2: "NOT_SUPPORTED",
        3: "FILE_ERROR",
        4: "PERMISSION",
        5: "OUT_OF_RESOURCES",
        6: "INTERNAL_EXCEPTION",
        7: "INPUT_OUT_OF_BOUNDS",
        8: "INIT_ERROR",
        9: "NOT_YET_IMPLEMENTED",
        10: "NOT_FOUND",
        11: "INSUFFICIENT_SIZE",
        12: "INTERRUPT",
        13: "UNEXPECTED_SIZE",
        14: "NO_DATA",
        15: "UNEXPECTED_DATA",
        16: "BUSY",
        17: "REFCOUNT_OVERFLOW",
    },
    reasons={
        2: Reason.UNSUPPORTED,
        4: Reason.PERMISSION,
        9: Reason.UNSUPPORTED,
        13: Reason.INVALID_DATA,
        14: Reason.UNSUPPORTED,
        15: Reason.INVALID_DATA,
    },
    try_older=frozenset({NOT_SUPPORTED, NOT_YET_IMPLEMENTED}),
    grant="run as root, or get access to the card's device nodes",
)

TEXT_SIZE = 256
MEM_TYPE_VRAM = 0
TEMP_CURRENT = 0
TEMP_TYPE_EDGE, TEMP_TYPE_JUNCTION, TEMP_TYPE_MEMORY = 0, 1, 2
CLK_TYPE_SYS, CLK_TYPE_MEM = 0, 4
GPU_BLOCK_UMC = 1
# The RAS blocks, from the lowest bit up.
RAS_BLOCKS = "UMC SDMA GFX MMHUB ATHUB PCIE_BIF HDP XGMI_WAFL DF SMN SEM MP0 MP1 FUSE MCA"
MEM_PAGE_STATUS_PENDING, MEM_PAGE_STATUS_UNRESERVABLE = 1, 2
MAX_FAN_SPEED = 255
# The size of output buffers. AMD has enlarged these structs without renaming the calls, and a later
# Hygon release may do the same.
PADDED_SIZE = 512

HSA_CODES = ReturnCodes(
    names={
        4096: "ERROR",
        4097: "ERROR_INVALID_ARGUMENT",
        4100: "ERROR_INVALID_AGENT",
        4104: "ERROR_OUT_OF_RESOURCES",
        4107: "ERROR_NOT_INITIALIZED",
    },
    reasons={4097: Reason.UNSUPPORTED},  # An attribute that this runtime does not know.
    try_older=frozenset(),
)
HSA_AGENT_INFO_NAME = 0
HSA_AGENT_INFO_DEVICE = 17
HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT = 0xA002
HSA_AMD_AGENT_INFO_BDFID = 0xA006
HSA_AMD_AGENT_INFO_PRODUCT_NAME = 0xA009
HSA_AMD_AGENT_INFO_DOMAIN = 0xA00F
HSA_DEVICE_TYPE_GPU = 1


class ProcessInfo(Structure):
    _fields_ = [
        ("process_id", c_uint32),
        ("pasid", c_uint32),
        ("vram_usage", c_uint64),
        ("sdma_usage", c_uint64),
        ("cu_occupancy", c_uint32),
    ]


class ErrorCount(Structure):
    _fields_ = [("correctable_err", c_uint64), ("uncorrectable_err", c_uint64)]


class RetiredPage(Structure):
    _fields_ = [("page_address", c_uint64), ("page_size", c_uint64), ("status", c_uint32)]


class Frequencies(Structure):
    """A clock's levels, without the leading flag that ROCm 6 added after Hygon forked."""

    _fields_ = [("num_supported", c_uint32), ("current", c_uint32), ("frequency", c_uint64 * 32)]

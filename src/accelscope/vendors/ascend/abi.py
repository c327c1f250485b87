"""Declares the structs and constants that accelscope uses of dcmi_interface_api.h and its v2."""

from __future__ import annotations

from ctypes import Structure, c_char, c_float, c_int, c_uint, c_uint8, c_uint16, c_uint64

from accelscope.model.absent import Reason
from accelscope.vendors.common.library import ReturnCodes

NOT_SUPPORT = -8255

CODES = ReturnCodes(
    names={
        -8001: "INVALID_PARAMETER",
        -8002: "OPER_NOT_PERMITTED",
        -8003: "MEM_OPERATE_FAIL",
        -8004: "SECURE_FUN_FAIL",
        -8005: "INNER_ERR",
        -8006: "TIME_OUT",
        -8007: "INVALID_DEVICE_ID",
        -8008: "DEVICE_NOT_EXIST",
        -8009: "IOCTL_FAIL",
        -8010: "SEND_MSG_FAIL",
        -8011: "RECV_MSG_FAIL",
        -8012: "NOT_REDAY",  # Huawei's spelling.
        -8013: "NOT_SUPPORT_IN_CONTAINER",
        -8017: "IS_UPGRADING",
        -8020: "RESOURCE_OCCUPIED",
        -8255: "NOT_SUPPORT",
    },
    reasons={
        -8002: Reason.PERMISSION,
        -8008: Reason.DEVICE_LOST,
        -8012: Reason.DEVICE_LOST,  # Huawei's device plugin treats this as a lost card.
        -8013: Reason.PERMISSION,
        -8255: Reason.UNSUPPORTED,
    },
    try_older=frozenset({NOT_SUPPORT}),
    grant="run as root, on the host or in a privileged container",
)

MAX_CARD_NUM = 64
MAX_PROC_NUM_IN_DEVICE = 32
MAX_ERROR_CODES = 128
SOC_SPLIT_MAX = 32
TEXT_SIZE = 64
NPU_TYPE = 0
VDIE, DDIE = 1, 2
RATE_AICORE = 2
FREQ_AICORE, FREQ_AICORE_MAX = 7, 9
ERROR_TEXT_SIZE = 256
HEALTH_MINOR, HEALTH_MAJOR, HEALTH_CRITICAL = 1, 2, 3
HEALTH_NO_DEVICE = 0xFFFFFFFF
MCU_NO_READING = (0x7FFD, 0x7FFF)
MAIN_CMD_VDEV_MNG = 52
GET_VDEV_RESOURCE, GET_TOTAL_RESOURCE, GET_VDEV_ACTIVITY = 0, 1, 5
# Each call has its own numbers for the two kinds of memory.
RATE_DDR_BANDWIDTH, RATE_HBM_BANDWIDTH = 5, 10
FREQ_DDR, FREQ_HBM = 1, 6
DEVICE_TYPE_DDR, DEVICE_TYPE_HBM = 0, 2


def _each(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class ChipInfo(Structure):
    _fields_ = [*_each(c_char * 32, "chip_type chip_name chip_ver"), ("aicore_cnt", c_uint)]


class ChipInfoV2(Structure):
    _fields_ = [*ChipInfo._fields_, ("npu_name", c_char * 32)]


class PcieInfoAll(Structure):
    _fields_ = [
        *_each(c_uint, "venderid subvenderid deviceid subdeviceid"),
        ("domain", c_int),
        *_each(c_uint, "bdf_busid bdf_deviceid bdf_funcid"),
        ("reserve", c_uint8 * 32),
    ]


class PcieInfo(Structure):
    _fields_ = [
        *_each(c_uint, "deviceid venderid subvenderid subdeviceid"),
        *_each(c_uint, "bdf_deviceid bdf_busid bdf_funcid"),
    ]


class DieId(Structure):
    _fields_ = [("soc_die", c_uint * 5)]


class HbmInfo(Structure):
    _fields_ = [
        ("memory_size", c_uint64),
        ("freq", c_uint),
        ("memory_usage", c_uint64),
        ("temp", c_int),
        ("bandwith_util_rate", c_uint),
    ]


class MemoryInfoV3(Structure):
    _fields_ = [
        *_each(c_uint64, "memory_size memory_available"),
        ("freq", c_uint),
        *_each(c_uint64, "hugepagesize hugepages_total hugepages_free"),
        ("utiliza", c_uint),
        ("reserve", c_uint8 * 60),
    ]


class MemoryInfoV2(Structure):
    _fields_ = [("memory_size", c_uint64), ("freq", c_uint), ("utiliza", c_uint)]


class EccInfo(Structure):
    """A chip's ECC counters. The header that ships with the driver lacks the last two fields."""

    _fields_ = [
        ("enable_flag", c_int),
        *_each(c_uint, "single_bit_error_cnt double_bit_error_cnt"),
        *_each(c_uint, "total_single_bit_error_cnt total_double_bit_error_cnt"),
        *_each(c_uint, "single_bit_isolated_pages_cnt double_bit_isolated_pages_cnt"),
        *_each(c_uint, "single_bit_next_isolated_pages_cnt double_bit_next_isolated_pages_cnt"),
    ]


class ProcMemInfo(Structure):
    _fields_ = [("proc_id", c_int), ("proc_mem_usage", c_uint64)]


class BaseResource(Structure):
    _fields_ = [
        *_each(c_uint64, "token token_max task_timeout"),
        ("vfg_id", c_uint),
        ("vip_mode", c_uint8),
        ("reserved", c_uint8 * 31),
    ]


class ComputingResource(Structure):
    _fields_ = [
        *_each(c_float, "aic aiv"),
        *_each(c_uint16, "dsa rtsq acsq cdqm c_core ffts sdma pcie_dma"),
        ("memory_size", c_uint64),
        *_each(c_uint, "event_id notify_id stream_id model_id"),
        *_each(c_uint16, "topic_schedule_aicpu host_ctrl_cpu host_aicpu device_aicpu"),
        ("topic_ctrl_cpu_slot", c_uint16),
        ("vdev_aicore_utilization", c_uint),
        *_each(c_uint64, "vdev_memory_total vdev_memory_free"),
        ("reserved", c_uint8 * 12),
    ]


class MediaResource(Structure):
    _fields_ = [*_each(c_float, "jpegd jpege vpc vdec pngd venc"), ("reserved", c_uint8 * 32)]


_RESOURCES = [("base", BaseResource), ("computing", ComputingResource), ("media", MediaResource)]


class VdevQueryInfo(Structure):
    _fields_ = [
        ("name", c_char * 16),
        *_each(c_uint, "status is_container_used vfid vfg_id"),
        ("container_id", c_uint64),
        *_RESOURCES,
    ]


class VdevQuery(Structure):
    _fields_ = [("vdev_id", c_uint), ("query_info", VdevQueryInfo)]


class SocTotalResource(Structure):
    _fields_ = [
        ("vdev_num", c_uint),
        ("vdev_id", c_uint * SOC_SPLIT_MAX),
        *_each(c_uint, "vfg_num vfg_bitmap"),
        *_RESOURCES,
    ]

"""Lists an Ascend chip's vNPUs, which are hardware partitions created from templates."""

from __future__ import annotations

from ctypes import Structure, byref, c_uint, sizeof

from accelscope.model.absent import Absent, Reason, is_not_offered
from accelscope.model.snapshot import Partition
from accelscope.model.units import KIB
from accelscope.vendors.ascend import abi
from accelscope.vendors.ascend.chip import Chip
from accelscope.vendors.common.library import decoded

_NOT_MEASURED = Absent(Reason.UNSUPPORTED, "the driver reported a total of 0 KiB")


def vnpus(chip: Chip, chip_id: str) -> tuple[Partition, ...] | Absent:
    total = abi.SocTotalResource()
    if refusal := _query(chip, abi.GET_TOTAL_RESOURCE, total):
        return () if is_not_offered(refusal) else refusal
    if total.vdev_num > abi.SOC_SPLIT_MAX:
        return Absent(Reason.INVALID_DATA, f"the driver counts {total.vdev_num} vNPUs")
    return tuple(_partition(chip, chip_id, number) for number in total.vdev_id[: total.vdev_num])


def _partition(chip: Chip, chip_id: str, number: int) -> Partition:
    own_id = f"{chip_id}-vnpu{number}"
    shape, use = abi.VdevQuery(number), abi.VdevQuery(number)
    refusal = _query(chip, abi.GET_VDEV_RESOURCE, shape)
    template = refusal or decoded(shape.query_info.name, "the query for a vNPU")
    refusal = _query(chip, abi.GET_VDEV_ACTIVITY, use)
    memory = use.query_info.computing
    if why := refusal or (None if memory.vdev_memory_total else _NOT_MEASURED):
        return Partition(own_id, template, why, why)
    total = memory.vdev_memory_total * KIB
    return Partition(own_id, template, total, total - memory.vdev_memory_free * KIB)


def _query(chip: Chip, command: int, out: Structure) -> Absent | None:
    size = c_uint(sizeof(out))
    return chip.status("info", abi.MAIN_CMD_VDEV_MNG, command, byref(out), byref(size))

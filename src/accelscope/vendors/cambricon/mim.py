"""Lists a Cambricon card's MIM instances, which are its hardware partitions."""

from __future__ import annotations

from ctypes import byref, c_int

from accelscope.model.absent import NOT_OFFERED, Absent
from accelscope.model.snapshot import Partition
from accelscope.vendors.cambricon import abi
from accelscope.vendors.cambricon.calls import CndevCalls
from accelscope.vendors.cambricon.figures import memory_figures
from accelscope.vendors.common.library import decoded

_LIST = "cndevGetAllMluInstanceInfo"


def mim_instances(calls: CndevCalls, card: int, card_id: str) -> tuple[Partition, ...] | Absent:
    mode = calls.query({"cndevGetMimMode": abi.MimMode}, card)
    if isinstance(mode, Absent):
        return () if mode.reason in NOT_OFFERED else mode
    if mode.mimMode != abi.FEATURE_ENABLED:
        return ()
    rows = calls.first([_LIST], lambda symbol: calls.rows(symbol, abi.MluInstanceInfo, card))
    if isinstance(rows, Absent):
        return rows
    return tuple(_partition(calls, card, card_id, row) for row in rows)


def _partition(calls: CndevCalls, card: int, card_id: str, row: abi.MluInstanceInfo) -> Partition:
    # The row has a memorySize, but the header gives it no unit.
    handle = c_int()
    if refusal := calls.status(["cndevGetMluInstanceById"], byref(handle), row.instanceId, card):
        total = used = refusal
    else:
        memory = memory_figures(calls, handle.value)
        total, used = memory["memory_total_bytes"], memory["memory_used_bytes"]
    uuid = decoded(row.uuid, _LIST)
    own_id = f"MLU-{uuid}" if isinstance(uuid, str) else f"{card_id}-mim{row.instanceId}"
    return Partition(own_id, decoded(row.profileName, _LIST), total, used)

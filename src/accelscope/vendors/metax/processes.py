"""Who is on a card. Each row lists every card that its process uses."""

from __future__ import annotations

from ctypes import Structure, byref, c_uint
from typing import Any

from accelscope.host.files import as_text
from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID, ProcessReading
from accelscope.vendors.common.library import Calls, Failure
from accelscope.vendors.metax import abi

_LAYOUTS: dict[str, type[Structure]] = {
    "mxSmlGetSingleGpuProcess_v3": abi.ProcessV3,
    "mxSmlGetSingleGpuProcess_v2": abi.ProcessV2,
    "mxSmlGetSingleGpuProcess": abi.ProcessV1,
}
# A row is 3.6 kB, too large for the bounds of `fill_rows`.
_CAPACITIES = (32, 256, 4096)
NO_COMPUTE = Absent(Reason.UNSUPPORTED, "MXSML measures no compute for a process")


def card_processes(
    calls: Calls, index: int, address: str | Absent
) -> tuple[list[ProcessReading] | Absent, Absent | None]:
    """The list, and why it may lack some."""
    rows = calls.first(_LAYOUTS, lambda symbol: _rows(calls, symbol, index))
    if isinstance(rows, Absent):
        return rows, None
    processes: dict[int, ProcessReading] = {}
    gap = None
    for row in rows:
        memory = _memory_on_card(row, index, address)
        if isinstance(memory, Absent):
            gap = gap or memory
        else:
            pid = row.processId
            processes[pid] = ProcessReading(pid, memory, NO_COMPUTE, NO_COMPUTE)
    return (gap, None) if gap and not processes else (list(processes.values()), gap)


def _rows(calls: Calls, symbol: str, index: int) -> list[Any] | Absent | Failure:
    """The host-wide count is not asked for: one hung card could stall it for all."""
    for capacity in _CAPACITIES:
        rows, count = (_LAYOUTS[symbol] * capacity)(), c_uint(capacity)
        failure = calls.call(symbol, index, byref(count), rows)
        if failure and failure.code != abi.INSUFFICIENT_SIZE:
            return failure
        if not failure and count.value < capacity:  # A full buffer may be a cut list.
            return list(rows[: count.value])
    return Absent(Reason.TRUNCATED, f"{symbol} filled a buffer of {_CAPACITIES[-1]} rows")


def _memory_on_card(row: Any, index: int, address: str | Absent) -> int | Absent:
    pid = row.processId
    if not 0 < pid <= MAX_PID:
        return Absent(Reason.INVALID_DATA, f"the list has the impossible pid {pid}")
    if row.gpuNumber > abi.MAX_ENTRIES:
        return Absent(Reason.INVALID_DATA, f"the row of pid {pid} claims {row.gpuNumber} cards")
    entries = row.processGpuInfo[: row.gpuNumber]
    at_address = [entry for entry in entries if normal_address(as_text(entry.bdfId)) == address]
    # This gpuId is the index. The one of DeviceInfo is a physical id, and matches nothing.
    ours = [entry for entry in at_address or entries if entry.gpuId == index] or at_address
    if not ours:
        named = ", ".join(str(entry.gpuId) for entry in entries) or "none"
        detail = f"pid {pid} is listed for card {index}, and the cards in its row are: {named}"
        return Absent(Reason.INVALID_DATA, detail)
    return sum(int(entry.gpuMemoryUsage) for entry in ours)  # One for each die.

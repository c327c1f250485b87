"""Lists the processes on a MetaX card, with their memory.

MXSML's row for a process covers every card that the process uses, so the entries for this card are
picked out.
"""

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
NO_COMPUTE = Absent(Reason.UNSUPPORTED, "MXSML does not measure a process's utilization")


def card_processes(
    calls: Calls, index: int, address: str | Absent
) -> tuple[list[ProcessReading] | Absent, Absent | None]:
    """Returns the processes, and why some may be missing."""
    rows = calls.first(_LAYOUTS, lambda symbol: _rows(calls, symbol, index))
    if isinstance(rows, Absent):
        return rows, None
    processes: dict[int, ProcessReading] = {}
    incomplete = None
    for row in rows:
        memory = _memory_on_card(row, index, address)
        if isinstance(memory, Absent):
            incomplete = incomplete or memory
        else:
            pid = row.processId
            processes[pid] = ProcessReading(pid, memory, NO_COMPUTE, NO_COMPUTE)
    return (
        (incomplete, None)
        if incomplete and not processes
        else (list(processes.values()), incomplete)
    )


def _rows(calls: Calls, symbol: str, index: int) -> list[Any] | Absent | Failure:
    """Fetches the rows into ever larger buffers, until they fit.

    The host-wide count of processes is not requested, because one hung card could block that call
    for every card.
    """
    for capacity in _CAPACITIES:
        rows, count = (_LAYOUTS[symbol] * capacity)(), c_uint(capacity)
        failure = calls.call(symbol, index, byref(count), rows)
        if failure and failure.code != abi.INSUFFICIENT_SIZE:
            return failure
        if not failure and count.value < capacity:  # A full buffer may be truncated.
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
    # An entry's gpuId is the card's index. DeviceInfo's gpuId is an unrelated physical id.
    on_card = [entry for entry in at_address or entries if entry.gpuId == index] or at_address
    if not on_card:
        named = ", ".join(str(entry.gpuId) for entry in entries) or "none"
        detail = f"pid {pid} is listed for card {index}, and the cards in its row are: {named}"
        return Absent(Reason.INVALID_DATA, detail)
    return sum(int(entry.gpuMemoryUsage) for entry in on_card)  # One for each die.

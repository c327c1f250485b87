"""Lists the processes on a Moore Threads card, by merging mthreads-gmi's table with proc_util.

The tool gives each process's memory, and proc_util gives its utilization.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import ProcessReading
from accelscope.vendors.mthreads.proc_util import Load
from accelscope.vendors.mthreads.tool import NAME, Overview, ToolProcess

READS_ZERO = Absent(Reason.UNSUPPORTED, "proc_util reads 0, which it also does for a busy process")
_NO_ROW = Absent(Reason.UNSUPPORTED, "proc_util has no row for the process")
_NOT_IN_TOOL = Absent(Reason.UNSUPPORTED, f"proc_util lists the process, and {NAME} does not")


class CardOrInstance(NamedTuple):
    """A card or one of its MPC instances. Each has its own index and its own proc_util."""

    number: int | Absent
    partition: str | Absent | None
    loads: list[Load] | Absent


def card_processes(
    overview: Overview | Absent,
    address: str | Absent,
    devices: list[CardOrInstance],
    sees_host_pids: bool,
) -> tuple[list[ProcessReading] | Absent, Absent | None]:
    """Returns the processes of a card and its instances, and why some may be missing."""
    processes: list[ProcessReading] = []
    incomplete = None
    for device in devices:
        rows, why = _tool_rows(overview, address, device.number, len(devices) == 1)
        processes += _merged(rows, device, why or _NOT_IN_TOOL, sees_host_pids)
        incomplete = incomplete or why
    return (incomplete, None) if incomplete and not processes else (processes, incomplete)


def _tool_rows(
    overview: Overview | Absent, address: str | Absent, index: int | Absent, is_whole_card: bool
) -> tuple[list[ToolProcess], Absent | None]:
    """Picks the tool's process rows for one device, and says why some may be missing."""
    if isinstance(overview, Absent):
        return [], overview
    if isinstance(overview.processes, Absent):
        return [], overview.processes
    if isinstance(index, Absent):
        return [], index
    # The tool may number cards differently from the library, so the address decides.
    here = [
        card.number
        for card in overview.cards
        if card.bus_address == address or card.bus_address is None or isinstance(address, Absent)
    ]
    if index not in here:
        at_address = [card.number for card in overview.cards if card.bus_address == address]
        if len(at_address) != 1 or not is_whole_card:
            return [], Absent(Reason.INVALID_DATA, f"{NAME} does not list device {index}")
        index = at_address[0]
    incomplete = overview.processes_incomplete
    known = {card.number for card in overview.cards}
    if misplaced := next((row for row in overview.processes if row.card not in known), None):
        detail = f"{NAME} puts pid {misplaced.pid} on card {misplaced.card}, which it does not list"
        incomplete = Absent(Reason.INVALID_DATA, detail)
    return [row for row in overview.processes if row.card == index], incomplete


def _merged(
    rows: list[ToolProcess], device: CardOrInstance, no_memory: Absent, sees_host_pids: bool
) -> list[ProcessReading]:
    memory: dict[int, int | Absent] = {}
    for row in rows:
        before, size = memory.get(row.pid), row.memory_used_bytes
        if before is not None and before != size:
            size = Absent(Reason.INVALID_DATA, f"{NAME} gives the pid two rows that differ")
        memory[row.pid] = size
    if isinstance(device.loads, Absent):
        why = device.loads
        return [_reading(pid, size, why, device) for pid, size in memory.items()]

    unmatched = {load.pid: load for load in device.loads if load.pid != os.getpid()}
    matched = {pid: unmatched.pop(pid) for pid in memory if pid in unmatched}
    processes = []
    for pid, size in memory.items():
        load, shown = matched.get(pid), pid
        # Run in a container, the tool may print that container's pids.
        inside = [each for each in unmatched.values() if each.inner_pid == pid]
        if load is None and len(inside) == 1:
            load = unmatched.pop(inside[0].pid)
            shown = load.pid if sees_host_pids else pid
        processes.append(_reading(shown, size, load or _NO_ROW, device))
    return processes + [_reading(pid, no_memory, load, device) for pid, load in unmatched.items()]


def _reading(
    pid: int, memory: int | Absent, load: Load | Absent, device: CardOrInstance
) -> ProcessReading:
    if isinstance(load, Absent):
        return ProcessReading(pid, memory, load, load, partition=device.partition)
    engines = {name: percent for name, percent in load.percents.items() if percent > 0}
    cores = engines.pop("total", None) or engines.get("cmp") or READS_ZERO
    return ProcessReading(pid, memory, cores, engines or READS_ZERO, partition=device.partition)

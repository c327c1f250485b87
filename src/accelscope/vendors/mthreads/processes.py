"""Who is on a card: memory from the tool's table, and load from procfs."""

from __future__ import annotations

import os
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import ProcessReading
from accelscope.vendors.mthreads.procfs import Load
from accelscope.vendors.mthreads.tool import NAME, Overview, ToolProcess

READS_ZERO = Absent(Reason.UNSUPPORTED, "proc_util reads 0, which it also does for a busy process")
_NO_ROW = Absent(Reason.UNSUPPORTED, "proc_util has no row for the process")
_NOT_IN_TOOL = Absent(Reason.UNSUPPORTED, f"proc_util lists the process, and {NAME} does not")


class Place(NamedTuple):
    """A card, or one MPC instance of it. Each has a number and a procfs folder of its own."""

    number: int | Absent
    partition: str | Absent | None
    loads: list[Load] | Absent


def card_processes(
    overview: Overview | Absent, address: str | Absent, places: list[Place], sees_host_pids: bool
) -> tuple[list[ProcessReading] | Absent, Absent | None]:
    """The list, and why it may lack some."""
    processes: list[ProcessReading] = []
    gap = None
    for place in places:
        rows, flaw = _tool_rows(overview, address, place.number, len(places) == 1)
        processes += _merged(rows, place, flaw or _NOT_IN_TOOL, sees_host_pids)
        gap = gap or flaw
    return (gap, None) if gap and not processes else (processes, gap)


def _tool_rows(
    overview: Overview | Absent, address: str | Absent, index: int | Absent, is_whole_card: bool
) -> tuple[list[ToolProcess], Absent | None]:
    if isinstance(overview, Absent):
        return [], overview
    if isinstance(overview.processes, Absent):
        return [], overview.processes
    if isinstance(index, Absent):
        return [], index
    # That the tool numbers cards as the library does is not promised, so the address decides.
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
    gap = overview.processes_incomplete
    known = {card.number for card in overview.cards}
    if stray := next((row for row in overview.processes if row.card not in known), None):
        detail = f"{NAME} puts pid {stray.pid} on card {stray.card}, which it does not list"
        gap = Absent(Reason.INVALID_DATA, detail)
    return [row for row in overview.processes if row.card == index], gap


def _merged(
    rows: list[ToolProcess], place: Place, no_memory: Absent, sees_host_pids: bool
) -> list[ProcessReading]:
    memory: dict[int, int | Absent] = {}
    for row in rows:
        before, size = memory.get(row.pid), row.memory_used_bytes
        if before is not None and before != size:
            size = Absent(Reason.INVALID_DATA, f"{NAME} gives the pid two rows that differ")
        memory[row.pid] = size
    if isinstance(place.loads, Absent):
        why = place.loads
        return [_reading(pid, size, why, place) for pid, size in memory.items()]

    unmatched = {load.pid: load for load in place.loads if load.pid != os.getpid()}
    matched = {pid: unmatched.pop(pid) for pid in memory if pid in unmatched}
    processes = []
    for pid, size in memory.items():
        load, shown = matched.get(pid), pid
        # Run in a container, the tool may print that container's pids.
        inside = [each for each in unmatched.values() if each.inner_pid == pid]
        if load is None and len(inside) == 1:
            load = unmatched.pop(inside[0].pid)
            shown = load.pid if sees_host_pids else pid
        processes.append(_reading(shown, size, load or _NO_ROW, place))
    return processes + [_reading(pid, no_memory, load, place) for pid, load in unmatched.items()]


def _reading(pid: int, memory: int | Absent, load: Load | Absent, place: Place) -> ProcessReading:
    if isinstance(load, Absent):
        return ProcessReading(pid, memory, load, load, partition=place.partition)
    engines = {name: percent for name, percent in load.percents.items() if percent > 0}
    cores = engines.pop("total", None) or engines.get("cmp") or READS_ZERO
    return ProcessReading(pid, memory, cores, engines or READS_ZERO, partition=place.partition)

"""nvidia-smi's CSV queries, which T-Head's and Iluvatar's tools copy."""

from __future__ import annotations

import re

from accelscope.model.absent import Absent
from accelscope.model.units import MIB
from accelscope.vendors.smi.cells import lines_of, pid_of, size_of
from accelscope.vendors.smi.listing import Ask, ListedCard, ListedProcess, Processes, not_understood

_UUID = re.compile(r"(GPU|PPU|MIG)-[0-9A-Za-z/-]{1,90}")
_LOG_LINE = "[HAMI-core"  # What a slice's preloaded library adds to any program's output.


def query(ask: Ask, option: str, fields: str) -> list[list[str]] | Absent:
    """The first field is a UUID. The last may hold commas."""
    text = ask(f"{option}={fields}", "--format=csv,noheader,nounits")
    if isinstance(text, Absent):
        return text
    rows = []
    for number, line in enumerate(lines_of(text), 1):
        if line and not line.startswith(_LOG_LINE):
            cells = [cell.strip() for cell in line.split(",", fields.count(","))]
            if len(cells) <= fields.count(",") or not _UUID.fullmatch(cells[0]):
                return not_understood(f"line {number} does not answer {fields}")
            rows.append(cells)
    return rows


def queried_cards(ask: Ask, option: str) -> list[ListedCard] | Absent:
    rows = query(ask, option, "uuid,memory.total,memory.used")
    if isinstance(rows, Absent):
        return rows
    cards = [
        ListedCard(uuid, uuid=uuid, memory_total=size_of(all_, MIB), memory_used=size_of(used, MIB))
        for uuid, all_, used in rows
    ]
    return cards or not_understood("there is no row of a card")


def queried_processes(ask: Ask, fields: str) -> Processes | Absent:
    """These tools print nothing at all when nothing runs."""
    rows = query(ask, "--query-compute-apps", fields)
    if isinstance(rows, Absent):
        return rows
    processes = [
        ListedProcess(pid, (uuid,), size_of(memory, MIB))
        for uuid, number, memory in rows
        if (pid := pid_of(number))
    ]
    doubt = not_understood("a row has no pid") if len(processes) < len(rows) else None
    return doubt if doubt and not processes else Processes(processes, doubt)

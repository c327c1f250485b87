"""The boxed tables that most tools took from nvidia-smi: two lines a card, then the processes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent
from accelscope.model.units import MIB
from accelscope.vendors.smi.cells import (
    address_of,
    lines_of,
    name_of,
    percent_of,
    pid_of,
    size_of,
    whole,
)
from accelscope.vendors.smi.listing import (
    NOT_PRINTED,
    ListedCard,
    ListedProcess,
    Processes,
    not_understood,
)

_IDLE = ("No running processes found", "no process found")
_MEMORY = "Memory-Usage"
_TITLE = re.compile(r"\| *Process(es)?:")
_USED_OF_TOTAL = re.compile(r"(\S{1,20}?) ?(?:MiB)? */ *(\S{1,20}?) ?MiB")


class Columns(NamedTuple):
    """Places among a process row's words. The card is first, and the memory last."""

    pid: int
    name: int


def cells_of(line: str) -> list[str]:
    return [cell.strip() for cell in line[1:-1].split("|")] if line[:1] + line[-1:] == "||" else []


def is_rule(line: str) -> bool:
    return len(line) > 8 and not line.strip("+-=|")


def boxed_cards(text: str, name_in: Callable[[str], str]) -> list[ListedCard] | Absent:
    """Reads the table of cards, in which each card takes two lines.

    Both may start with a number. The first is the one with a bus address or, where the tool prints
    none, the one between a rule and the card's memory.
    """
    lines = lines_of(text)
    end = next((at for at, line in enumerate(lines) if _TITLE.match(line)), len(lines))
    rows = list(map(cells_of, lines[:end]))
    memory = next((cells.index(_MEMORY) for cells in rows if _MEMORY in cells), None)
    cards = []
    for above, (first, second) in zip(["", *lines], pairwise([*rows, []]), strict=False):
        at = _address_cell(first)
        if at is None and is_rule(above) and _is_above_memory(first, second, memory):
            at = memory
        if at is None:
            continue
        number = first[0].partition(" ")[0]
        if whole(number) is None or len(second) != len(first):
            return not_understood("a card's two lines do not fit together")
        sizes = _USED_OF_TOTAL.fullmatch(second[at])
        used, total = sizes.groups() if sizes else (second[at],) * 2
        loads = (cells[-1].partition(" ")[0] for cells in (first, second))
        busy = next((load for load in loads if load.endswith("%")), None)
        cards.append(
            ListedCard(
                number,
                address_of(first[at]),
                name=name_of(name_in(first[0])),
                memory_total=size_of(total, MIB) if sizes else _no_size(total),
                memory_used=size_of(used, MIB) if sizes else _no_size(used),
                cores_percent=NOT_PRINTED if busy is None else percent_of(busy),
            )
        )
    return cards or not_understood("there is no table of cards")


def second_column(cell: str) -> str:
    """Names hold single blanks, and columns are two or more apart."""
    return [*re.split(" {2,}", cell), ""][1]


def boxed_processes(text: str, columns: Columns) -> Processes | Absent:
    lines = lines_of(text)
    title = next((at for at, line in enumerate(lines) if _TITLE.match(line)), len(lines))
    body = next((at for at in range(title, len(lines)) if is_rule(lines[at])), None)
    if body is None:
        return not_understood("there is no table of processes")
    heading = " ".join(lines[title:body])
    return processes_below(lines, body, lambda line: _process(line, columns, "(MiB)" in heading))


def processes_below(
    lines: Sequence[str], rule: int, row_of: Callable[[str], ListedProcess | None]
) -> Processes | Absent:
    """Only the idle sentence makes an empty list, and only a closing rule a whole one."""
    rows, doubt, is_idle, is_closed = [], None, False, False
    for number, line in enumerate(lines[rule + 1 :], rule + 2):
        if is_closed and not line.startswith(("|", "+")):
            continue
        is_closed = is_rule(line)
        if line.lstrip("| ").startswith(_IDLE):
            is_idle = True
        elif row := row_of(line):
            rows.append(row)
        elif line and not is_closed:
            doubt = doubt or not_understood(f"line {number} is no row of a process")
    if not is_closed:
        doubt = doubt or not_understood("the table of processes does not end")
    if not rows and (doubt or not is_idle):
        return doubt or not_understood("the table of processes is empty, and does not say so")
    return Processes(rows, doubt)


def _address_cell(cells: list[str]) -> int | None:
    starts = (cell.partition(" ")[0] for cell in cells)
    return next((at for at, word in enumerate(starts) if at and normal_address(word)), None)


def _is_above_memory(first: list[str], second: list[str], column: int | None) -> bool:
    """A partition's rows have sizes on both lines, and are no card."""
    if column is None or len(first) != len(second) or column >= len(first):
        return False
    is_numbered = whole(first[0].partition(" ")[0]) is not None
    return is_numbered and "MiB" not in first[column] and "/" in second[column]


def _no_size(text: str) -> Absent:
    why = size_of(text.partition("/ ")[0], MIB)
    return why if isinstance(why, Absent) else not_understood("a card's memory is not in MiB")


def _process(line: str, columns: Columns, unit_is_in_heading: bool) -> ListedProcess | None:
    if not cells_of(line):
        return None
    words = line[1:-1].split()
    if words[-1:] == ["MiB"]:
        words[-2:] = ["".join(words[-2:])]
    if len(words) <= columns.name or (pid := pid_of(words[columns.pid])) is None:
        return None
    card = words[0].partition("-s")[0]  # mx-smi writes 4-s0 for slice 0 of card 4.
    if whole(card) is None or not (unit_is_in_heading or words[-1].endswith(("MiB", "N/A"))):
        return None
    memory = size_of(words[-1].removesuffix("MiB"), MIB)
    return ListedProcess(pid, (card,), memory, " ".join(words[columns.name : -1]))

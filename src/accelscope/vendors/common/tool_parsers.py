"""Parses the output formats that several vendors' command-line tools share.

The file has four parts:

- single values, such as sizes, percentages and pids;
- the boxed tables that most tools copied from nvidia-smi: two lines a card, then the processes;
- rocm-smi's lines such as `GPU[0] : PCI Bus: 0000:26:00.0`, which hy-smi copies;
- nvidia-smi's CSV queries, which T-Head's and Iluvatar's tools copy.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID
from accelscope.model.units import MIB
from accelscope.vendors.common.listing import (
    EITHER,
    NOT_PRINTED,
    ListedCard,
    ListedProcess,
    Processes,
    RunTool,
    Size,
    not_understood,
    sized,
)

_LONGEST_LINE = 4096
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,20}m")
_NO_FIGURE = re.compile(
    r"\[?(N/?A|UNKNOWN|-|Not Supported|Insufficient Permissions|Not Found|Unknown Error)\]?", re.I
)
_NO_PROCESSES = ("No running processes found", "no process found")
_MEMORY = "Memory-Usage"
_TITLE = re.compile(r"\| *Process(es)?:")
_USED_OF_TOTAL = re.compile(r"(\S{1,20}?) ?(?:MiB)? */ *(\S{1,20}?) ?MiB")
_KEYED_LINE = re.compile(r"(?:GPU|HCU|DCU)\[([0-9]{1,4})\]\s*: *([^:]*):(.*)")
_UUID = re.compile(r"(GPU|PPU|MIG)-[0-9A-Za-z/-]{1,90}")
_LOG_LINE = "[HAMI-core"  # A slice's preload library adds such lines to any program's output.


# Single values.


def lines_of(text: str) -> list[str]:
    """Splits output into stripped lines without colour codes. Line N is at index N - 1.

    Only a line feed ends a line, because a process name may contain other line breaks.
    """
    plain = _COLOURS.sub("", text)
    return [line[:_LONGEST_LINE].strip() for line in plain.split("\n")]


def whole(text: str) -> int | None:
    """Parses a non-negative integer, or returns None."""
    return int(text) if re.fullmatch("[0-9]{1,19}", text) else None


def pid_of(text: str) -> int | None:
    pid = whole(text)
    return pid if pid and pid <= MAX_PID else None


def address_of(cell: str) -> str | None:
    """Parses the bus address at the start of a cell.

    An address of all zeros gives None: a chip that is not on PCI may print that.
    """
    address = normal_address(cell.strip().partition(" ")[0])
    return None if address == "0000:00:00.0" else address


def size_of(text: str, unit: int, rounding: str = EITHER) -> Size | Absent:
    """Parses a size that is printed as a whole number of `unit` bytes."""
    amount = whole(text.strip())
    return _no_figure(text, "size") if amount is None else sized(amount, unit, rounding)


def percent_of(text: str) -> float | Absent:
    found = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,9})?) ?%?", text.strip())
    return float(found[1]) if found else _no_figure(text, "percentage")


def name_of(text: str) -> str | Absent:
    name = text.strip()
    if not name or _NO_FIGURE.fullmatch(name):
        return Absent(Reason.UNSUPPORTED, "it prints no name")
    return name


def _no_figure(text: str, kind: str) -> Absent:
    if _NO_FIGURE.fullmatch(text.strip()):
        return Absent(Reason.UNSUPPORTED, f"it prints {text.strip()}")
    return not_understood(f"a {kind} is no plain number")


# Boxed tables.


class Columns(NamedTuple):
    """The positions of the pid and the name among the words of a process row.

    The card is always the first word, and the memory the last.
    """

    pid: int
    name: int


def cells_of(line: str) -> list[str]:
    """Splits a `| a | b |` line into its cells. Any other line has none."""
    return [cell.strip() for cell in line[1:-1].split("|")] if line[:1] + line[-1:] == "||" else []


def is_rule(line: str) -> bool:
    """Whether a line is a table's horizontal border."""
    return len(line) > 8 and not line.strip("+-=|")


def boxed_cards(text: str, name_in: Callable[[str], str]) -> list[ListedCard] | Absent:
    """Parses the table of cards, in which each card takes two lines.

    Both lines may start with a number. The first line is recognized by its bus address or, if the
    tool prints none, by lying between a border and the line with the card's memory.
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
    """Returns a cell's second column. Columns are two or more spaces apart, and names are not."""
    return [*re.split(" {2,}", cell), ""][1]


def boxed_processes(text: str, columns: Columns) -> Processes | Absent:
    """Parses the table of processes that follows the table of cards."""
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
    """Parses the process rows below the border at index `rule`.

    The list is empty only if the tool says that nothing runs, and complete only if a closing border
    follows.
    """
    rows, incomplete, is_idle, is_closed = [], None, False, False
    for number, line in enumerate(lines[rule + 1 :], rule + 2):
        if is_closed and not line.startswith(("|", "+")):
            continue
        is_closed = is_rule(line)
        if line.lstrip("| ").startswith(_NO_PROCESSES):
            is_idle = True
        elif row := row_of(line):
            rows.append(row)
        elif line and not is_closed:
            incomplete = incomplete or not_understood(f"line {number} is no row of a process")
    if not is_closed:
        incomplete = incomplete or not_understood("the table of processes does not end")
    if not rows and (incomplete or not is_idle):
        return incomplete or not_understood("the table of processes is empty, and does not say so")
    return Processes(rows, incomplete)


def _address_cell(cells: list[str]) -> int | None:
    starts = (cell.partition(" ")[0] for cell in cells)
    return next((at for at, word in enumerate(starts) if at and normal_address(word)), None)


def _is_above_memory(first: list[str], second: list[str], column: int | None) -> bool:
    """Whether two lines are a card's, with its memory in the second line.

    A partition's rows have sizes on both lines, so they do not match.
    """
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


# rocm-smi's lines.


def keyed_cards(ask: RunTool, with_names: bool) -> list[ListedCard] | Absent:
    """Runs a tool like rocm-smi, and parses its `GPU[N] : key: value` lines.

    Utilization and names come from a second run, so that a failure there does not lose the rest.
    """
    text = ask("--showbus", "--showmeminfo", "vram")
    if isinstance(text, Absent):
        return text
    extra = ask("--showuse", *["--showproductname"] * with_names)
    by_card: dict[str, dict[str, str]] = {}
    for line in lines_of(text if isinstance(extra, Absent) else f"{text}\n{extra}"):
        if found := _KEYED_LINE.fullmatch(line):
            key = re.sub("^(hcu|dcu) ", "gpu ", found[2].strip().lower())
            by_card.setdefault(found[1], {})[key] = found[3].strip()
    cards = [_card(number, values) for number, values in by_card.items()]
    if not cards or any(card.bus_address is None for card in cards):
        return not_understood("a card has no bus address" if cards else "no line names a card")
    return cards


def _card(number: str, values: dict[str, str]) -> ListedCard:
    return ListedCard(
        number,
        normal_address(values.get("pci bus", "").partition(" ")[0]),  # A serial may follow it.
        name=name_of(values["card series"]) if "card series" in values else NOT_PRINTED,
        memory_total=_size(values, "vram total memory"),
        memory_used=_size(values, "vram total used memory"),
        cores_percent=percent_of(values.get("gpu use (%)", "N/A")),
    )


def _size(values: dict[str, str], key: str) -> Size | Absent:
    for suffix, unit in (("b", 1), ("mib", MIB)):
        if (text := values.get(f"{key} ({suffix})")) is not None:
            return size_of(text, unit)
    return not_understood(f"no line gives the {key} in B or MiB")


# CSV queries.


def query(ask: RunTool, option: str, fields: str) -> list[list[str]] | Absent:
    """Runs a CSV query and returns its rows.

    The first field must be a UUID. The last field may contain commas.
    """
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


def queried_cards(ask: RunTool, option: str) -> list[ListedCard] | Absent:
    """Lists the cards and their memory with a CSV query."""
    rows = query(ask, option, "uuid,memory.total,memory.used")
    if isinstance(rows, Absent):
        return rows
    cards = [
        ListedCard(uuid, uuid=uuid, memory_total=size_of(all_, MIB), memory_used=size_of(used, MIB))
        for uuid, all_, used in rows
    ]
    return cards or not_understood("there is no row of a card")


def queried_processes(ask: RunTool, fields: str) -> Processes | Absent:
    """Lists the compute processes with a CSV query. These tools print nothing if none runs."""
    rows = query(ask, "--query-compute-apps", fields)
    if isinstance(rows, Absent):
        return rows
    processes = [
        ListedProcess(pid, (uuid,), size_of(memory, MIB))
        for uuid, number, memory in rows
        if (pid := pid_of(number))
    ]
    incomplete = not_understood("a row has no pid") if len(processes) < len(rows) else None
    return incomplete if incomplete and not processes else Processes(processes, incomplete)

"""Parses the tables of cards and processes that `mthreads-gmi` prints without arguments.

Normal readings take each process's memory from `parse`. `read` runs the tool for `crosscheck`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID
from accelscope.model.units import MIB
from accelscope.vendors.common.listing import (
    ListedCard,
    ListedProcess,
    Processes,
    RunTool,
    Size,
    Tool,
    ToolListing,
    not_understood,
    sized,
)
from accelscope.vendors.common.tool_parsers import name_of

NAME = "mthreads-gmi"

_NUMBER = re.compile(r"[0-9]{1,12}")
_SIZE = re.compile(r"([0-9]{1,12})MiB")
_PERCENT = re.compile(r"([0-9]{1,12})%")
_USED_OF_TOTAL = re.compile(r"(\S+?)\((\S+)\)")
_VERSION = re.compile(r"Driver Version: *(\S+)")
_HEADINGS = ("ID", "Usage")
_IDLE = "No running processes found"
_LONGEST_LINE = 4096


class ToolCard(NamedTuple):
    """One card in the tool's table."""

    number: int  # The ID column.
    name: str
    bus_address: str | None
    cores_utilization_percent: int | Absent
    memory_used_bytes: int | Absent
    memory_total_bytes: int | Absent


class ToolProcess(NamedTuple):
    """One process in the tool's table."""

    card: int
    pid: int
    name: str  # A long one is cut from the left, and starts with three dots.
    memory_used_bytes: int | Absent


class Overview(NamedTuple):
    """The tool's parsed output."""

    driver_version: str | Absent
    cards: list[ToolCard]
    processes: list[ToolProcess] | Absent
    processes_incomplete: Absent | None


def parse(text: str) -> Overview | Absent:
    lines = [line.strip()[:_LONGEST_LINE] for line in text.split("\n") if line.strip()]
    split = lines.index("Processes:") if "Processes:" in lines else len(lines)
    cards = [card for line in lines[:split] if (card := _card(line))]
    if not cards:
        return _malformed("no table of cards" if lines else "nothing")
    found = _VERSION.search("\n".join(lines[:split]))
    version = found[1] if found else _malformed("no driver version")
    if split == len(lines):
        return Overview(version, cards, _malformed("no table of processes"), None)
    return Overview(version, cards, *_processes(lines[split + 1 :]))


def _malformed(what: str) -> Absent:
    """Makes a reason for unexpected output, without quoting it: it may contain a command line."""
    return Absent(Reason.INVALID_DATA, f"{NAME} printed {what}")


def _figure(pattern: re.Pattern[str], text: str, unit: int) -> int | Absent:
    if found := pattern.fullmatch(text):
        return int(found[1]) * unit
    if text == "N/A":
        return Absent(Reason.UNSUPPORTED, f"{NAME} printed N/A")
    return _malformed("a value that is not a number with a unit")


def _card(line: str) -> ToolCard | None:
    """Parses a card's first row. Its other rows start with no number, and vary between versions."""
    cells = [cell.split() for cell in line.split("|")]
    if len(cells) != 3 or not all(cells) or not _NUMBER.fullmatch(cells[0][0]):
        return None
    (index, *name), (address, *_), (busy, *memory) = cells
    sizes = _USED_OF_TOTAL.fullmatch("".join(memory)[:80])
    used, total = sizes.groups() if sizes else ("".join(memory),) * 2
    return ToolCard(
        int(index),
        " ".join(name),
        normal_address(address),
        _figure(_PERCENT, busy, 1),
        _figure(_SIZE, used, MIB),
        _figure(_SIZE, total, MIB),
    )


def _processes(lines: list[str]) -> tuple[list[ToolProcess] | Absent, Absent | None]:
    rows: list[ToolProcess] = []
    incomplete = None
    for line in lines:
        if row := _process(line):
            rows.append(row)
        elif line.strip("+-") and line != _IDLE and line.split()[0] not in _HEADINGS:
            incomplete = incomplete or _malformed(
                "a line among the processes that is no row of one"
            )
    # The list is empty only if the tool says so, and complete only if the closing line follows.
    if not rows:
        return (
            incomplete or ([] if _IDLE in lines else _malformed("an empty table of processes"))
        ), None
    if lines[-1].strip("+-"):
        incomplete = incomplete or _malformed("a table of processes that does not end")
    return rows, incomplete


def _process(line: str) -> ToolProcess | None:
    words = line.split()
    if len(words) < 3 or not all(map(_NUMBER.fullmatch, words[:2])):
        return None
    if not 0 < int(words[1]) <= MAX_PID:
        return None
    memory = _figure(_SIZE, words[-1], MIB)
    return ToolProcess(int(words[0]), int(words[1]), " ".join(words[2:-1]), memory)


def read(ask: RunTool, _: Sequence[str]) -> ToolListing:
    """Runs the tool, and converts its output for a cross-check."""
    text = ask()
    if isinstance(text, Absent):
        return ToolListing(text, text)
    overview = parse(text)
    if isinstance(overview, Absent):
        why = not_understood("there is no table of cards")
        return ToolListing(why, why)
    cards = [
        ListedCard(
            str(card.number),
            card.bus_address,
            name=name_of(card.name),
            memory_total=_listed(card.memory_total_bytes),
            memory_used=_listed(card.memory_used_bytes),
            cores_percent=card.cores_utilization_percent,
        )
        for card in overview.cards
    ]
    why = not_understood("the table of processes is not whole")
    if isinstance(overview.processes, Absent):
        return ToolListing(cards, why)
    rows = [
        ListedProcess(row.pid, (str(row.card),), _listed(row.memory_used_bytes), row.name)
        for row in overview.processes
    ]
    return ToolListing(cards, Processes(rows, overview.processes_incomplete and why))


def _listed(size: int | Absent) -> Size | Absent:
    if not isinstance(size, Absent):
        return sized(size // MIB, MIB)
    return size if size.reason is Reason.UNSUPPORTED else not_understood("a size is not in MiB")


TOOLS = (Tool(NAME, read, version=((), r"mthreads-gmi: *(\S+)"), is_process_source=True),)

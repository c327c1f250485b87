"""Parses the output of `npu-smi info`, for cross-checks.

The output has two lines for each chip, and then a table of processes. Its "MB" means MiB.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent
from accelscope.model.units import MIB
from accelscope.vendors.common.listing import (
    ListedCard,
    ListedProcess,
    RunTool,
    Tool,
    ToolListing,
    not_understood,
)
from accelscope.vendors.common.tool_parsers import (
    address_of,
    cells_of,
    lines_of,
    name_of,
    percent_of,
    pid_of,
    processes_below,
    size_of,
    whole,
)

# The space before the slash is dropped when the first number has five digits.
_PAIR = re.compile(r"(?<!\S)([0-9]{1,12}) */ *([0-9]{1,12})(?!\S)")
_NO_ADDRESS = ("NA", "N/A", "-")
_DIE = re.compile(r"V?Die ID *: *((?:[0-9A-F]{1,8} +){4}[0-9A-F]{1,8})", re.I)


def read(ask: RunTool, _: Sequence[str]) -> ToolListing:
    text = ask("info")
    if isinstance(text, Absent):
        return ToolListing(text, text)
    lines = lines_of(text)
    # Process rows resemble chip rows, so split the output at the process heading first.
    heading = next((at for at, line in enumerate(lines) if "Process id" in cells_of(line)), None)
    chips = _chips(lines[:heading])
    if not isinstance(chips, Absent) and len(chips) > 1:
        chips = [chip if chip.bus_address else _with_die_id(ask, chip) for chip in chips]
    if heading is None:
        return ToolListing(chips, not_understood("there is no table of processes"))
    titles = cells_of(lines[heading])
    if "Process memory(MB)" not in titles[3:4]:
        return ToolListing(chips, not_understood("no column is a process's MB"))
    return ToolListing(chips, processes_below(lines, heading, lambda line: _process(line, titles)))


def _chips(lines: list[str]) -> list[ListedCard] | Absent:
    """Parses the table of chips. A chip's second line ends with its bus address and its figures."""
    chips = []
    for first, second in pairwise(map(cells_of, lines)):
        if len(second) not in (3, 4) or not _is_second_line(second):
            continue
        place, pairs = _key_and_name(first, second), _PAIR.findall(second[-1])
        if place is None or not pairs:
            return not_understood("a chip's two lines do not fit together")
        key, name = place
        # The last pair is HBM, where the chip has any.
        used, total = next((pair for pair in reversed(pairs) if int(pair[1])), ("N/A", "N/A"))
        busy = percent_of(second[-1].split()[0])
        sizes = size_of(total, MIB), size_of(used, MIB)
        chips.append(ListedCard(key, address_of(second[-2]), None, name_of(name), *sizes, busy))
    return chips or not_understood("there is no table of chips")


def _is_second_line(cells: list[str]) -> bool:
    """Recognizes a chip's second line by its bus address, or by NA in place of the address.

    A first line may have NA in the same cell, for its health, but it also has the chip's name.
    """
    if normal_address(cells[-2]):
        return True
    places = " ".join(cells[:-2]).split()
    return cells[-2] in _NO_ADDRESS and all(whole(w) is not None or w == "NA" for w in places)


def _key_and_name(first: list[str], second: list[str]) -> tuple[str, str] | None:
    """Returns the key by which process rows refer to a chip, and the chip's name."""
    if len(first) != len(second):
        return None
    if len(first) == 4:  # The 950 generation gives the name a column, and has no chip number.
        numbers, name = first[:1], first[1]
    else:
        card, _, name = first[0].partition(" ")
        numbers = [card, second[0].partition(" ")[0]]
    return None if None in map(whole, numbers) else (" ".join(numbers), name)


def _with_die_id(ask: RunTool, chip: ListedCard) -> ListedCard:
    """Adds the chip's die id, so that a chip without an address can still be matched."""
    card, _, number = chip.key.partition(" ")
    if not number:  # No source shows the 950 generation's answer.
        return chip
    text = ask("info", "-t", "board", "-i", card, "-c", number)
    for line in () if isinstance(text, Absent) else lines_of(text):
        if (die := _DIE.fullmatch(line)) and die[1].strip("0 "):
            return chip._replace(uuid="-".join(word.zfill(8) for word in die[1].split()))
    return chip


def _process(line: str, titles: list[str]) -> ListedProcess | None:
    cells, width = cells_of(line), len(titles)
    if len(cells) < width or (pid := pid_of(cells[1])) is None:
        return None
    place = cells[0].split()
    if len(place) != (2 if "Chip" in titles[0] else 1) or None in map(whole, place):
        return None
    memory = len(cells) - width + 3  # A name may contain the `|` that separates cells.
    name = "|".join(cells[2:memory])
    return ListedProcess(pid, (" ".join(place),), size_of(cells[memory], MIB), name)


TOOLS = (
    Tool(
        "npu-smi",
        read,
        ("/usr/local/sbin", "/usr/local/Ascend/driver/tools"),
        version=(("info",), r"npu-smi +([0-9]\S*)"),
    ),
)

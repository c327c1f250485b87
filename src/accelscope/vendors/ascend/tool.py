"""`npu-smi info`: two lines a chip, then the processes. Its MB is MiB."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent
from accelscope.vendors.smi.cells import lines_of, name_of, percent_of, pid_of, size_of, whole
from accelscope.vendors.smi.listing import (
    MIB,
    Ask,
    ListedCard,
    ListedProcess,
    Listing,
    Tool,
    not_understood,
)
from accelscope.vendors.smi.tables import cells_of, processes_below

# The blank before the slash goes when the first number has five digits.
_PAIR = re.compile(r"(?<!\S)([0-9]{1,12}) */ *([0-9]{1,12})(?!\S)")


def read(ask: Ask, _: Sequence[str]) -> Listing:
    text = ask("info")
    if isinstance(text, Absent):
        return Listing(text, text)
    lines = lines_of(text)
    # Rows of processes resemble those of chips, so the heading parts them first.
    heading = next((at for at, line in enumerate(lines) if "Process id" in cells_of(line)), None)
    if heading is None:
        return Listing(_chips(lines), not_understood("there is no table of processes"))
    if "Process memory(MB)" not in cells_of(lines[heading])[3:4]:
        return Listing(_chips(lines[:heading]), not_understood("no column is a process's MB"))
    width = len(cells_of(lines[heading]))
    processes = processes_below(lines, heading, lambda line: _process(line, width))
    return Listing(_chips(lines[:heading]), processes)


def _chips(lines: list[str]) -> list[ListedCard] | Absent:
    chips = []
    for first, second in pairwise(map(cells_of, lines)):
        if len(second) != 3 or (address := normal_address(second[1])) is None:
            continue
        card, _, name = (first[0] if first else "").partition(" ")
        chip = second[0].partition(" ")[0]
        pairs = _PAIR.findall(second[2])
        if whole(card) is None or whole(chip) is None or not pairs:
            return not_understood("a chip's two lines do not fit together")
        # The last pair is HBM, where the chip has any.
        used, total = next((pair for pair in reversed(pairs) if int(pair[1])), ("N/A", "N/A"))
        busy = percent_of(second[2].split()[0])
        sizes = size_of(total, MIB), size_of(used, MIB)
        chips.append(ListedCard(f"{card} {chip}", address, None, name_of(name), *sizes, busy))
    return chips or not_understood("there is no table of chips")


def _process(line: str, width: int) -> ListedProcess | None:
    cells = cells_of(line)
    if len(cells) < width or (pid := pid_of(cells[1])) is None:
        return None
    place = cells[0].split()
    if len(place) != 2 or None in map(whole, place):
        return None
    memory = len(cells) - width + 3  # A name may hold the bar that parts the cells.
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

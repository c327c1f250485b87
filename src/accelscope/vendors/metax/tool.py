"""Parses the output of mx-smi, for cross-checks.

Memory comes from --show-memory, which prints KiB, because the plain table rounds to MiB.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent
from accelscope.model.units import KIB
from accelscope.vendors.common.listing import (
    DOWN,
    NOT_PRINTED,
    ListedCard,
    RunTool,
    Tool,
    ToolListing,
    not_understood,
)
from accelscope.vendors.common.tool_parsers import (
    Columns,
    boxed_cards,
    boxed_processes,
    lines_of,
    name_of,
    second_column,
    size_of,
)

_HEADING = re.compile(r"GPU#([0-9]{1,4}) (.*) (\S+)")
_FIGURE = re.compile(r"vram (total|used) *: (\S+) KB")  # vis_vram is the part within the BAR.
_NO_LINE = not_understood("a card has no line of vram in KB")


def read(ask: RunTool, _: Sequence[str]) -> ToolListing:
    memory = ask("--show-memory")
    cards = memory if isinstance(memory, Absent) else _cards(memory)
    if isinstance(cards, Absent):
        return ToolListing(cards, cards)
    table = ask("--show-process")
    processes = table if isinstance(table, Absent) else boxed_processes(table, Columns(1, 2))
    plain = ask()
    shown = plain if isinstance(plain, Absent) else boxed_cards(plain, second_column)
    loads = {} if isinstance(shown, Absent) else {c.bus_address: c.cores_percent for c in shown}
    cards = [c._replace(cores_percent=loads.get(c.bus_address, NOT_PRINTED)) for c in cards]
    return ToolListing(cards, processes)


def _cards(text: str) -> list[ListedCard] | Absent:
    cards: list[ListedCard] = []
    for line in lines_of(text):
        if heading := _HEADING.fullmatch(line):
            if (address := normal_address(heading[3])) is None:
                return not_understood("a card has no bus address")
            name = name_of(heading[2])
            cards.append(ListedCard(heading[1], address, None, name, _NO_LINE, _NO_LINE))
        elif cards and (figure := _FIGURE.fullmatch(line)):
            size, card = size_of(figure[2], KIB, DOWN), cards.pop()
            is_total = figure[1] == "total"
            cards.append(
                card._replace(memory_total=size) if is_total else card._replace(memory_used=size)
            )
    return cards or not_understood("no line starts with GPU#")


TOOLS = (
    Tool(
        "mx-smi",
        read,
        ("/opt/mxdriver/bin", "/opt/maca/bin"),
        version=((), r"mx-smi +version: *(\S+)"),
        names_as_library=True,
    ),
)

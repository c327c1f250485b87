"""Parses cnmon's tables of cards and processes, for cross-checks."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.model.absent import Absent
from accelscope.vendors.common.listing import RunTool, Tool, ToolListing
from accelscope.vendors.common.tool_parsers import Columns, boxed_cards, boxed_processes


def read(ask: RunTool, _: Sequence[str]) -> ToolListing:
    text = ask()
    if isinstance(text, Absent):
        return ToolListing(text, text)
    return ToolListing(boxed_cards(text, _name), boxed_processes(text, Columns(pid=2, name=3)))


def _name(cell: str) -> str:
    """Extracts the name, which follows the card and instance columns and precedes the firmware."""
    return " ".join(cell.split()[2:-1])


TOOLS = (Tool("cnmon", read, version=((), r"CNMON +v?(\S+)"), total_may_omit_reserve=True),)

"""Parses ixsmi's tables for `crosscheck`, and falls back to its CSV query of cards."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.model.absent import Absent
from accelscope.vendors.common.listing import RunTool, Tool, ToolListing
from accelscope.vendors.common.tool_parsers import (
    Columns,
    boxed_cards,
    boxed_processes,
    queried_cards,
    second_column,
)


def read(ask: RunTool, _: Sequence[str]) -> ToolListing:
    text = ask()
    cards = text if isinstance(text, Absent) else boxed_cards(text, second_column)
    if isinstance(cards, Absent):
        queried = queried_cards(ask, "--query-gpu")
        return ToolListing(cards if isinstance(queried, Absent) else queried, cards)
    assert isinstance(text, str)
    return ToolListing(cards, boxed_processes(text, Columns(pid=1, name=2)))


TOOLS = (
    Tool(
        "ixsmi",
        read,
        ("$COREX_HOME/bin", "/usr/local/corex/bin", "/usr/local/corex-*/bin"),
        version=((), r"IX-ML: *(\S+)"),
    ),
)

"""Parses ppu-smi's tables for `crosscheck`, and falls back to its CSV queries."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.model.absent import Absent, Reason
from accelscope.vendors.common.listing import RunTool, Tool, ToolListing
from accelscope.vendors.common.tool_parsers import (
    Columns,
    boxed_cards,
    boxed_processes,
    queried_cards,
    queried_processes,
    second_column,
)


def read(ask: RunTool, _: Sequence[str]) -> ToolListing:
    text = ask()
    if isinstance(text, Absent):
        tables = ToolListing(text, text)
    else:
        processes = boxed_processes(text, Columns(pid=3, name=5))
        tables = ToolListing(boxed_cards(text, second_column), processes)
    error = next((part for part in tables if isinstance(part, Absent)), None)
    if error is None or error.reason is Reason.TIMED_OUT:
        return tables
    cards = queried_cards(ask, "--query-ppu")
    if isinstance(cards, Absent):
        return tables
    return ToolListing(cards, queried_processes(ask, "uuid,pid,used_ppu_memory"))


TOOLS = (
    Tool(
        "ppu-smi",
        read,
        ("$PPU_HOME/ppu-smi/bin", "/usr/local/PPU_SDK/ppu-smi/bin", "/usr/local/PPU_SDK/bin"),
        version=((), r"PPU-SMI +(\S+)"),
    ),
)

"""Defines `Tool`, a vendor's command-line tool, and `ToolListing`, the parsed form of its output.

`crosscheck` compares that output with accelscope's own reading.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from accelscope.model.absent import Absent, Reason
from accelscope.vendors.catalog import VENDORS, optional_part

DOWN, UP, EITHER = "down", "up", "either"  # How a tool rounds. EITHER means that it is unknown.
NOT_PRINTED = Absent(Reason.UNSUPPORTED, "accelscope does not read this metric from the tool")
TOOL_VENDORS = (*(vendor.name for vendor in VENDORS), "intel")


class Size(NamedTuple):
    """A size that a tool printed, and the range of byte counts that would print the same."""

    shown_bytes: int
    unit: int
    least_bytes: int
    most_bytes: int

    def covers(self, size_bytes: int) -> bool:
        return self.least_bytes <= size_bytes <= self.most_bytes


def sized(amount: int, unit: int = 1, rounding: str = EITHER) -> Size:
    """Builds the `Size` for a printed `amount` of `unit` bytes."""
    shown = amount * unit
    below = 0 if rounding == DOWN else unit - 1
    above = 0 if rounding == UP else unit - 1
    return Size(shown, unit, max(shown - below, 0), shown + above)


def added(sizes: Iterable[Size | Absent]) -> Size | Absent:
    """Sums sizes and their ranges. The sum is absent if any size is."""
    total = sized(0)
    for size in sizes:
        if isinstance(size, Absent):
            return size
        total = Size(
            total.shown_bytes + size.shown_bytes,
            max(total.unit, size.unit),
            total.least_bytes + size.least_bytes,
            total.most_bytes + size.most_bytes,
        )
    return total


class ListedCard(NamedTuple):
    """A card as the tool printed it."""

    key: str  # How the tool's process rows refer to the card.
    bus_address: str | None = None
    uuid: str | None = None
    name: str | Absent = NOT_PRINTED
    memory_total: Size | Absent = NOT_PRINTED
    memory_used: Size | Absent = NOT_PRINTED
    cores_percent: float | Absent = NOT_PRINTED


class ListedProcess(NamedTuple):
    """A process as the tool printed it."""

    pid: int
    cards: tuple[str, ...]  # One key, unless the tool sums over cards.
    memory_used: Size | Absent
    name: str = ""  # Kept only so that it can be redacted from the evidence.


class Processes(NamedTuple):
    """The tool's process list. It is empty only if the tool said that nothing runs."""

    rows: list[ListedProcess]
    incomplete: Absent | None = None  # Why a row may be missing or misplaced.


class ToolListing(NamedTuple):
    """Everything that was parsed from one tool."""

    cards: list[ListedCard] | Absent
    processes: Processes | Absent


class RunTool(Protocol):
    """A function that runs the vendor's tool."""

    def __call__(self, *arguments: str) -> str | Absent:
        """Runs the tool with these arguments, and returns its output."""


class Tool(NamedTuple):
    """How to find, run and parse one vendor tool. `TOOLS` in a vendor's tool.py lists them."""

    name: str
    # Runs and parses the tool. It gets the cards' bus addresses, for tools that read one card a
    # run.
    read: Callable[[RunTool, Sequence[str]], ToolListing]
    directories: tuple[str, ...] = ()  # Tried after PATH; may start with a $VARIABLE.
    version: tuple[tuple[str, ...], str] | None = None  # Arguments, and a pattern with one group.
    # For a tool that never exits: stop it once its output contains this text this many times.
    stop_after: tuple[str, int] | None = None
    names_as_library: bool = False  # The tool prints the same product names as the library.
    sums_over_cards: bool = False  # A process has one figure for all its cards.
    lists_graphics: bool = False
    total_may_omit_reserve: bool = False
    is_process_source: bool = False  # accelscope's own process list comes from this tool.


def not_understood(what: str) -> Absent:
    """Builds the error for output that could not be parsed.

    `what` must not quote the output, which may contain a command line.
    """
    return Absent(Reason.INVALID_DATA, f"its output was not understood: {what}")


def tools_of(manufacturer: str) -> tuple[Tool, ...]:
    """Returns a vendor's tools, best first."""
    tools: tuple[Tool, ...] = optional_part(manufacturer, "tool", "TOOLS") or ()
    return tools

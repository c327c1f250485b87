"""What a vendor's tool says, in one shape for all of them.

Each maker's tools, best first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from accelscope.model.absent import Absent, Reason
from accelscope.vendors.catalog import VENDORS, optional_part

DOWN, UP, EITHER = "down", "up", "either"  # How a tool rounds. EITHER: no source says which way.


class Size(NamedTuple):
    """A printed size, and the least and the most bytes that the tool would print so."""

    shown_bytes: int
    unit: int
    least_bytes: int
    most_bytes: int

    def covers(self, size_bytes: int) -> bool:
        return self.least_bytes <= size_bytes <= self.most_bytes


def sized(amount: int, unit: int = 1, rounding: str = EITHER) -> Size:
    shown = amount * unit
    below = 0 if rounding == DOWN else unit - 1
    above = 0 if rounding == UP else unit - 1
    return Size(shown, unit, max(shown - below, 0), shown + above)


def added(sizes: Iterable[Size | Absent]) -> Size | Absent:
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


NOT_PRINTED = Absent(Reason.UNSUPPORTED, "we do not read this figure from it")


class ListedCard(NamedTuple):
    key: str  # What the tool's rows of processes call the card.
    bus_address: str | None = None
    uuid: str | None = None
    name: str | Absent = NOT_PRINTED
    memory_total: Size | Absent = NOT_PRINTED
    memory_used: Size | Absent = NOT_PRINTED
    cores_percent: float | Absent = NOT_PRINTED


class ListedProcess(NamedTuple):
    pid: int
    cards: tuple[str, ...]  # One key, unless the tool sums over cards.
    memory_used: Size | Absent
    name: str = ""  # Only so that it can be redacted.


class Processes(NamedTuple):
    """Empty only if the tool said that nothing runs."""

    rows: list[ListedProcess]
    incomplete: Absent | None = None  # Why a row may be missing or misplaced.


class Listing(NamedTuple):
    cards: list[ListedCard] | Absent
    processes: Processes | Absent


class Ask(Protocol):
    def __call__(self, *arguments: str) -> str | Absent:
        """Runs the tool, and gives what it printed."""


class Tool(NamedTuple):
    name: str
    # Given the bus addresses of the cards that we see, for a tool that is asked card by card.
    read: Callable[[Ask, Sequence[str]], Listing]
    directories: tuple[str, ...] = ()  # Tried after PATH; may start with a $VARIABLE.
    version: tuple[tuple[str, ...], str] | None = None  # Arguments, and a pattern with one group.
    # It never ends by itself, and is stopped when its output holds this text so many times.
    stop_after: tuple[str, int] | None = None
    names_as_library: bool = False  # Else it has names of its own for the products.
    sums_over_cards: bool = False  # A process has one figure for all its cards.
    lists_graphics: bool = False
    total_may_omit_reserve: bool = False
    gives_our_processes: bool = False  # Our own list comes from this tool.


def not_understood(what: str) -> Absent:
    """It never quotes the output, which may hold a command line."""
    return Absent(Reason.INVALID_DATA, f"its output was not understood: {what}")


MAKERS = (*(vendor.name for vendor in VENDORS), "intel")


def tools_of(manufacturer: str) -> tuple[Tool, ...]:
    tools: tuple[Tool, ...] = optional_part(manufacturer, "tool", "TOOLS") or ()
    return tools

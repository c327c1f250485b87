"""Defines a query field, and formats values and missing values the way nvidia-smi does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import names_code
from accelscope.model.snapshot import Accelerator, Process
from accelscope.model.text import inert

NOT_AVAILABLE = "[N/A]"
UNKNOWN_ERROR = "[Unknown Error]"
DEPRECATED = "[Requested functionality has been deprecated]"
_MARKERS = {
    Reason.PERMISSION: "[Insufficient Permissions]",
    Reason.NO_SYMBOL: "[Function Not Found]",
    Reason.DEVICE_LOST: "[GPU is lost]",
    Reason.NO_LIBRARY: UNKNOWN_ERROR,
    Reason.VERSION_MISMATCH: UNKNOWN_ERROR,
    Reason.DRIVER_ERROR: UNKNOWN_ERROR,
    Reason.TIMED_OUT: UNKNOWN_ERROR,
    Reason.CRASHED: UNKNOWN_ERROR,
    Reason.TRUNCATED: UNKNOWN_ERROR,
    Reason.STALE: UNKNOWN_ERROR,
}
_ALL_MARKERS = {*_MARKERS.values(), NOT_AVAILABLE, DEPRECATED}
_SEPARATORS = {ord(char): f"\\x{ord(char):02x}" for char in ',;"'}
# A spreadsheet takes a cell that starts with one of these for a formula, also after spaces.
_FORMULA_STARTS = ("=", "+", "-", "@", " ", "\uff1d", "\uff0b", "\uff0d", "\uff20")


class Escaped(str):
    """Text that needs no escaping: a constant, or parts that `one_cell` has already escaped."""


class CardRow(NamedTuple):
    """The data behind one row of --query-gpu."""

    card: Accelerator
    number: int  # Counted across all vendors, while `card.index` counts within one vendor.
    card_count: int
    timestamp: str
    fault: Absent | None  # Why the card could not be read at all.
    extra_figures: Mapping[str, Any]
    host: Host


class AppRow(NamedTuple):
    """The data behind one row of --query-compute-apps."""

    card: Accelerator
    process: Process
    program: str | Absent
    timestamp: str


class Field(NamedTuple):
    """One column that a query can name: how to read its value, and how to format it."""

    names: str  # Separated by spaces: the canonical name, then its aliases.
    meaning: str
    read: Callable[[Any], Any]  # Takes a CardRow or an AppRow.
    write: Callable[[Any], str] = str
    unit: str | None = None
    absent_text: str = NOT_AVAILABLE
    is_slow: bool = False
    is_extra: bool = False  # Not in the snapshot, and read only if a query names it.

    @property
    def name(self) -> str:
        return self.names.partition(" ")[0]

    @property
    def heading(self) -> str:
        return f"{self.name} [{self.unit}]" if self.unit else self.name

    def cell(self, row: CardRow | AppRow, with_unit: bool) -> str:
        value = self.read(row)
        if value is None:
            return NOT_AVAILABLE
        if isinstance(value, Absent):
            return marker(value, self.absent_text)
        text = self.write(value)
        if not isinstance(value, int | float | Escaped):  # Escaping would spoil a minus sign.
            text = one_cell(text)
        return f"{text} {self.unit}" if self.unit and with_unit else text


def one_cell(text: str) -> str:
    """Escapes untrusted text so that it cannot pass for a separator, a formula or a marker.

    Quoting would not work: nvidia-smi never quotes, so most scripts split a row at each comma.
    """
    text = inert(text).translate(_SEPARATORS)
    if text.startswith(_FORMULA_STARTS) or text in _ALL_MARKERS:
        first = ord(text[0])
        return (f"\\x{first:02x}" if first < 0x100 else f"\\u{first:04x}") + text[1:]
    return text


def marker(absent: Absent, absent_text: str = NOT_AVAILABLE) -> str:
    """Returns nvidia-smi's placeholder for an absent value, such as [N/A] or [GPU is lost]."""
    if names_code(absent, "DEPRECATED"):
        return DEPRECATED
    return _MARKERS.get(absent.reason, absent_text)


def mebibytes(size: int) -> str:
    return str(-(-size // 2**20))


def whole(number: float) -> str:
    return str(int((number + 0.5) // 1))


def percent(number: float) -> str:
    """Rounds to a whole percent. A value between 0 and 1 becomes 1, since 0 means idle."""
    return "1" if 0 < number < 1 else whole(number)


def hundredths(number: float) -> str:
    return f"{number:.2f}"


def enabled(is_on: bool) -> str:
    return "Enabled" if is_on else "Disabled"


def bus_id(address: str) -> str:
    domain, _, rest = address.partition(":")
    return f"{domain:0>8}:{rest}".upper()

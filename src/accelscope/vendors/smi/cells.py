"""Single figures, as the tools print them."""

from __future__ import annotations

import re

from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID
from accelscope.vendors.smi.listing import EITHER, Size, not_understood, sized

_LONGEST_LINE = 4096
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,20}m")
_NO_FIGURE = re.compile(
    r"\[?(N/?A|UNKNOWN|-|Not Supported|Insufficient Permissions|Not Found|Unknown Error)\]?", re.I
)


def lines_of(text: str) -> list[str]:
    """Line N of the output is at N - 1. Only a line feed ends a line: a name may hold others."""
    plain = _COLOURS.sub("", text)
    return [line[:_LONGEST_LINE].strip() for line in plain.split("\n")]


def whole(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,19}", text) else None


def pid_of(text: str) -> int | None:
    pid = whole(text)
    return pid if pid and pid <= MAX_PID else None


def address_of(cell: str) -> str | None:
    """The bus address that starts a cell. A chip that is not on PCI may print zeros for one."""
    address = normal_address(cell.strip().partition(" ")[0])
    return None if address == "0000:00:00.0" else address


def size_of(text: str, unit: int, rounding: str = EITHER) -> Size | Absent:
    amount = whole(text.strip())
    return _no_figure(text, "size") if amount is None else sized(amount, unit, rounding)


def percent_of(text: str) -> float | Absent:
    found = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,9})?) ?%?", text.strip())
    return float(found[1]) if found else _no_figure(text, "percentage")


def name_of(text: str) -> str | Absent:
    name = text.strip()
    if not name or _NO_FIGURE.fullmatch(name):
        return Absent(Reason.UNSUPPORTED, "it prints no name")
    return name


def _no_figure(text: str, kind: str) -> Absent:
    if _NO_FIGURE.fullmatch(text.strip()):
        return Absent(Reason.UNSUPPORTED, f"it prints {text.strip()}")
    return not_understood(f"a {kind} is no plain number")

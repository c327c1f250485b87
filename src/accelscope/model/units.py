"""Parses and formats sizes, times and other quantities.

The snapshot's own time format is handled without datetime, which is slow to import.
"""

from __future__ import annotations

import re
import time
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from datetime import datetime

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_DAYS_TO_1970 = 719_469  # From the last day of February of the year 0.
_SIZE = r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18}) ?(?:([kmgt])(ib|i|b)?|b)"


def checked_size(value: int | str) -> int:
    """Parses a size. Text needs a unit: a bare 20000 is MiB to one user and bytes to another."""
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    text = value.strip().lower() if isinstance(value, str) else ""
    if text == "0":
        return 0
    if not (found := re.fullmatch(_SIZE, text)):
        raise ValueError(f"{value!r} is not a size with a unit, such as 20GiB or 500MiB")
    number, prefix, suffix = found.groups()
    unit: int = (1000 if suffix == "b" else 1024) ** ("kmgt".index(prefix) + 1 if prefix else 0)
    whole, _, fraction = number.partition(".")
    divisor: int = 10 ** len(fraction)
    return -(-int(whole + fraction) * unit // divisor)


def utc_text(epoch_seconds: float) -> str:
    """Formats a Unix time as a snapshot's timestamp, such as 2025-01-31T12:00:00.000Z."""
    seconds, milliseconds = divmod(int(epoch_seconds * 1000), 1000)
    return f"{_whole_seconds_text(seconds)}.{milliseconds:03}Z"


@lru_cache(maxsize=4)  # A snapshot's cards are read in the same second.
def _whole_seconds_text(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def epoch_seconds(text: str) -> float | None:
    """Parses an ISO 8601 timestamp into Unix time. Returns None if the text is not one."""
    if (seconds := _parse_own_format(text)) is not None:
        return seconds
    from datetime import datetime

    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError):
        return None


def _parse_own_format(text: str) -> float | None:
    try:
        year, month, day = int(text[:4]), int(text[5:7]), int(text[8:10])
        clock = 3600 * int(text[11:13]) + 60 * int(text[14:16]) + int(text[17:19])
        milliseconds = int(text[20:23])
    except ValueError:
        return None
    years, months = divmod(12 * year + month - 3, 12)  # From March, so that a leap day comes last.
    days = 365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 + day
    seconds = 86_400 * (days - _DAYS_TO_1970) + clock
    # Writing it again rejects a 31st of June, and every other format.
    return (
        seconds + milliseconds / 1000
        if utc_text(seconds + (milliseconds + 0.5) / 1000) == text
        else None
    )


def digits(value: float) -> str:
    """Formats a number with three significant digits, or with all its whole digits if more."""
    size = abs(value)
    if size >= 99.95 or not size:
        return f"{value:,.0f}"
    return f"{value:#.3g}"


def tops(value: float) -> str:
    return f"{digits(value)} TOPS"


def size(value: float) -> str:
    return _scaled(value, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def exact_sizes(one: int, other: int) -> tuple[str, str]:
    """Formats two sizes, in bytes if rounding would make them look the same."""
    if size(one) == size(other):
        return f"{one:,} B", f"{other:,} B"
    return size(one), size(other)


def bandwidth(value: float) -> str:
    return _scaled(value, 1000, ("B/s", "kB/s", "MB/s", "GB/s"))


def nanoseconds(value: float) -> str:
    return _scaled(value, 1000, ("ns", "us", "ms", "s"))


def seconds(value: float) -> str:
    return f"{value:,.0f} s" if value >= 10 else f"{value:.2g} s"


def watts(value: float) -> str:
    return f"{digits(value)} W"


def percent(ratio: float) -> str:
    return f"{ratio:,.1%}"


def count(value: float) -> str:
    return f"{value:,.0f}"


def counted(number: int, noun: str) -> str:
    """Returns the number with its noun in the singular or plural, such as "2 cards"."""
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('x') else 's'}"


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def _scaled(value: float, step: int, names: tuple[str, ...]) -> str:
    power = 0
    while value >= step and power < len(names) - 1:
        value, power = value / step, power + 1
    return f"{digits(value)} {names[power]}"

"""What is asked for, checked once for the command line and the Python API alike."""

from __future__ import annotations

import re
from typing import NamedTuple

# Packages that call int() on each entry of CUDA_VISIBLE_DEVICES, and so fail on a UUID.
NEED_NUMBERS = ("vllm", "sglang")
_SIZE = r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18}) ?(?:([kmgt])(ib|i|b)?|b)"


class Wishes(NamedTuple):
    cards: int = 1
    min_free_bytes: int | None = None
    max_utilization_percent: float | None = None
    manufacturers: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    for_container: bool = False
    numbers: bool = False  # Name cards by number where that is safe, even if they have ids.
    free: bool = False  # Only cards that nobody is on.


def checked_size(value: int | str) -> int:
    """Text needs its unit: a bare 20000 is MiB to one user and bytes to another."""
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


def checked_percent(value: float | str) -> float:
    try:
        percent = float(value.strip().removesuffix("%") if isinstance(value, str) else value)
    except (ValueError, TypeError):
        raise ValueError(f"{value!r} is not a percentage") from None
    if not 0 <= percent <= 100:
        raise ValueError(f"{value} is not from 0 to 100 percent")
    return percent

"""What is asked for, checked once for the command line and the Python API alike."""

from __future__ import annotations

from typing import NamedTuple

# Packages that call int() on each entry of CUDA_VISIBLE_DEVICES, and so fail on a UUID.
NEED_NUMBERS = ("vllm", "sglang")


class Wishes(NamedTuple):
    cards: int = 1
    min_free_bytes: int | None = None
    max_utilization_percent: float | None = None
    manufacturers: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    for_container: bool = False
    numbers: bool = False  # Name cards by number where that is safe, even if they have ids.
    free: bool = False  # Only cards that nobody is on.


def checked_percent(value: float | str) -> float:
    try:
        percent = float(value.strip().removesuffix("%") if isinstance(value, str) else value)
    except (ValueError, TypeError):
        raise ValueError(f"{value!r} is not a percentage") from None
    if not 0 <= percent <= 100:
        raise ValueError(f"{value} is not from 0 to 100 percent")
    return percent

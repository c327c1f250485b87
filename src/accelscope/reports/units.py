"""Figures as people read them."""

from __future__ import annotations

from datetime import datetime


def digits(value: float) -> str:
    """Three significant digits, or every whole one."""
    size = abs(value)
    if size >= 99.95 or not size:
        return f"{value:,.0f}"
    return f"{value:#.3g}"


def tops(value: float) -> str:
    return f"{digits(value)} TOPS"


def size(value: float) -> str:
    return _scaled(value, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def exact_sizes(one: int, other: int) -> tuple[str, str]:
    """In bytes, if rounding would make the two look alike."""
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
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('x') else 's'}"


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def _scaled(value: float, step: int, names: tuple[str, ...]) -> str:
    power = 0
    while value >= step and power < len(names) - 1:
        value, power = value / step, power + 1
    return f"{digits(value)} {names[power]}"

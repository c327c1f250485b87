"""Draws sparklines and area charts, with the newest value on the right.

A measured 0 is drawn at the lowest level, and None is left blank.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

Trend = Sequence[float | None]

# The full block is left out, so that lines above each other do not run together.
_BLOCKS, _PLAIN_BLOCKS = " ▁▂▃▄▅▆▇", " _.-=+*#"
_PLAIN_FILLS = " _.:|"
_LEFT_DOTS, _RIGHT_DOTS = (0, 0x40, 0x44, 0x46, 0x47), (0, 0x80, 0xA0, 0xB0, 0xB8)
_BRAILLE = [
    [chr(0x2800 + left + right) if left + right else " " for right in _RIGHT_DOTS]
    for left in _LEFT_DOTS
]


def sparkline(percents: Trend, width: int, ascii_only: bool) -> str:
    steps = _PLAIN_BLOCKS if ascii_only else _BLOCKS
    return "".join([steps[level] for level in _levels(percents, 100, width, len(steps) - 1)])


def readings_in(width: int, ascii_only: bool) -> int:
    """Returns how many readings a chart of this width shows. A braille cell holds two."""
    return width if ascii_only else 2 * width


def chart(values: Trend, full: float, width: int, height: int, ascii_only: bool) -> list[str]:
    """Returns the rows of an area chart, from the top down. A value of `full` reaches the top."""
    levels = _levels(values, full, readings_in(width, ascii_only), 4 * height)
    if ascii_only:
        columns = "".join([_plain_column(level, height) for level in levels])
    else:
        pairs = zip(levels[::2], levels[1::2], strict=True)
        columns = "".join(map(_braille_columns(height).__getitem__, pairs))
    return [columns[row::height] for row in range(height)]


class _BrailleColumns(dict[tuple[int, int], str]):
    """Gives the column of characters for two readings' levels, from the top down, and keeps it."""

    def __init__(self, height: int) -> None:
        self._height = height

    def __missing__(self, levels: tuple[int, int]) -> str:
        pairs = zip(*(_fills(level, self._height) for level in levels), strict=True)
        column = self[levels] = "".join([_BRAILLE[left][right] for left, right in pairs])
        return column


_braille_columns = lru_cache(maxsize=2)(_BrailleColumns)


@lru_cache(maxsize=1024)
def _plain_column(level: int, height: int) -> str:
    return "".join([_PLAIN_FILLS[fill] for fill in _fills(level, height)])


def _fills(level: int, height: int) -> list[int]:
    """Returns how many of each row's four dots are set, from the top row down."""
    return [min(max(level - floor, 0), 4) for floor in range(4 * (height - 1), -1, -4)]


def _levels(trend: Trend, full: float, count: int, top: int) -> list[int]:
    """Scales the last `count` values to levels from 1 to `top`. Level 0 means no value."""
    shown = trend[len(trend) - min(count, len(trend)) :]
    lowest, level_of = 1 / top, dict.fromkeys(shown, 0)  # Most values repeat.
    for value in level_of:
        if value is not None:
            part = value / full
            level_of[value] = top if part >= 1 else round(part * top) if part > lowest else 1
    return [*[0] * (count - len(shown)), *map(level_of.__getitem__, shown)]

"""Fractions over time, the newest on the right. A measured 0 is a floor, and None a gap."""

from __future__ import annotations

from collections.abc import Sequence

Trend = Sequence[float | None]

# The full block is left out, so that lines above each other do not run together.
_BLOCKS, _PLAIN_BLOCKS = " ▁▂▃▄▅▆▇", " _.-=+*#"
_PLAIN_FILLS = " _.:|"
_LEFT_DOTS, _RIGHT_DOTS = (0, 0x40, 0x44, 0x46, 0x47), (0, 0x80, 0xA0, 0xB0, 0xB8)
_BRAILLE = [
    [chr(0x2800 + left + right) if left + right else " " for right in _RIGHT_DOTS]
    for left in _LEFT_DOTS
]


def sparkline(trend: Trend, width: int, ascii_only: bool) -> str:
    steps = _PLAIN_BLOCKS if ascii_only else _BLOCKS
    return "".join([steps[level] for level in _levels(trend, width, len(steps) - 1)])


def readings_in(width: int, ascii_only: bool) -> int:
    return width if ascii_only else 2 * width


def chart(trend: Trend, width: int, height: int, ascii_only: bool) -> list[str]:
    levels = _levels(trend, readings_in(width, ascii_only), 4 * height)
    rows = []
    for floor in range(4 * (height - 1), -1, -4):
        fills = [
            0 if level <= floor else 4 if level > floor + 3 else level - floor for level in levels
        ]
        if ascii_only:
            rows.append("".join([_PLAIN_FILLS[fill] for fill in fills]))
        else:
            pairs = zip(fills[::2], fills[1::2], strict=True)
            rows.append("".join([_BRAILLE[left][right] for left, right in pairs]))
    return rows


def _levels(trend: Trend, count: int, top: int) -> list[int]:
    shown = trend[len(trend) - min(count, len(trend)) :]
    levels = [0 if part is None else min(max(round(part * top), 1), top) for part in shown]
    return [0] * (count - len(levels)) + levels

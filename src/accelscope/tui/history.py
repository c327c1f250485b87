"""Keeps each card's recent metrics for the charts."""

from __future__ import annotations

from collections import deque
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator

LENGTH = 400  # Points kept per card, which is more than the widest chart shows.


class Point(NamedTuple):
    """The charted metrics of one reading. An absent metric is None, and is drawn as a gap."""

    cores_utilization_percent: float | None = None
    memory_used_bytes: float | None = None
    power_usage_watts: float | None = None
    temperature_celsius: float | None = None
    cores_clock_megahertz: float | None = None
    pcie_receive_bytes_per_second: float | None = None


class History:
    """One card's most recent points, oldest first."""

    def __init__(self) -> None:
        self._points: deque[Point] = deque(maxlen=LENGTH)

    def add(self, card: Accelerator | None) -> None:
        figures = (getattr(card, name) for name in Point._fields) if card else ()
        self._points.append(Point(*(None if isinstance(f, Absent) else f for f in figures)))

    def forget_newest(self) -> None:
        if self._points:
            self._points.pop()

    def is_blank(self) -> bool:
        """Whether the history is full and holds nothing but gaps."""
        return len(self._points) == LENGTH and not any(point != Point() for point in self._points)

    def newest(self, figure: str, count: int) -> list[float | None]:
        """Returns the last `count` values of one metric, oldest first."""
        return list(map(attrgetter(figure), islice(reversed(self._points), count)))[::-1]


def fractions(values: list[float | None], top: float) -> list[float | None]:
    return [None if value is None else value / top for value in values]

"""Keeps each card's recent metrics for the charts."""

from __future__ import annotations

from collections import deque
from itertools import islice

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator

LENGTH = 400  # Points kept per card, which is more than the widest chart shows.
CHARTED = (
    "cores_utilization_percent",
    "memory_used_bytes",
    "power_usage_watts",
    "temperature_celsius",
    "cores_clock_megahertz",
    "pcie_receive_bytes_per_second",
)


class RecentValues:
    """One card's most recent values of each charted metric. None is absent, and drawn as a gap."""

    def __init__(self) -> None:
        self._series: dict[str, deque[float | None]] = {
            figure: deque(maxlen=LENGTH) for figure in CHARTED
        }

    def add(self, card: Accelerator | None) -> None:
        for figure, values in self._series.items():
            value = getattr(card, figure) if card else None
            values.append(None if type(value) is Absent else value)

    def forget_newest(self) -> None:
        for values in filter(None, self._series.values()):
            values.pop()

    def is_blank(self) -> bool:
        """Whether the history is full and holds nothing but gaps."""
        return all(values.count(None) == LENGTH for values in self._series.values())

    def newest(self, figure: str, count: int) -> tuple[float | None, ...]:
        """Returns the last `count` values of one metric, oldest first."""
        return tuple(islice(reversed(self._series[figure]), count))[::-1]

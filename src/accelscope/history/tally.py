"""Defines the sums that the accountant makes and the store keeps.

Every sum is an integer, so adding up the parts of a period in any order gives the same result.
"""

from __future__ import annotations

from accelscope.model.absent import Reason

# Besides the groupings by owner, there are sums of card time that is charged to nobody.
NOBODY = "nobody"
UNUSED_TIME, UNOBSERVED_TIME = (NOBODY, "unused"), (NOBODY, "unobserved")
Account = tuple[str, str]  # A grouping, and a name in it.
# The figures of a card's series, in the order of their columns.
SERIES = (
    "cores_utilization_percent",
    "memory_used_bytes",
    "power_usage_watts",
    "temperature_celsius",
)


class Tally:
    """One account's use in some time.

    A sum is None if it was never measured. Each `no_` field is the reason why the sum misses some
    of the time, if it does.
    """

    __slots__ = (
        *("held_ms", "busy_us", "idle_ms", "energy_mj", "peak_bytes"),
        *("no_busy", "no_idle", "no_energy", "no_memory"),
    )

    def __init__(self) -> None:
        self.held_ms = 0
        self.busy_us: int | None = None
        self.idle_ms: int | None = None
        self.energy_mj: int | None = None
        self.peak_bytes: int | None = None
        self.no_busy: Reason | None = None
        self.no_idle: Reason | None = None
        self.no_energy: Reason | None = None
        self.no_memory: Reason | None = None

    def add(self, other: Tally) -> None:
        self.held_ms += other.held_ms
        if other.busy_us is not None:
            self.busy_us = (self.busy_us or 0) + other.busy_us
        if other.idle_ms is not None:
            self.idle_ms = (self.idle_ms or 0) + other.idle_ms
        if other.energy_mj is not None:
            self.energy_mj = (self.energy_mj or 0) + other.energy_mj
        if other.peak_bytes is not None:
            self.peak_bytes = max(self.peak_bytes or 0, other.peak_bytes)
        self.no_busy = self.no_busy or other.no_busy
        self.no_idle = self.no_idle or other.no_idle
        self.no_energy = self.no_energy or other.no_energy
        self.no_memory = self.no_memory or other.no_memory


class ObservedSpan:
    """A time of readings with no gap between them."""

    __slots__ = ("first", "last", "missed_card_ms", "previous")

    def __init__(self, previous: int | None, first: int, missed_card_ms: int) -> None:
        self.previous = previous  # The time of the reading before it.
        self.first = self.last = first
        self.missed_card_ms = missed_card_ms  # Since that reading.


class Sums:
    """What the accountant has summed since it was last asked, by the start of each period."""

    def __init__(self) -> None:
        self.tallies: dict[int, dict[Account, Tally]] = {}
        # For each card and each of SERIES: the time measured, and the figure integrated over it.
        self.figures: dict[int, dict[str, list[float]]] = {}
        self.runs: list[ObservedSpan] = []

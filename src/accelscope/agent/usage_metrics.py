"""Keeps each workload's usage counters, so that Prometheus's `increase()` sees all of their growth.

`increase()` needs a sample before the first increment, and one after the last. So a new series is
served as 0 until it has been scraped, and a series stays for a while after its workload has ended.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from accelscope.agent.metrics import Family, MetricSet

KEPT_SECONDS = 600.0  # How long a series stays after it was last updated.
# The longest that a new series is served as 0, and the longest wait for a scraper to come again.
# It covers two scrapes at Prometheus's default interval.
SCRAPE_GAP_SECONDS = 130.0
_MAX_SCRAPERS = 16


def _counter(name: str, meaning: str) -> Family:
    return Family(f"accelscope_workload_{name}_total", meaning, kind="counter")


FAMILIES = (
    _counter("held_seconds", "Time in which the workload had a process on the card"),
    _counter("busy_seconds", "The workload's share of the card's time, integrated"),
    _counter(
        "idle_seconds",
        "Held time in stretches of at least 5 minutes in which the workload was measured as idle",
    ),
    _counter("energy_joules", "The workload's share of the card's energy"),
)


class UsageIncrement(NamedTuple):
    """What one workload has used since the previous increment. Labels come from `format_labels`."""

    labels: str
    overflow_labels: str  # Those of the workload `other` on its card.
    amounts: Sequence[float | None]  # In the order of FAMILIES. None was not measured.


class _New(NamedTuple):
    """A series that is still served as 0."""

    number: int
    since: float
    family: int
    labels: str


class UsageCounters:
    """The counters of at most `limit` workloads, ended ones included. It is not thread-safe."""

    def __init__(self, limit: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = limit
        self._clock = clock
        self._totals: list[dict[str, float]] = [{} for _ in FAMILIES]
        self._updated_at: dict[str, float] = {}
        self._overflows: set[str] = set()
        self._new: deque[_New] = deque()
        self._created = self._exported = 0  # The numbers of the newest series, and in the page.
        self._scrapers: dict[str, tuple[float, int]] = {}  # When each came, and what it has seen.

    def add(self, increments: Iterable[UsageIncrement]) -> None:
        """Adds to the counters, and drops those that have not been updated for KEPT_SECONDS."""
        now, updated_at = self._clock(), self._updated_at
        for labels, overflow_labels, amounts in increments:
            if labels not in updated_at and len(updated_at) - len(self._overflows) >= self._limit:
                self._overflows.add(labels := overflow_labels)
            updated_at[labels] = now
            for family, amount in enumerate(amounts):
                if amount is None:
                    continue
                totals = self._totals[family]
                if labels not in totals:
                    self._created += 1
                    self._new.append(_New(self._created, now, family, labels))
                # The accountant counts in millionths at most. Further digits only slow a scrape.
                totals[labels] = round(totals.get(labels, 0.0) + max(amount, 0.0), 6)
        for labels in [labels for labels, at in updated_at.items() if now - at > KEPT_SECONDS]:
            del updated_at[labels]
            self._overflows.discard(labels)
            for totals in self._totals:
                totals.pop(labels, None)
        self._release(0)

    def add_metrics(self, page: MetricSet) -> None:
        self._release(0)
        self._exported = self._created
        for family, totals in zip(FAMILIES, self._totals, strict=True):
            page.add_all(family, totals)
        for new in self._new:
            if new.labels in self._totals[new.family]:
                page.add_formatted(FAMILIES[new.family], new.labels, 0)

    def note_scrape(self, scraper: str | None) -> None:
        """Records that the latest page was served, to a known kind of scraper or to None.

        A new series leaves 0 once each recent scraper has seen it, so that a second Prometheus or
        someone's `curl` takes no first sample away.
        """
        now = self._clock()
        self._scrapers = {
            name: last
            for name, last in self._scrapers.items()
            if now - last[0] < SCRAPE_GAP_SECONDS
        }
        if scraper in self._scrapers or (scraper and len(self._scrapers) < _MAX_SCRAPERS):
            self._scrapers[scraper or ""] = (now, self._exported)
        self._release(min((seen for _, seen in self._scrapers.values()), default=self._exported))

    def _release(self, up_to: int) -> None:
        oldest = self._clock() - SCRAPE_GAP_SECONDS
        while self._new and (self._new[0].number <= up_to or self._new[0].since < oldest):
            self._new.popleft()

"""Adds each workload's new held, busy and idle time and energy to the counters of /metrics.

The amounts come from the history's accounting, so that the counters and the history agree.
"""

from __future__ import annotations

import asyncio

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.metrics import card_labels, format_labels
from accelscope.agent.usage_metrics import UsageIncrement
from accelscope.agent.workloads import workload_labels
from accelscope.history.recorder import HistoryRecorder

_LEAST_PAUSE_SECONDS = 1.0


async def feed_usage_counters(
    cache: SnapshotCache, recorder: HistoryRecorder, interval: float
) -> None:
    """Runs until it is cancelled. No scrape waits for this arithmetic."""
    # A card is remembered, because its workloads' last increments may come after it has gone.
    cards: dict[str, tuple[tuple[tuple[str, str], ...], str]] = {}
    while True:
        await asyncio.sleep(max(interval, _LEAST_PAUSE_SECONDS))
        for card in cache.current().cards:
            labels = card_labels(card)
            cards[card.id] = tuple(labels.items()), format_labels(labels | {"kind": "other"})
        increments = []
        for (card_id, user, owner), used in recorder.take_increments().items():
            # The history may be one snapshot ahead, but counts nothing at a card's first reading.
            if known := cards.get(card_id):
                amounts = (
                    used.held_seconds,
                    used.busy_seconds,
                    used.idle_seconds,
                    used.energy_joules,
                )
                increments.append(
                    UsageIncrement(workload_labels(known[0], user, owner), known[1], amounts)
                )
        cache.usage.add(increments)

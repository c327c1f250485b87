"""The newest snapshot, for as long as it may be served."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

from accelscope.agent.responses import ExportOptions, PluginState, Responses
from accelscope.agent.staleness import withdrawn, withdrawn_card
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault_of
from accelscope.model.instances import Assignment, Holding
from accelscope.model.snapshot import Accelerator, Process, Snapshot
from accelscope.model.units import epoch_seconds
from accelscope.sampling.sampler import STALE_AFTER_INTERVALS

# Under this, a busy machine's scheduling alone would withdraw sound readings.
_SHORTEST_LIFE_SECONDS = 1.0
# A pod may end while its card gives no list, so its name is not kept for good.
PODS_KEPT_SECONDS = 300.0
_STARTING = Absent(Reason.NO_BASELINE, "the first reading is under way")


class SnapshotCache:
    """Age is judged at each request, so nothing old is served whatever becomes of the feed.

    Not safe between threads.
    """

    def __init__(
        self, contents: ExportOptions, interval: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._contents = contents
        self._life = max(STALE_AFTER_INTERVALS * interval, _SHORTEST_LIFE_SECONDS)
        self._clock = clock
        self._snapshot: Snapshot | None = None
        self._outage: Absent | None = _STARTING
        self._published = 0
        self._snapshot_ends = math.inf
        self._card_ends: list[float] = []
        self._listed: dict[str, tuple[float, tuple[Process, ...]]] = {}
        self._plugin = PluginState()
        self._holdings_end = self._assignments_end = math.inf
        self._edition: Responses | None = None
        self.changes_at = math.inf  # When the current edition expires.

    def publish(self, snapshot: Snapshot, made_at: float) -> None:
        self._snapshot, self._outage, self._edition = snapshot, None, None
        self._published += 1
        self._snapshot_ends = made_at + self._life
        cards = snapshot.accelerators
        self._card_ends = [self._snapshot_ends - _age(card, snapshot) for card in cards]
        for card in cards:
            if not isinstance(card.processes, Absent):
                self._listed[card.id] = (made_at + PODS_KEPT_SECONDS, card.processes)

    def withdraw(self, why: Absent) -> None:
        self._outage, self._edition = why, None

    def set_allocations(self, holdings: tuple[Holding, ...] | Absent) -> None:
        """While the kubelet is silent its pods stay known, like those of a card that is."""
        now = self._clock()
        if isinstance(holdings, Absent):
            kept = self._plugin.holdings if now < self._holdings_end else ()
            self._become(self._plugin._replace(holdings=kept, why_unlisted=holdings))
        else:
            self._holdings_end = now + PODS_KEPT_SECONDS
            self._become(self._plugin._replace(holdings=holdings, why_unlisted=None))

    def assign(self, assignments: tuple[Assignment, ...] | None) -> None:
        """Takes the devices of every plugin, or None while the kubelet is silent."""
        now = self._clock()
        if assignments is not None:
            self._assignments_end = now + PODS_KEPT_SECONDS
        if assignments is not None or now >= self._assignments_end:
            self._become(self._plugin._replace(assignments=assignments or ()))

    def set_not_ready(self, why: Absent | None) -> None:
        """Says why the device plugin cannot serve pods, or that it can."""
        self._become(self._plugin._replace(why_not_ready=why))

    def _become(self, plugin: PluginState) -> None:
        if plugin != self._plugin:
            self._plugin, self._edition = plugin, None

    def current(self) -> Responses:
        now = self._clock()
        if self._edition is None or now >= self.changes_at:
            self._listed = {card: kept for card, kept in self._listed.items() if now < kept[0]}
            ends = (self._snapshot_ends, *self._card_ends, *(e for e, _ in self._listed.values()))
            self.changes_at = min((end for end in ends if end > now), default=math.inf)
            self._edition = self._edition_at(now)
        return self._edition

    def _edition_at(self, now: float) -> Responses:
        snapshot, outage = self._snapshot, self._outage
        if outage is None and now >= self._snapshot_ends:
            outage = Absent(Reason.STALE, f"the agent has made no snapshot for {self._life:g} s")
        if snapshot and outage:
            snapshot = withdrawn(snapshot, outage)
        elif snapshot and any(now >= end for end in self._card_ends):
            old = Absent(Reason.STALE, f"the card's newest reading is over {self._life:g} s old")
            pairs = zip(snapshot.accelerators, self._card_ends, strict=True)
            cards = (withdrawn_card(card, old) if now >= end else card for card, end in pairs)
            snapshot = replace(snapshot, accelerators=tuple(cards))
        listed = {card: processes for card, (_, processes) in self._listed.items()}
        return Responses(snapshot, self._contents, listed, outage, self._published, self._plugin)


def _age(card: Accelerator, snapshot: Snapshot) -> float:
    """A fault is as new as the snapshot that states it, and a recording has judged for itself."""
    if snapshot.source != "live" or fault_of(card):
        return 0.0
    made, read = epoch_seconds(snapshot.timestamp), epoch_seconds(card.timestamp)
    return 0.0 if made is None or read is None else max(made - read, 0.0)

"""Asks every backend, waits no longer than it must, and puts the snapshot together."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from accelscope.host.files import Host
from accelscope.host.pci import PciBus
from accelscope.host.usage import HostUsageReader
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import TIMEOUTS_PER_JOB, CardReading
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.model.units import utc_text
from accelscope.sampling.backend import BackendTracker, CardState, Freshness, Seen, merged
from accelscope.sampling.settings import BASELINE_SECONDS, Settings
from accelscope.slicing.paths import StatePaths
from accelscope.vendors.catalog import VENDORS
from accelscope.workers.start_times import start_timeout

if TYPE_CHECKING:
    from accelscope.attribution.attributor import Attributor
    from accelscope.sampling.slices import SliceUsage
    from accelscope.workers.supervisor import Supervisor

STALE_AFTER_INTERVALS = 3
_SHORT_WAIT_SECONDS = 1.0  # For what is likely not to answer at all.
_LEAST_WAIT_SECONDS = 0.1
_GATHER_SECONDS = 0.004
_STARTS_PER_READING = 8  # Loading, opening, listing and attaching, and all again for a suspect.


class Sampler:
    """Not safe between threads. Close it, or its workers stay until this process ends."""

    def __init__(
        self, settings: Settings, wake_read_fd: int | None = None, book: SliceUsage | None = None
    ) -> None:
        """Any wait ends in InterruptedError once the descriptor `bell` can be read.

        `book` gives the slices, if not those in the usual places.
        """
        self._wake_read_fd = wake_read_fd
        self.host = Host(settings.host_root)
        wanted = settings.manufacturers
        vendors = [vendor for vendor in VENDORS if not wanted or vendor.name in wanted]
        self.watches = [BackendTracker(vendor, self.host, settings) for vendor in (*vendors, None)]
        self.sightings: list[tuple[Accelerator, BackendTracker, CardState]] = []
        # Opening, listing and reading each have a deadline, and a suspect is read once more.
        self._longest_wait = (TIMEOUTS_PER_JOB + 4) * settings.timeout + _SHORT_WAIT_SECONDS
        self._longest_wait += _STARTS_PER_READING * start_timeout(settings.timeout)
        self._short_wait = min(settings.timeout, _SHORT_WAIT_SECONDS)
        self._host_usage = HostUsageReader(self.host)
        self._bus: PciBus | None = None
        self._attributor: Attributor | None = None
        cdi_dir = os.environ.get("ACCELSCOPE_CDI_DIR") or None  # Only slicing has a flag for it.
        self.places = StatePaths(settings.host_root, settings.state_dir, cdi_dir)
        self._book = book

    def __enter__(self) -> Sampler:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Releases every driver. A later reading opens them again."""
        if crews := [watch.crew for watch in self.watches if watch.crew]:
            from accelscope.workers.poll import shut_down

            shut_down(crews)

    def sample(self, baseline_seconds: float | None = None) -> Snapshot:
        """Waits for every card. With `baseline_seconds`, it reads twice where a rate needs it."""
        began = self._ask(self._longest_wait, self._short_wait)
        self._listen(gather=_GATHER_SECONDS)
        if baseline_seconds is not None:
            self._read_again_for_rates(baseline_seconds, self._longest_wait)
        return self._snapshot(Freshness(began, Reason.TIMED_OUT))

    def series(self, interval: float, first_wait: float | None = None) -> Iterator[Snapshot]:
        """A snapshot at every interval, however slow a card is.

        The first waits for a card, or with `first_wait` for at most that many seconds.
        """
        wait = min(max(interval / 2, _LEAST_WAIT_SECONDS), _SHORT_WAIT_SECONDS)
        began = self._ask(first_wait or self._longest_wait, 0)
        self._listen(grace=self._short_wait)
        self._read_again_for_rates(min(interval, BASELINE_SECONDS), wait)
        due = time.monotonic()
        while True:
            since = min(began, time.monotonic() - STALE_AFTER_INTERVALS * interval)
            yield self._snapshot(Freshness(since, Reason.STALE))
            due += interval
            if due < time.monotonic():  # The reader was slow: do not make up for it in a burst.
                due = time.monotonic()
            self._listen(until=due)
            began = self._ask(wait, 0)
            self._listen(gather=min(interval / 100, _GATHER_SECONDS))

    def released(self, why: Absent) -> Snapshot:
        """Closes every driver, and lists the cards with that as their figures' reason."""
        self.close()
        if self._bus is None:  # Before the first reading, nothing is known to be present.
            self._survey()
        for watch in self.watches:
            watch.stand_down(why)
        return self._snapshot(Freshness(time.monotonic(), Reason.STALE))

    def _crews(self) -> list[Supervisor]:
        return [crew for watch in self.watches if (crew := watch.working_crew)]

    def _survey(self) -> None:
        if due := [watch for watch in self.watches if watch.is_due_for_survey()]:
            if self._bus is None:
                self._bus = PciBus(self.host)
            else:
                self._bus.rescan()
            for watch in due:
                watch.detect(self._bus)

    def _ask(self, wait: float, wait_for_retry: float) -> float:
        """Returns the time after which a reading is an answer to this."""
        self._survey()
        for watch in self.watches:
            watch.released = None
        for crew in self._crews():
            crew.advance()
        began = time.monotonic()
        for crew in self._crews():
            crew.request(wait, wait_for_retry)
        return began

    def _listen(self, until: float = 0.0, grace: float | None = None, gather: float = 0.0) -> None:
        if (crews := self._crews()) or until:
            from accelscope.workers.poll import listen

            listen(crews, until, grace, self._wake_read_fd, gather)

    def _read_again_for_rates(self, seconds: float, wait: float) -> None:
        ready_at = [
            card.result.ended + max(seconds, least)
            for crew in self._crews()
            for card in crew.cards.values()
            if card.result and (least := card.result.reading.baseline_wait) is not None
        ]
        if ready_at:
            self._listen(until=max(ready_at))
            for crew in self._crews():
                crew.request(wait, 0, only_rates=True)
            self._listen()

    def card_readings(self) -> list[tuple[Accelerator, CardReading]]:
        """Each card of the newest snapshot with its driver's answer. `fault` says why none came."""
        return [(card, sighting.reading) for card, _, sighting in self.sightings]

    def card_backends(self) -> list[tuple[Accelerator, BackendTracker]]:
        """Each card of the newest snapshot with the backend that reads it."""
        return [(card, watch) for card, watch, _ in self.sightings]

    def _snapshot(self, freshness: Freshness) -> Snapshot:
        looks = [watch.look(freshness) for watch in self.watches]
        seen = [
            (watch, sighting)
            for watch, (_, sightings) in zip(self.watches, looks, strict=True)
            for sighting in sightings
        ]
        self.sightings = self._build(merged(seen)) if seen else []
        return Snapshot(
            timestamp=utc_text(time.time()),
            node=self.host.node_name(),
            source="live",
            backends=tuple(backend for backend, _ in looks),
            accelerators=tuple(card for card, _, _ in self.sightings),
            host=self._host_usage.read(),
            ancestors=self._attributor.ancestors() if seen and self._attributor else (),
        )

    def _slice_book(self) -> SliceUsage | None:
        """A machine that has never had a slice is spared the imports."""
        if self._book is None:
            if not self.places.may_hold_slices():
                return None
            from accelscope.sampling.slices import SliceUsage

            self._book = SliceUsage(self.host, self.places)
        self._book.refresh()
        return self._book

    def _build(self, seen: list[Seen]) -> list[tuple[Accelerator, BackendTracker, CardState]]:
        from accelscope.attribution.attributor import Attributor
        from accelscope.sampling.cards import build_card
        from accelscope.sampling.claims import with_claims

        if self._attributor is None:
            self._attributor = Attributor(self.host, self._short_wait)
        lists = (sighting.reading.processes for _, sighting in seen)
        self._attributor.refresh(
            row.pid for rows in lists if not isinstance(rows, Absent) for row in rows
        )
        built = [
            (build_card(watch.vendor, sighting, self.host, self._attributor), watch, sighting)
            for watch, sighting in seen
        ]
        if book := self._slice_book():
            built = [(book.on(card, seen.reading), watch, seen) for card, watch, seen in built]
        claimed = with_claims(self.host, [card for card, _, _ in built])
        built = [(card, *old[1:]) for card, old in zip(claimed, built, strict=True)]
        manufacturers = list(dict.fromkeys(card.manufacturer for card, _, _ in built))
        return sorted(
            built, key=lambda one: (manufacturers.index(one[0].manufacturer), one[0].index)
        )

"""Requests readings from every backend, waits for them, and builds the snapshot."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from itertools import cycle
from typing import TYPE_CHECKING

from accelscope.host.files import Host
from accelscope.host.pci import PciBus
from accelscope.host.usage import HostUsageReader
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import TIMEOUTS_PER_JOB, CardReading
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.model.units import utc_text
from accelscope.sampling.backend import (
    BackendTracker,
    CardState,
    Freshness,
    TrackedCard,
    merge_backends,
)
from accelscope.sampling.settings import BASELINE_SECONDS, Settings
from accelscope.slicing.paths import StatePaths
from accelscope.vendors.catalog import VENDORS
from accelscope.workers.start_times import start_timeout

if TYPE_CHECKING:
    from accelscope.attribution.attributor import Attributor
    from accelscope.sampling.slices import SliceUsage
    from accelscope.workers.supervisor import Supervisor

STALE_AFTER_INTERVALS = 3
_SHORT_WAIT_SECONDS = 1.0  # For a card that is unlikely to answer at all.
_LEAST_WAIT_SECONDS = 0.1
_GATHER_SECONDS = 0.004
# A series looks for new cards at least this often, and in at least every fifth round.
_LISTING_SECONDS, _LISTING_ROUNDS = 5.0, 5
# Loading, opening, listing and attaching, and all four again for a card that is isolated.
_STARTS_PER_READING = 8


class Sampler:
    """Takes snapshots of this machine. Every command and the Python API read cards through it.

    It is not thread-safe. Close it, or its workers stay until this process ends.
    """

    def __init__(
        self,
        settings: Settings,
        wake_read_fd: int | None = None,
        slice_usage: SliceUsage | None = None,
    ) -> None:
        """Any wait raises InterruptedError once `wake_read_fd` is readable.

        `slice_usage` supplies the slices. By default they are read from the settings' state folder.
        """
        self._wake_read_fd = wake_read_fd
        self.host = Host(settings.host_root)
        wanted = settings.manufacturers
        vendors = [vendor for vendor in VENDORS if not wanted or vendor.name in wanted]
        self.trackers = [BackendTracker(vendor, self.host, settings) for vendor in (*vendors, None)]
        self.states: list[tuple[Accelerator, BackendTracker, CardState]] = []
        # Opening, listing and reading each have a deadline, and an isolated card is read again.
        self._longest_wait = (TIMEOUTS_PER_JOB + 4) * settings.timeout + _SHORT_WAIT_SECONDS
        self._longest_wait += _STARTS_PER_READING * start_timeout(settings.timeout)
        self._short_wait = min(settings.timeout, _SHORT_WAIT_SECONDS)
        self._host_usage = HostUsageReader(self.host)
        self._bus: PciBus | None = None
        self._attributor: Attributor | None = None
        cdi_dir = os.environ.get("ACCELSCOPE_CDI_DIR") or None  # Only slicing has a flag for it.
        self.paths = StatePaths(settings.host_root, settings.state_dir, cdi_dir)
        self._slice_usage = slice_usage

    def __enter__(self) -> Sampler:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Releases every driver. A later reading opens them again."""
        if supervisors := [tracker.supervisor for tracker in self.trackers if tracker.supervisor]:
            from accelscope.workers.poll import shut_down

            shut_down(supervisors)

    def sample(self, baseline_seconds: float | None = None) -> Snapshot:
        """Takes one snapshot, and waits until every card has answered or timed out.

        With `baseline_seconds`, a card is read again after that time if a rate needs two readings.
        """
        began = self._request_round(self._longest_wait, self._short_wait)
        self._listen(gather=_GATHER_SECONDS)
        if baseline_seconds is not None:
            self._read_again_for_rates(baseline_seconds, self._longest_wait)
        return self._snapshot(Freshness(began, Reason.TIMED_OUT))

    def series(self, interval: float, first_wait: float | None = None) -> Iterator[Snapshot]:
        """Yields a snapshot at every interval, however slow a card is.

        The first snapshot waits for one card, but for at most `first_wait` seconds if that is
        given.
        """
        wait = min(max(interval / 2, _LEAST_WAIT_SECONDS), _SHORT_WAIT_SECONDS)
        began = self._request_round(first_wait or self._longest_wait, 0)
        self._listen(grace=self._short_wait)
        self._read_again_for_rates(min(interval, BASELINE_SECONDS), wait)
        due = time.monotonic()
        for looks_for_cards in cycle([*[False] * _rounds_between_listings(interval), True]):
            since = min(began, time.monotonic() - STALE_AFTER_INTERVALS * interval)
            yield self._snapshot(Freshness(since, Reason.STALE))
            due += interval
            if due < time.monotonic():  # The consumer was slow. Do not catch up in a burst.
                due = time.monotonic()
            self._listen(until=due)
            began = self._request_round(wait, 0, looks_for_cards or self._has_a_fault())
            self._listen(gather=min(interval / 100, _GATHER_SECONDS))

    def released(self, why: Absent) -> Snapshot:
        """Closes every driver, and returns a snapshot whose figures are absent because of `why`."""
        self.close()
        if self._bus is None:  # Before the first reading, nothing is known to be present.
            self._detect()
        for tracker in self.trackers:
            tracker.release(why)
        return self._snapshot(Freshness(time.monotonic(), Reason.STALE))

    def _supervisors(self) -> list[Supervisor]:
        return [
            supervisor for tracker in self.trackers if (supervisor := tracker.active_supervisor)
        ]

    def _has_a_fault(self) -> bool:
        """Whether a card was unreadable in the last snapshot, as one that was removed is."""
        return any(state.reading.fault for _, _, state in self.states)

    def _detect(self, looks_for_cards: bool = True) -> None:
        if due := [each for each in self.trackers if each.is_due_for_detection(looks_for_cards)]:
            if self._bus is None:
                self._bus = PciBus(self.host)
            else:
                self._bus.rescan()
            for tracker in due:
                tracker.detect(self._bus)

    def _request_round(
        self, wait: float, wait_for_retry: float, looks_for_cards: bool = True
    ) -> float:
        """Starts a round of readings, and returns the time at which the round began.

        With `looks_for_cards`, the PCI bus is scanned, and every driver lists its cards again.
        """
        self._detect(looks_for_cards)
        for tracker in self.trackers:
            tracker.released = None
        for supervisor in self._supervisors():
            supervisor.advance()
        began = time.monotonic()
        for supervisor in self._supervisors():
            supervisor.request(wait, wait_for_retry, lists_cards=looks_for_cards)
        return began

    def _listen(self, until: float = 0.0, grace: float | None = None, gather: float = 0.0) -> None:
        if (supervisors := self._supervisors()) or until:
            from accelscope.workers.poll import listen

            listen(supervisors, until, grace, self._wake_read_fd, gather)

    def _read_again_for_rates(self, seconds: float, wait: float) -> None:
        ready_at = [
            card.result.ended + max(seconds, least)
            for supervisor in self._supervisors()
            for card in supervisor.cards.values()
            if card.result and (least := card.result.reading.baseline_wait) is not None
        ]
        if ready_at:
            self._listen(until=max(ready_at))
            for supervisor in self._supervisors():
                supervisor.request(wait, 0, only_rates=True)
            self._listen()

    def card_readings(self) -> list[tuple[Accelerator, CardReading]]:
        """Pairs each card of the newest snapshot with its raw reading, whose `fault` may be set."""
        return [(card, state.reading) for card, _, state in self.states]

    def card_backends(self) -> list[tuple[Accelerator, BackendTracker]]:
        """Pairs each card of the newest snapshot with the backend that reads it."""
        return [(card, tracker) for card, tracker, _ in self.states]

    def _snapshot(self, freshness: Freshness) -> Snapshot:
        reports = [tracker.current_state(freshness) for tracker in self.trackers]
        seen = [
            (tracker, state)
            for tracker, (_, states) in zip(self.trackers, reports, strict=True)
            for state in states
        ]
        self.states = self._build(merge_backends(seen)) if seen else []
        return Snapshot(
            timestamp=utc_text(time.time()),
            node=self.host.node_name(),
            source="live",
            backends=tuple(backend for backend, _ in reports),
            accelerators=tuple(card for card, _, _ in self.states),
            host=self._host_usage.read(),
            ancestors=self._attributor.ancestors() if seen and self._attributor else (),
        )

    def _current_slice_usage(self) -> SliceUsage | None:
        """Rereads the slices. Returns None, and imports nothing, if the machine never had any."""
        if self._slice_usage is None:
            if not self.paths.may_hold_slices():
                return None
            from accelscope.sampling.slices import SliceUsage

            self._slice_usage = SliceUsage(self.host, self.paths)
        self._slice_usage.refresh()
        return self._slice_usage

    def _build(
        self, seen: list[TrackedCard]
    ) -> list[tuple[Accelerator, BackendTracker, CardState]]:
        from accelscope.attribution.attributor import Attributor
        from accelscope.sampling.cards import build_card
        from accelscope.sampling.claims import with_claims

        if self._attributor is None:
            self._attributor = Attributor(self.host, self._short_wait)
        lists = (state.reading.processes for _, state in seen)
        self._attributor.refresh(
            row.pid for rows in lists if not isinstance(rows, Absent) for row in rows
        )
        built = [
            (build_card(tracker.vendor, state, self.host, self._attributor), tracker, state)
            for tracker, state in seen
        ]
        if slice_usage := self._current_slice_usage():
            built = [
                (slice_usage.on(card, seen.reading), tracker, seen) for card, tracker, seen in built
            ]
        claimed = with_claims(self.host, self.paths, [card for card, _, _ in built])
        built = [(card, *old[1:]) for card, old in zip(claimed, built, strict=True)]
        manufacturers = list(dict.fromkeys(card.manufacturer for card, _, _ in built))
        return sorted(
            built, key=lambda each: (manufacturers.index(each[0].manufacturer), each[0].index)
        )


def _rounds_between_listings(interval: float) -> int:
    """Returns how many rounds in a row read only the cards that are already known."""
    return max(min(int(_LISTING_SECONDS / interval), _LISTING_ROUNDS) - 1, 0)

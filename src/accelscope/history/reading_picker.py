"""Chooses the snapshots that the history stores in full, and the retention tier of each.

A tier is named by its period: the snapshot that begins an hour is kept longer than one that only
begins a minute.
"""

from __future__ import annotations

from collections import deque

from accelscope.history.clock import Interval
from accelscope.history.schema import FINEST, HOUR, MINUTE, QUARTER
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Snapshot

Reading = tuple[int, int, Snapshot]  # Its time, its period, and the snapshot.
_MOST_CHANGES = 2  # In 10 seconds, so that short processes cannot fill the disk.
_MOST_PENDING = 100  # While the disk does not answer.


class ReadingPicker:
    """Picks the first reading of each period, those beside a gap, and those that show a change."""

    def __init__(self) -> None:
        self._picked: deque[Reading] = deque(maxlen=_MOST_PENDING)
        self._newest: tuple[int, Snapshot] | None = None
        self._change_key: list[object] = []
        self._changes = 0
        self._changed_in = -1  # The last minute in which a change was picked.

    def add(self, snapshot: Snapshot, interval: Interval) -> None:
        time, change_key, period = interval.end, _change_key(snapshot), 0
        if self._newest is None or self._newest[0] != interval.start:
            self.pick_newest()
            period = HOUR
        else:
            begun = (p for p in (HOUR, QUARTER, MINUTE, FINEST) if time // p != interval.start // p)
            period = next(begun, 0)
        if period:
            self._changes = 0
        if change_key != self._change_key and self._changes < _MOST_CHANGES:
            self._changes += 1
            period = max(period, FINEST if self._changed_in == time // MINUTE else MINUTE)
            self._changed_in, self._change_key = time // MINUTE, change_key
        self._newest = time, snapshot
        if period:
            self._picked.append((time, period, snapshot))

    def pick_newest(self) -> None:
        """Picks the latest reading, as at the start or the end of a run."""
        if self._newest:
            self._picked.append((self._newest[0], HOUR, self._newest[1]))

    def take(self) -> list[Reading]:
        picked = list(self._picked)
        self._picked.clear()
        return picked


def _change_key(snapshot: Snapshot) -> list[object]:
    """Returns what a change is judged by: the cards, their health and their processes."""
    return [
        (
            card.id,
            card.unhealthy is True,
            None if isinstance(card.processes, Absent) else {each.pid for each in card.processes},
        )
        for card in snapshot.accelerators
    ]

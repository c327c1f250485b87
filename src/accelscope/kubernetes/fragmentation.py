"""Advertises fewer free units after a container was refused because no single card had enough.

A unit is one of the equal parts of a sliced card. The scheduler sees only a node's total of them,
so it would send the failed pod's replacement straight back.

Hiding units starts only while the plugin is refusing a container. The kubelet uses the shorter
device list at once, but tells the scheduler up to 10 s later, and in between it would itself fail
every pod that is sent. While it waits for the refusal it admits nothing, so the plugin can delay
its answer until the scheduler knows.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Collection

from accelscope.kubernetes.device_ids import unit_of

# A pod with two slices may need the hidden units, and nothing says when the large one is gone.
HIDE_SECONDS = 300.0


class HiddenUnits:
    """Decides which free units of one resource are hidden. It is thread-safe."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._room_needed: float = 0  # Hiding ends when one card has this many free units.
        self._most = 0
        self._until = 0.0

    def note_refusal(self, count: int, total: int) -> None:
        """Starts hiding, after a container of `count` units was refused on a node of `total`.

        A second refusal shows that room for one such container was not enough, as for a pod that
        has two. Hiding then lasts its full time.
        """
        with self._lock:
            now = self._clock()
            self._room_needed = count if now >= self._until else math.inf
            self._most, self._until = total, now + HIDE_SECONDS

    def hidden(self, free: Collection[str]) -> set[str]:
        """Returns the free units to hide, so that the rest are as many as the emptiest card has.

        Their number never rises between refusals.
        """
        by_card: dict[str, list[str]] = {}
        for unit in sorted(map(unit_of, free)):
            by_card.setdefault(unit.card_id, []).append(unit.id)
        emptiest, *others = sorted(by_card.values(), key=len, reverse=True) or [[]]
        with self._lock:
            if len(emptiest) >= self._room_needed or self._clock() >= self._until:
                self._most = 0
            hidden = [unit for units in others for unit in units][: self._most]
            self._most = len(hidden)
        return set(hidden)

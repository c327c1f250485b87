"""Supplies the screen's snapshots from this machine, from remote agents or from a recording."""

from __future__ import annotations

import contextlib
import copy
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from accelscope.history.idle import IdleTimer
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import NO_HISTORY, Snapshot
from accelscope.model.usage import with_idle_seconds
from accelscope.sampling.feed import Feed
from accelscope.sampling.nodes import polling
from accelscope.sampling.recording import Recording
from accelscope.sampling.remote import AgentClient
from accelscope.sampling.sampler import STALE_AFTER_INTERVALS
from accelscope.sampling.settings import Settings

SnapshotFilter = Callable[[Snapshot], Snapshot]
LOCAL = ""  # The name of a source that has no URL: this machine or a recording.
_SLACK_SECONDS = 3.0  # A feed may wait that long for blocked files in /proc.


class Update(NamedTuple):
    """A source's new snapshot, or why it has none. `step` is -1 when a replay goes back."""

    source: str
    content: Snapshot | Absent
    step: int = 1


class Live:
    """Collects snapshots from background threads until the screen takes them.

    Only each source's newest snapshot is kept, so a stalled screen builds up no backlog.
    """

    def __init__(self, names: Sequence[str], interval: float, apply_filter: SnapshotFilter) -> None:
        self.names = names
        self.interval = self.recorded_interval = interval
        self.wake: Callable[[], object] = lambda: None
        # Each node gets its own copy: a filter remembers its cards, and host names may repeat.
        self._apply_filter = {
            name: apply_filter if name == LOCAL else copy.deepcopy(apply_filter) for name in names
        }
        self._lock = threading.Lock()
        self._waiting: dict[str, Snapshot | Absent] = {}
        self._received_at: dict[str, float] = {}
        self._failure: Exception | None = None

    def take(self) -> list[Update]:
        """Returns the updates since the last call, and marks a silent source as stale.

        Raises the error that stopped the feed, if there is one.
        """
        if self._failure:
            raise self._failure
        with self._lock:
            waiting, self._waiting = self._waiting, {}
        slack = _SLACK_SECONDS if LOCAL in self.names else 0
        limit = max(STALE_AFTER_INTERVALS * self.interval + slack, 1)
        for name, received_at in list(self._received_at.items()):
            if time.monotonic() > received_at + limit:
                waiting[name] = Absent(Reason.STALE, f"nothing new for more than {limit:g} s")
        return [
            Update(
                name, content if isinstance(content, Absent) else self._apply_filter[name](content)
            )
            for name, content in waiting.items()
        ]

    @contextlib.contextmanager
    def reading_this_machine(
        self, settings: Settings, add_idle_times: SnapshotFilter = lambda snapshot: snapshot
    ) -> Iterator[None]:
        """Samples this machine in the background until the block ends."""

        def publish(snapshot: Snapshot) -> None:
            self._put(LOCAL, add_idle_times(snapshot))

        with Feed(settings, self.interval, publish, self._fail):
            yield

    def polling(self, agents: Sequence[AgentClient]) -> contextlib.AbstractContextManager[None]:
        """Polls the agents in the background until the block ends."""
        return polling(agents, self.interval, self._put)

    def _put(self, name: str, content: Snapshot | Absent) -> None:
        with self._lock:
            was_empty = not self._waiting
            self._waiting[name] = content
        if isinstance(content, Absent):
            self._received_at.pop(name, None)
        else:
            self._received_at[name] = time.monotonic()
        if was_empty:
            self.wake()

    def _fail(self, error: Exception) -> None:
        self._failure = error
        self.wake()


class RecordingPlayer:
    """Steps through a recording, forward or back."""

    names = (LOCAL,)

    def __init__(
        self, recording: Recording, interval: float | None, apply_filter: SnapshotFilter
    ) -> None:
        self.interval = interval or recording.interval
        self.recorded_interval = recording.interval
        self.is_simulated = recording.is_simulated
        self.position = -1
        self._recording = recording
        self._apply_filter = apply_filter
        self._timer = IdleTimer(recording.interval)
        self._idle_times: list[list[float | Absent]] = []  # Of each reading's processes, in order.

    @property
    def is_damaged(self) -> bool:
        return self._recording.is_damaged

    def continue_the_demo_history(self) -> None:
        """Starts the idle times from those that `--at` and `--idle` give for the demo."""
        from accelscope.history.demo_machine import DemoMachine

        first = next(iter(self._recording))
        self._timer.resume(DemoMachine(first, int(time.time() * 1000)).idle_state())

    def all_updates(self) -> Iterator[Update]:
        return (self._update(*each, 1) for each in enumerate(self._recording))

    def step(self, step: int) -> Update | None:
        """Moves by `step` readings. Returns None at either end, except that the demo loops."""
        position = self.position + step
        snapshot = self._recording.reading(position) if position >= 0 else None
        if snapshot is None and step > 0 and self.is_simulated:
            position, snapshot = 0, self._recording.reading(0)
        if snapshot is None:
            return None
        self.position = position
        return self._update(position, snapshot, step)

    def _update(self, position: int, snapshot: Snapshot, step: int) -> Update:
        """Adds the idle times. They are kept, because the timer cannot go back."""
        if position == len(self._idle_times):
            lists = (card.processes for card in self._timer.mark(snapshot).accelerators)
            self._idle_times.append(
                [p.idle_seconds for each in lists if not isinstance(each, Absent) for p in each]
            )
        times = iter(self._idle_times[position])
        timed = with_idle_seconds(snapshot, lambda *_: next(times, NO_HISTORY))
        return Update(LOCAL, self._apply_filter(timed), step)

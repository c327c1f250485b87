"""Where the screen's snapshots come from."""

from __future__ import annotations

import contextlib
import copy
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.feed import Feed
from accelscope.sampling.recording import Recording
from accelscope.sampling.remote import AgentClient
from accelscope.sampling.sampler import STALE_AFTER_INTERVALS
from accelscope.sampling.settings import Settings

Narrow = Callable[[Snapshot], Snapshot]
HERE = ""  # The name of the source that is no URL.
_SLACK_SECONDS = 3.0  # A feed may wait that long for blocked files in /proc.
_REST_PER_WASTED_SECOND = 20  # So that a node with costly, bad answers does not slow the screen.


class Update(NamedTuple):
    source: str
    content: Snapshot | Absent
    step: int = 1


class Live:
    """Keeps only each source's newest snapshot, so a screen that is held up stores nothing."""

    def __init__(self, names: Sequence[str], interval: float, narrow: Narrow) -> None:
        self.names = names
        self.interval = self.recorded_interval = interval
        self.wake: Callable[[], object] = lambda: None
        # A filter follows the cards that it named, and two nodes may have one host name.
        self._narrow = {name: narrow if name == HERE else copy.deepcopy(narrow) for name in names}
        self._lock = threading.Lock()
        self._waiting: dict[str, Snapshot | Absent] = {}
        self._heard: dict[str, float] = {}
        self._failure: Exception | None = None

    def take(self) -> list[Update]:
        """Raises whatever stopped the feed."""
        if self._failure:
            raise self._failure
        with self._lock:
            waiting, self._waiting = self._waiting, {}
        slack = _SLACK_SECONDS if HERE in self.names else 0
        limit = max(STALE_AFTER_INTERVALS * self.interval + slack, 1)
        for name, heard in list(self._heard.items()):
            if time.monotonic() > heard + limit:
                waiting[name] = Absent(Reason.STALE, f"nothing new for more than {limit:g} s")
        return [
            Update(name, content if isinstance(content, Absent) else self._narrow[name](content))
            for name, content in waiting.items()
        ]

    @contextlib.contextmanager
    def reading_this_machine(self, settings: Settings) -> Iterator[None]:
        with Feed(settings, self.interval, lambda found: self._put(HERE, found), self._fail):
            yield

    @contextlib.contextmanager
    def asking(self, agents: Sequence[AgentClient]) -> Iterator[None]:
        """A thread each, so that a node which does not answer holds up no other."""
        stop = threading.Event()

        def poll(agent: AgentClient) -> None:
            while True:
                due, cpu_before = time.monotonic() + self.interval, time.thread_time()
                self._put(agent.name, answer := agent.snapshot())
                wasted = time.thread_time() - cpu_before if isinstance(answer, Absent) else 0
                if stop.wait(max(due - time.monotonic(), wasted * _REST_PER_WASTED_SECOND)):
                    return

        for agent in agents:
            threading.Thread(target=poll, args=(agent,), daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _put(self, name: str, content: Snapshot | Absent) -> None:
        with self._lock:
            was_empty = not self._waiting
            self._waiting[name] = content
        if isinstance(content, Absent):
            self._heard.pop(name, None)
        else:
            self._heard[name] = time.monotonic()
        if was_empty:
            self.wake()

    def _fail(self, error: Exception) -> None:
        self._failure = error
        self.wake()


class Replay:
    names = (HERE,)

    def __init__(self, recording: Recording, interval: float | None, narrow: Narrow) -> None:
        self.interval = interval or recording.interval
        self.recorded_interval = recording.interval
        self.is_simulated = recording.is_simulated
        self.position = -1
        self._recording = recording
        self._narrow = narrow

    @property
    def is_damaged(self) -> bool:
        return self._recording.is_damaged

    def lap(self) -> Iterator[Update]:
        return (Update(HERE, self._narrow(snapshot)) for snapshot in self._recording)

    def step(self, step: int) -> Update | None:
        """None at either end. The demo starts over."""
        position = self.position + step
        snapshot = self._recording.reading(position) if position >= 0 else None
        if snapshot is None and step > 0 and self.is_simulated:
            position, snapshot = 0, self._recording.reading(0)
        if snapshot is None:
            return None
        self.position = position
        return Update(HERE, self._narrow(snapshot), step)

"""The running agent: a feed that is kept alive, the server, and the signals."""

from __future__ import annotations

import asyncio
import contextlib
import math
import signal
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Protocol

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.state_log import StateLogger
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Snapshot

_RESTART_SECONDS = 2.0


class Source(Protocol):
    """What `Feed` and `Replay` have in common."""

    def __enter__(self) -> Source: ...

    def __exit__(self, *_: object) -> None: ...

    def release_drivers(self, seconds: float) -> None: ...


OpenSource = Callable[[Callable[[Snapshot], None], Callable[[Exception], None]], Source]


class Service:
    """The board is touched by the event loop alone. The source's thread only posts to it."""

    def __init__(
        self,
        board: SnapshotCache,
        open_source: OpenSource,
        release_seconds: float,
        log: Callable[[str], None],
        fatal: tuple[type[Exception], ...] = (),
    ) -> None:
        """A source that fails is started anew, unless its error is one of `fatal`."""
        self._board = board
        self._open_source = open_source
        self._release_seconds = release_seconds
        self._log = log
        self._fatal = fatal
        self._journal = StateLogger(log)
        self._source: Source | None = None
        self._released_until = 0.0
        self._alarm: asyncio.TimerHandle | None = None

    async def run(self, greeting: list[str], *jobs: Coroutine[Any, Any, None]) -> None:
        """Runs the jobs beside the feed, until SIGTERM, Ctrl-C or the failure of one."""
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        loop.add_signal_handler(signal.SIGINT, stop.set)
        loop.add_signal_handler(signal.SIGHUP, self._release)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # The command held it till now.
        for line in greeting:  # Only now is it safe to answer one with a signal.
            self._log(line)
        tasks = [asyncio.create_task(job) for job in (stop.wait(), self._keep_fed(), *jobs)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for task in done:
            task.result()
        self._log("stopped")

    async def _keep_fed(self) -> None:
        while True:
            try:
                error = await self._feed_until_it_fails()
            except (OSError, RuntimeError) as lack:  # No descriptor or thread to be had.
                error = lack
            if isinstance(error, self._fatal):
                raise error
            self._board.withdraw(Absent(Reason.CRASHED, f"the agent's reader failed: {error!r}"))
            self._review()
            await asyncio.sleep(_RESTART_SECONDS)

    async def _feed_until_it_fails(self) -> Exception:
        loop = asyncio.get_running_loop()
        failures: asyncio.Queue[Exception] = asyncio.Queue()
        post = partial(call_from_thread, loop)

        source = self._open_source(
            lambda snapshot: post(self._publish, snapshot, time.monotonic()),
            lambda error: post(failures.put_nowait, error),
        )
        if (rest := self._released_until - time.monotonic()) > 0:
            source.release_drivers(rest)
        try:
            with source as self._source:
                return await failures.get()
        finally:
            self._source = None

    def _publish(self, snapshot: Snapshot, made_at: float) -> None:
        self._board.publish(snapshot, made_at)
        self._review()

    def _review(self) -> None:
        self._journal.review(self._board.current())
        if self._alarm:
            self._alarm.cancel()
        if (when := self._board.changes_at) < math.inf:
            wait = when - time.monotonic()
            self._alarm = asyncio.get_running_loop().call_later(wait, self._review)

    def _release(self) -> None:
        self._released_until = time.monotonic() + self._release_seconds
        self._log(f"SIGHUP: releasing the drivers for {self._release_seconds:g} s")
        if self._source:
            self._source.release_drivers(self._release_seconds)


def call_from_thread(
    loop: asyncio.AbstractEventLoop, action: Callable[..., None], *arguments: object
) -> None:
    """Schedules a call on the event loop, unless the loop has closed: a thread may outlive it."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(action, *arguments)

"""Runs the agent's event loop: publishes snapshots, restarts their source, handles signals."""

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
    """Produces snapshots in a thread: a `Feed` of live readings, or a recording's `Replay`."""

    def __enter__(self) -> Source: ...

    def __exit__(self, *_: object) -> None: ...

    def release_drivers(self, seconds: float) -> None: ...


OpenSource = Callable[[Callable[[Snapshot], None], Callable[[Exception], None]], Source]


class Service:
    """Keeps the snapshot cache filled, and runs other jobs, such as the HTTP server, beside it.

    Only the event loop touches the cache. The source's thread schedules calls on the loop.
    """

    def __init__(
        self,
        cache: SnapshotCache,
        open_source: OpenSource,
        release_seconds: float,
        log: Callable[[str], None],
        fatal: tuple[type[Exception], ...] = (),
    ) -> None:
        """A source that fails is restarted, unless its error is one of the `fatal` types."""
        self._cache = cache
        self._open_source = open_source
        self._release_seconds = release_seconds
        self._log = log
        self._fatal = fatal
        self._state_logger = StateLogger(log)
        self._source: Source | None = None
        self._released_until = 0.0
        self._expiry_timer: asyncio.TimerHandle | None = None

    async def run(self, greeting: list[str], *jobs: Coroutine[Any, Any, None]) -> None:
        """Logs the greeting, and runs the source and the jobs until a stop signal or a job ends."""
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        loop.add_signal_handler(signal.SIGINT, stop.set)
        loop.add_signal_handler(signal.SIGHUP, self._release)
        # The command blocked it so far.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        for line in greeting:  # Whoever waits for these lines may send a signal next.
            self._log(line)
        tasks = [
            asyncio.create_task(job) for job in (stop.wait(), self._run_source_forever(), *jobs)
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for task in done:
            task.result()
        self._log("stopped")

    async def _run_source_forever(self) -> None:
        while True:
            try:
                error = await self._run_source_until_it_fails()
            except (OSError, RuntimeError) as start_error:  # No descriptor or thread is left.
                error = start_error
            if isinstance(error, self._fatal):
                raise error
            self._cache.withdraw(Absent(Reason.CRASHED, f"the agent's reader failed: {error!r}"))
            self._log_states()
            await asyncio.sleep(_RESTART_SECONDS)

    async def _run_source_until_it_fails(self) -> Exception:
        loop = asyncio.get_running_loop()
        failures: asyncio.Queue[Exception] = asyncio.Queue()
        post = partial(call_from_thread, loop)

        source = self._open_source(
            lambda snapshot: post(self._publish, snapshot, time.monotonic()),
            lambda error: post(failures.put_nowait, error),
        )
        if (seconds_left := self._released_until - time.monotonic()) > 0:
            source.release_drivers(seconds_left)
        try:
            with source as self._source:
                return await failures.get()
        finally:
            self._source = None

    def _publish(self, snapshot: Snapshot, made_at: float) -> None:
        self._cache.publish(snapshot, made_at)
        self._log_states()

    def _log_states(self) -> None:
        """Logs the changes of state, and schedules another check for when something expires."""
        self._state_logger.review(self._cache.current())
        if self._expiry_timer:
            self._expiry_timer.cancel()
        if (when := self._cache.changes_at) < math.inf:
            wait = when - time.monotonic()
            self._expiry_timer = asyncio.get_running_loop().call_later(wait, self._log_states)

    def _release(self) -> None:
        """Handles SIGHUP: closes the drivers for a while, so that they can be reloaded."""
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

"""Snapshots from a thread of their own, for a program that has other things to do.

A recording in the place of the feed.
"""

from __future__ import annotations

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.recording import Recording
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import Settings


class Replay:
    """Publishes a reading at every interval, and starts again after the last."""

    def __init__(
        self,
        recording: Recording,
        interval: float,
        publish: Callable[[Snapshot], None],
        fail: Callable[[Exception], None],
        warn: Callable[[str], None],
    ) -> None:
        self._recording = recording
        self._interval = interval
        self._publish = publish
        self._fail = fail
        self._warn = warn
        self._has_warned = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="accelscope-replay", daemon=True)

    def __enter__(self) -> Replay:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(_LEAVE_SECONDS)

    def release_drivers(self, seconds: float) -> None:
        """It holds none."""

    def _run(self) -> None:
        try:
            while not self._stop.is_set():
                for snapshot in self._recording:
                    self._warn_of_damage()
                    self._publish(snapshot)
                    if self._stop.wait(self._interval):
                        return
                if self._recording.reading(0) is None:  # The file was emptied under us.
                    raise EOFError("the recording holds no reading any more")
        except Exception as error:
            self._fail(error)

    def _warn_of_damage(self) -> None:
        if self._recording.is_damaged and not self._has_warned:
            self._has_warned = True
            self._warn("a part of the recording is cut off or damaged, and is left out")


_LEAVE_SECONDS = 2.0


class Feed:
    """Calls `publish` at every interval, or `fail` once if it cannot go on. Use it in a `with`."""

    def __init__(
        self,
        settings: Settings,
        interval: float,
        publish: Callable[[Snapshot], None],
        fail: Callable[[Exception], None],
    ) -> None:
        self._settings = settings._replace(long_running=True, fork=False, log=None)
        self._interval = interval
        self._publish = publish
        self._fail = fail
        self._is_stopping = False
        self._released_until = 0.0
        self._wake_read_fd, self._wake_write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._thread = threading.Thread(target=self._run, name="accelscope-feed", daemon=True)

    def __enter__(self) -> Feed:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Returns at once, whatever a driver is doing."""
        self._is_stopping = True
        self._ring()
        self._thread.join(_LEAVE_SECONDS)
        if not self._thread.is_alive():
            os.close(self._wake_read_fd)
            os.close(self._wake_write_fd)

    def release_drivers(self, seconds: float) -> None:
        """An open driver blocks a card's reset. Safe to call from a signal handler."""
        if not self._is_stopping:
            self._released_until = time.monotonic() + seconds
            self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake_write_fd, b".")

    def _run(self) -> None:
        try:
            with Sampler(self._settings, self._wake_read_fd) as sampler:
                while not self._is_stopping:
                    with contextlib.suppress(InterruptedError):
                        self._publish_until_the_bell(sampler)
                    with contextlib.suppress(BlockingIOError):
                        os.read(self._wake_read_fd, 4096)
        except Exception as error:
            self._fail(error)

    def _publish_until_the_bell(self, sampler: Sampler) -> None:
        why = Absent(Reason.NOT_REQUESTED, "the drivers are released, so that a card can be reset")
        while (rest := self._released_until - time.monotonic()) > 0:
            self._publish(sampler.released(why))
            if select.select([self._wake_read_fd], [], [], min(rest, self._interval))[0]:
                return
        # A screen or a scraper should hear that a driver is slow to start, and not wait for it.
        for snapshot in sampler.series(self._interval, first_wait=2 * self._settings.timeout):
            self._publish(snapshot)
            if self._is_stopping or self._released_until > time.monotonic():
                return

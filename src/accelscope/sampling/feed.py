"""Publishes snapshots from a background thread, either live (`Feed`) or recorded (`Replay`)."""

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

_JOIN_SECONDS = 2.0


class Feed:
    """Samples this machine in a background thread. Use it as a context manager.

    It calls `publish` at every interval, or `fail` once if it cannot go on.
    """

    def __init__(
        self,
        settings: Settings,
        interval: float,
        publish: Callable[[Snapshot], None],
        fail: Callable[[Exception], None],
    ) -> None:
        self._settings = settings._replace(
            long_running=True, fork=False, log=None, keeps_call_logs=False
        )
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
        """Stops the thread, without waiting for a driver that hangs."""
        self._is_stopping = True
        self._wake()
        self._thread.join(_JOIN_SECONDS)
        if not self._thread.is_alive():
            os.close(self._wake_read_fd)
            os.close(self._wake_write_fd)

    def release_drivers(self, seconds: float) -> None:
        """Closes the drivers for `seconds`, because an open driver blocks a card's reset.

        It is safe to call from a signal handler.
        """
        if not self._is_stopping:
            self._released_until = time.monotonic() + seconds
            self._wake()

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake_write_fd, b".")

    def _run(self) -> None:
        try:
            with Sampler(self._settings, self._wake_read_fd) as sampler:
                while not self._is_stopping:
                    with contextlib.suppress(InterruptedError):
                        self._publish_until_woken(sampler)
                    with contextlib.suppress(BlockingIOError):
                        os.read(self._wake_read_fd, 4096)
        except Exception as error:
            self._fail(error)

    def _publish_until_woken(self, sampler: Sampler) -> None:
        why = Absent(Reason.NOT_REQUESTED, "the drivers are released, so that a card can be reset")
        while (rest := self._released_until - time.monotonic()) > 0:
            self._publish(sampler.released(why))
            if select.select([self._wake_read_fd], [], [], min(rest, self._interval))[0]:
                return
        # If a driver is slow to start, report that instead of making the consumer wait.
        for snapshot in sampler.series(self._interval, first_wait=2 * self._settings.timeout):
            self._publish(snapshot)
            if self._is_stopping or self._released_until > time.monotonic():
                return


class Replay:
    """Stands in for `Feed`: publishes a recording's snapshots at every interval, in a loop."""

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
        self._thread.join(_JOIN_SECONDS)

    def release_drivers(self, seconds: float) -> None:
        """Does nothing, because a replay opens no driver."""

    def _run(self) -> None:
        try:
            while not self._stop.is_set():
                for snapshot in self._recording:
                    self._warn_of_damage()
                    self._publish(snapshot)
                    if self._stop.wait(self._interval):
                        return
                if self._recording.reading(0) is None:  # The file was emptied during the replay.
                    raise EOFError("the recording holds no reading any more")
        except Exception as error:
            self._fail(error)

    def _warn_of_damage(self) -> None:
        if self._recording.is_damaged and not self._has_warned:
            self._has_warned = True
            self._warn("a part of the recording is cut off or damaged, and is left out")

"""Runs blocking reads in threads with a timeout, so that one stuck read does not delay the rest.

Reading the command line of a process that is stuck in a driver blocks. So does reading from a dead
directory server or disk.
"""

from __future__ import annotations

import _thread  # `threading` is slow to import, and waits for each thread to start.
import contextlib
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from accelscope.model.absent import Absent, Reason

Q = TypeVar("Q", bound=Hashable)
A = TypeVar("A")

MAX_STUCK = 32
_STALL_SECONDS = 0.02


class TimedReader(Generic[Q, A]):
    """Calls `read` for many keys. A call that hangs keeps its thread, and another takes over."""

    def __init__(self, what: str, read: Callable[[Q], A], timeout: float) -> None:
        self._read = read
        self._timeout = timeout
        self.timed_out = Absent(Reason.TIMED_OUT, f"reading {what} took more than {timeout:g} s")
        self._running: set[Q] = set()  # Keys being read. A stuck key is not tried again.

    def is_stuck_on(self, key: Q) -> bool:
        return key in self._running

    def read_all(self, keys: Iterable[Q]) -> dict[Q, A | Absent]:
        """Returns each key's result, or `timed_out` for a key whose read did not finish."""
        requested = list(dict.fromkeys(keys))
        if len(self._running) >= MAX_STUCK:
            return dict.fromkeys(requested, self.timed_out)
        queue = deque(key for key in requested if key not in self._running)
        wanted, results = len(queue), dict[Q, A | Absent]()
        finished = _thread.allocate_lock()
        finished.acquire()

        def work() -> None:
            while True:
                try:
                    key = queue.popleft()
                except IndexError:
                    return
                results[key] = self._read_one(key)
                if len(results) == wanted:
                    with contextlib.suppress(RuntimeError):  # Two threads may finish together.
                        finished.release()

        done, progress_at = 0, time.monotonic()
        while len(results) < wanted:
            if len(results) > done:
                progress_at = time.monotonic()
            # No thread has started yet, or all are stuck.
            elif queue and len(self._running) < MAX_STUCK:
                _thread.start_new_thread(work, ())
                progress_at = time.monotonic()
            elif time.monotonic() > progress_at + self._timeout:
                break
            done = len(results)
            finished.acquire(timeout=_STALL_SECONDS)
        queue.clear()
        return {key: results.get(key, self.timed_out) for key in requested}

    def _read_one(self, key: Q) -> A | Absent:
        self._running.add(key)
        try:
            return self._read(key)
        except Exception as error:  # One malformed file must not fail the other keys' reads.
            return Absent(Reason.INVALID_DATA, f"the reader failed with {error!r}")
        finally:
            self._running.discard(key)

"""Accounts for each of the agent's snapshots, and holds the result until the writer takes it.

The thread that takes the readings only does arithmetic here, so no disk can delay a reading.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from accelscope.history.accounting import Accountant, WorkloadKey
from accelscope.history.answers import History, Totals
from accelscope.history.idle import IdleTimer
from accelscope.history.reading_picker import Reading, ReadingPicker
from accelscope.history.schema import FINEST
from accelscope.history.tally import Sums
from accelscope.model.snapshot import Snapshot
from accelscope.model.tuples import NamedTuple

if TYPE_CHECKING:
    from accelscope.history.writer import HistoryWriter

_MOST_PENDING_PERIODS = 360  # While the disk does not answer.


class Storage(NamedTuple):
    """Where a history is written, for how many seconds it is kept, and whether with commands."""

    path: str
    keep: float
    show_commands: bool = False


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # It runs on while the machine is suspended.


class HistoryRecorder:
    """Is given each of the agent's snapshots. Use it as a context manager.

    Without `storage` it writes nothing, and still accounts for the workloads.
    """

    def __init__(
        self,
        interval: float,
        storage: Storage | None,
        log: Callable[[str], None],
        uptime: Callable[[], float | None] = _uptime,
    ) -> None:
        self._interval, self._log, self._uptime = interval, log, uptime
        self._lock = threading.Lock()  # Guards the next four, and is never held during I/O.
        self._accountant = Accountant(interval, FINEST)
        self._timer = IdleTimer(interval)
        self._picker = ReadingPicker()
        self._held_back: list[str] | None = []
        self._writer: HistoryWriter | None = None
        if storage:
            try:
                from accelscope.history import writer
            except ImportError as error:  # Python can be built without SQLite.
                self.tell(f"no history is kept, because this Python lacks SQLite: {error}")
            else:
                self._writer = writer.HistoryWriter(self, storage, interval)
        self.history: History | None = self._writer.history if self._writer else None
        self.marks_idle = self._writer is not None  # Whether snapshots get `idle_seconds`.

    def __enter__(self) -> HistoryRecorder:
        if self._writer:
            self._writer.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self.pick_newest()
            self._writer.stop()

    @property
    def stopped(self) -> str | None:
        """Why nothing is being written, if that is so. It does not block."""
        return self._writer.stopped if self._writer else None

    def add(self, snapshot: Snapshot) -> Snapshot:
        """Accounts for the next snapshot, and returns it with its processes' idle times."""
        uptime = self._uptime()
        with self._lock:
            held_back, self._held_back = self._held_back, None
            if self.marks_idle:
                snapshot = self._timer.mark(snapshot, uptime)
            pending = self._accountant.pending_periods
            if not self._writer or pending > _MOST_PENDING_PERIODS + self._interval:
                self._accountant.take()  # The store counts such time as unobserved.
            interval = self._accountant.add(snapshot, uptime)
            if interval and self._writer:
                self._picker.add(snapshot, interval)
        for message in held_back or ():
            self._log(message)
        return snapshot

    def tell(self, message: str) -> None:
        """Logs a message, but not before the first snapshot: the agent's address comes first."""
        with self._lock:
            if self._held_back is not None:
                self._held_back.append(message)
                return
        self._log(message)

    def resume_idle(self, state: dict[str, Any]) -> None:
        """Continues the idle times of an earlier `IdleTimer`, if no snapshot has come yet."""
        with self._lock:
            self._timer.resume(state)

    def take_increments(self) -> dict[WorkloadKey, Totals]:
        """Returns what each workload was charged since the last call. It does not block."""
        with self._lock:
            return self._accountant.take_increments()

    def take_unwritten(self) -> tuple[Sums, list[Reading], dict[str, Any]]:
        """Returns the sums and readings since the last call, and the state of the idle times."""
        with self._lock:
            return self._accountant.take(), self._picker.take(), self._timer.state()

    def pick_newest(self) -> None:
        """Has the latest reading stored, because a run of the history starts or ends with it."""
        with self._lock:
            self._picker.pick_newest()

    def flush(self, timeout: float | None) -> None:
        """Has the readings so far written, and waits for that."""
        if self._writer:
            self._writer.flush(timeout)

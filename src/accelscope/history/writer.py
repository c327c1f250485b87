"""Writes the agent's history in a thread of its own, and survives every failure of the file."""

from __future__ import annotations

import contextlib
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from accelscope.history import schema
from accelscope.history.answers import Coverage, HistoryError
from accelscope.history.file import HistoryFile
from accelscope.history.queries import Queries
from accelscope.history.reader import FileHistory
from accelscope.model.absent import Absent, Reason
from accelscope.sampling.redaction import without_commands

if TYPE_CHECKING:
    from accelscope.history.recorder import HistoryRecorder, Storage

# An agent that has just started writes sooner, for whoever tries it out.
_FIRST_WRITE_SECONDS, _WRITE_SECONDS = 2.0, 20.0
_WAIT_SECONDS = 2.0  # For the thread: at the start, at the end, and before a question.
_FRESH_SECONDS = 1.0  # However many questions come, they cause only one write in this time.
_NO_COMMAND = Absent(Reason.NOT_REQUESTED, "the agent ran without --show-commands")


class HistoryWriter:
    """Takes what a recorder has gathered, and writes it. Only its thread touches the file."""

    def __init__(self, recorder: HistoryRecorder, storage: Storage, interval: float) -> None:
        self.history = _LiveHistory(storage.path, self)
        self.stopped: str | None = None  # Why nothing is being written.
        self.is_suspect = True  # Whether the file is due for a check.
        self._recorder, self._storage = recorder, storage
        self._file = HistoryFile(storage.path, interval)
        self._wake, self._is_opened = threading.Event(), threading.Event()
        self._progress = threading.Condition()
        self._asked = self._done = 0  # Requests for a write, and how many of them have been served.
        self._written_at = -math.inf
        self._rolled_up_in: int | None = None  # A quarter of an hour.
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run, name="accelscope-history", daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._is_opened.wait(_WAIT_SECONDS)  # For the idle times from before a restart.

    def stop(self) -> None:
        """Writes what is left, without waiting long for a disk that does not answer."""
        self._is_stopping = True
        self._wake.set()
        self._thread.join(2 * _WAIT_SECONDS)

    def flush(self, timeout: float | None) -> None:
        with self._progress:
            self._asked = asked = self._asked + 1
            self._wake.set()
            self._progress.wait_for(lambda: self._done >= asked, timeout)

    def before_question(self) -> None:
        if self._thread.is_alive() and time.monotonic() - self._written_at > _FRESH_SECONDS:
            self.flush(_WAIT_SECONDS)

    def _run(self) -> None:
        with contextlib.closing(self._file):
            self._attempt(self._resume)
            self._is_opened.set()
            is_last, began = False, time.monotonic()
            while not is_last:
                age = time.monotonic() - began
                self._wake.wait(min(_FIRST_WRITE_SECONDS + age / 10, _WRITE_SECONDS))
                self._wake.clear()
                is_last, asked = self._is_stopping, self._asked
                self._attempt(self._write)
                with self._progress:
                    self._done = asked
                    self._progress.notify_all()

    def _attempt(self, action: Callable[[], None]) -> None:
        """Does something with the file. A failure stops the history until a write succeeds."""
        try:
            try:
                action()
            except sqlite3.DatabaseError as error:
                if not schema.is_damage(error):
                    raise
                self._begin_again(error)
        except Exception as error:  # Whatever it is, it must not end the thread or the agent.
            self._file.close()
            self._recorder.take_unwritten()
            self._recorder.pick_newest()
            cause = error.strerror if isinstance(error, OSError) else str(error)
            self._stop_for(f"cannot write {self._file.path}: {cause}")

    def _begin_again(self, error: sqlite3.DatabaseError) -> None:
        name = self._file.set_aside()
        self._stop_for(f"its file is damaged ({error}); that is now {name}, and a new one begins")
        self.is_suspect = False
        self._recorder.pick_newest()
        self._file.store()

    def _stop_for(self, why: str) -> None:
        if why != self.stopped:
            self._recorder.tell(f"the history has stopped, and monitoring goes on: {why}")
        self.stopped = why

    def _resume(self) -> None:
        state = self._file.store().facts.get("idle", {})
        with contextlib.suppress(KeyError, TypeError, ValueError):  # There is no valid state.
            self._recorder.resume_idle(state)
        self._is_opened.set()
        self._check()

    def _check(self) -> None:
        if self.is_suspect and not self._is_stopping:
            self.is_suspect = False
            self._file.check()

    def _write(self) -> None:
        store = self._file.store()
        self._check()
        sums, readings, idle = self._recorder.take_unwritten()
        if not (sums.runs or readings):
            return
        if not self._storage.show_commands:
            readings = [
                (at, per, without_commands(each, _NO_COMMAND)) for at, per, each in readings
            ]
        store.write(sums, readings, idle=idle)
        self._written_at = time.monotonic()
        if sums.runs and (quarter := sums.runs[-1].last // schema.QUARTER) != self._rolled_up_in:
            self._rolled_up_in = quarter
            store.roll_up(self._storage.keep)
        if self.stopped:
            self.stopped = None
            self._recorder.tell(f"the history goes on in {self._file.path}")


class _LiveHistory(FileHistory):
    """The file of a running writer. Its answers include the latest readings."""

    def __init__(self, path: str, writer: HistoryWriter) -> None:
        super().__init__(path)
        self._writer = writer

    def coverage(self) -> Coverage:
        try:
            return replace(super().coverage(), stopped=self._writer.stopped)
        except HistoryError:
            if not self._writer.stopped:
                raise
            return Coverage(None, None, None, (), False, self._writer.stopped)

    @contextlib.contextmanager
    def _queries(self) -> Iterator[Queries]:
        self._writer.before_question()
        with super()._queries() as view:
            try:
                yield view
            except sqlite3.DatabaseError as error:
                self._writer.is_suspect |= schema.is_damage(error)
                raise

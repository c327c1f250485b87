"""Answers the questions of `History` from a recording, with the agent's own arithmetic."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from accelscope.history.accounting import Accountant
from accelscope.history.answers import HistoryError, UsageReport
from accelscope.history.clock import time_of
from accelscope.history.idle import IdleTimer
from accelscope.history.queries import Queries, checked_time
from accelscope.history.reader import SqlHistory
from accelscope.history.schema import DAY, FINEST, NEVER, PERIODS
from accelscope.history.store import Store
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.recording import Recording, RecordingError

_WRITE_EVERY = 100  # Periods.
_CHECKPOINT_EVERY = 50  # Readings.


class RecordedHistory(SqlHistory):
    """A recording as a history. Nothing else may read the recording while this does.

    The recording is summed at the first question. Every reading is kept, and a period's edges are
    exact: the recording is summed again for edges that fall inside a stored period.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._interval = interval_of(recording)
        # Periods that are shorter than the interval would add rows, and no detail.
        self._period = max(
            p for p in PERIODS if p < DAY and p <= max(self._interval * 1000, FINEST)
        )
        self._lock = threading.RLock()
        self._database: sqlite3.Connection | None = None
        self._cuts: frozenset[int] = frozenset()
        self._times: list[int] = []
        self._numbers: dict[int, int] = {}  # By time.
        self._idle: dict[int, dict[str, object]] = {}  # The timer's state after some readings.

    def __del__(self) -> None:
        if self._database:
            self._database.close()

    def usage(self, since: float | None, until: float | None, by: str) -> UsageReport:
        cuts = {checked_time(edge) for edge in (since, until) if edge is not None}
        with self._lock:
            inside = (cut for cut in cuts - self._cuts if cut % self._period)
            if not self._database or any(self._times[0] < cut < self._times[-1] for cut in inside):
                self._sum(cuts)
            return super().usage(since, until, by)

    @contextlib.contextmanager
    def _queries(self) -> Iterator[Queries]:
        with self._lock:
            yield Queries(self._database or self._sum(()), self._cuts)

    def _sum(self, cuts: Iterable[int]) -> sqlite3.Connection:
        if self._database:
            self._database.close()
        self._database, self._cuts = None, frozenset(cuts)
        # With no name, SQLite moves the database to a temporary file once it grows.
        database = sqlite3.connect("", check_same_thread=False)
        try:
            self._fill(database)
        except (RecordingError, OSError, sqlite3.Error, HistoryError) as error:
            database.close()
            raise HistoryError(str(error)) from None
        self._database = database
        return database

    def _fill(self, database: sqlite3.Connection) -> None:
        store = Store(database, "the recording", self._interval)
        store.set_facts(complete_from={str(p): NEVER for p in PERIODS if p < self._period})
        accountant = Accountant(self._interval, self._period, self._cuts)
        self._numbers, cards = {}, set[str]()
        for number, snapshot in enumerate(self._recording):
            if covered := accountant.add(snapshot):
                self._numbers[covered.end] = number
            if number == 0 or not cards.issuperset(card.id for card in snapshot.accelerators):
                cards.update(card.id for card in snapshot.accelerators)
                store.describe(snapshot)
            if accountant.pending_periods >= _WRITE_EVERY:
                store.write(accountant.take())
                accountant.take_increments()
        store.write(accountant.take(), simulated=self._recording.is_simulated)
        self._times = sorted(self._numbers)
        if not self._times:
            raise HistoryError("no reading of the recording has a valid timestamp")

    def _time_before(self, view: Queries, time: int) -> int | None:
        position = bisect_left(self._times, time)
        return self._times[position - 1] if position else None

    def _time_after(self, view: Queries, time: int) -> int | None:
        position = bisect_right(self._times, time)
        return self._times[position] if position < len(self._times) else None

    def _reading(self, view: Queries, time: int) -> Snapshot:
        """Returns a reading with its idle times, which take the readings before it."""
        wanted = self._numbers[time]
        start = max((number for number in self._idle if number < wanted), default=0)
        timer = IdleTimer(self._interval)
        if start:
            timer.resume(self._idle[start])
        for number in range(start, wanted + 1):
            if (snapshot := self._recording.reading(number)) is None:
                raise HistoryError("the recording has changed since it was opened")
            marked = timer.mark(snapshot)
            if number % _CHECKPOINT_EVERY == 0:
                self._idle[number] = timer.state()
        return marked


def interval_of(recording: Recording) -> float:
    """Returns the time between a recording's readings, which a file with no header does not say."""
    if recording.has_header:
        return recording.interval
    times = [time for each in islice(recording, 10) if (time := time_of(each)) is not None]
    steps = sorted(later - earlier for earlier, later in pairwise(times) if later > earlier)
    return steps[(len(steps) - 1) // 2] / 1000 if steps else recording.interval

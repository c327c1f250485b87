"""Keeps the parent's state for each job of a worker: listing the cards, or reading one card."""

from __future__ import annotations

import math
import time

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import (
    PENDING,
    TIMEOUTS_PER_JOB,
    CallLog,
    CardReading,
    Figures,
    unread,
)
from accelscope.workers.messages import Result
from accelscope.workers.process import Worker

_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 30.0
_RESET_BACKOFF_SECONDS = 120.0
_CORE_FIGURES = ("memory_used_bytes", "cores_utilization_percent", "temperature_celsius")
_DRIVER_FAULTS = (Reason.DEVICE_LOST, Reason.DRIVER_ERROR, Reason.VERSION_MISMATCH)


class Job:
    """A task that a worker repeats in every round, with its deadline and its retry state.

    The base class is used for listing the cards, and `CardJob` for reading a card.
    """

    def __init__(self) -> None:
        self.answers: CallLog = {}
        self.due = False  # Requested, and not yet assigned to a worker.
        self.runs_on: Worker | None = None
        self.thread: int | None = None
        self.deadline = math.inf
        self.awaited_until = 0.0
        self.fault: Absent | None = None
        self.retry_at = 0.0
        self.progress_at = 0.0  # When the job was assigned, or began its latest call.
        self.start_allowance: float | None = None  # Set while it waits for the driver to start.
        self.missed_starts = 0
        self._last_deadline = math.inf
        self._killed_worker: Worker | None = None
        self._failures = 0

    @property
    def is_open(self) -> bool:
        """Whether the job has been requested and has not finished."""
        return self.due or self.runs_on is not None

    def assign_to(self, worker: Worker, deadline: float) -> None:
        self.due, self.runs_on, self.thread, self.deadline = False, worker, None, deadline
        self._last_deadline = math.inf
        self.progress_at, self.start_allowance = time.monotonic(), None

    def record_progress(self, answers: CallLog, thread: int, timeout: float) -> None:
        """Records new call log entries, and extends the deadline.

        Each call gets the whole timeout, up to `TIMEOUTS_PER_JOB` timeouts for the job in all.
        """
        now = time.monotonic()
        self.answers.update(answers)
        self.thread, self.progress_at, self.start_allowance = thread, now, None
        self._last_deadline = min(self._last_deadline, now + TIMEOUTS_PER_JOB * timeout)
        self.deadline = min(now + timeout, self._last_deadline)

    def wait_until(self, deadline: float) -> None:
        """Moves the deadline while the driver starts.

        That time does not count towards a reading.
        """
        self.deadline, self._last_deadline = deadline, math.inf

    def why_late(self, timeout: float) -> str:
        """Describes the deadline that the job has missed."""
        if self.start_allowance is not None:
            return f"{self.call_in_progress()} did not answer in {self.start_allowance:.3g} s"
        if self.deadline == self._last_deadline:
            return f"the calls took over {TIMEOUTS_PER_JOB * timeout:g} s in all"
        return f"{self.call_in_progress()} did not answer in {timeout:g} s"

    def finish(self) -> None:
        self.due, self.runs_on, self.deadline = False, None, math.inf
        self.start_allowance = None

    def lose_worker(self) -> None:
        self._killed_worker, self.runs_on, self.start_allowance = self.runs_on, None, None

    @property
    def is_stuck(self) -> bool:
        """Whether the job's last call, which was abandoned, still ran at the last `check_stuck`.

        It changes only there, so that the supervisor's decisions in one step agree with each other.
        """
        return self._killed_worker is not None

    def check_stuck(self) -> None:
        """Notes if the abandoned call has ended. The time spent waiting for it does not count."""
        if self._killed_worker is not None and not self._killed_worker.still_runs(self.thread):
            self._killed_worker = None
            if self.due:
                self.deadline = math.inf

    def back_off(self, now: float) -> None:
        """Sets the time of the next retry. The wait doubles with each recent failure."""
        if now > self.retry_at + _RESET_BACKOFF_SECONDS:
            self._failures = 0
        wait = min(_FIRST_RETRY_SECONDS * 2 ** min(self._failures, 8), _LONGEST_RETRY_SECONDS)
        self._failures += 1
        self.retry_at = now + wait

    def call_in_progress(self) -> str:
        pending = [source for source, answer in self.answers.items() if answer == PENDING]
        return pending[-1] if pending else "the driver"


class CardJob(Job):
    """The job of reading one card. It keeps the card's identity, baseline and latest result."""

    def __init__(self, key: str) -> None:
        super().__init__()
        self.key = key
        self.position = 0  # In the driver's list.
        self.identity: Figures = {}
        self._reported: Figures = {}  # The identity fields that the current reading has reported.
        self.baseline: bytes | None = None
        self.result: Result | None = None
        self.is_isolated = (
            False  # If true, it is read in its own worker and can harm no other card.
        )
        self.own_worker: Worker | None = None
        self.attaching_since: float | None = None  # Set during its first handle look-up.

    def identify(self, identity: Figures) -> bool:
        """Updates the card's id, index, name and bus address, and returns whether any differs.

        If one of them cannot be read, its last known value is kept. No other figure is kept so.
        """
        self._reported |= identity
        if identity.items() <= self.identity.items():
            return False
        for key_field in ("id", "bus_address"):
            new, old = identity.get(key_field), self.identity.get(key_field)
            if isinstance(new, str) and isinstance(old, str) and new != old:
                self.identity = dict(self._reported)  # The key names another card now.
        for name, value in identity.items():
            is_known = name in self.identity and not isinstance(self.identity[name], Absent)
            if not (is_known and isinstance(value, Absent) and _keeps_last_value(name, value)):
                self.identity[name] = value
        return True

    def record(self, result: Result) -> None:
        """Stores a finished reading, and ends the job."""
        reading = result.reading
        if (fault := _whole_card_fault(reading)) is not reading.fault:
            reading = reading._replace(fault=fault)
            result = result._replace(reading=reading)
        self.result = result
        self.fault, self._reported = reading.fault, {}
        if reading.baseline is not None:
            self.baseline = reading.baseline
        self.finish()

    def fail(self, why: Absent) -> None:
        now = time.monotonic()
        self.record(Result(self.key, unread(why), now, now, time.time()))

    @property
    def needs_reopening(self) -> bool:
        """Whether the card has a fault that reopening the library might clear."""
        return self.fault is not None and self.fault.reason in _DRIVER_FAULTS


def _keeps_last_value(name: str, why: Absent) -> bool:
    """Whether a failed read of this identity field should leave its last known value in place."""
    return name != "name" or why.reason is Reason.DEVICE_LOST


def _whole_card_fault(reading: CardReading) -> Absent | None:
    """Returns the reason if the card as a whole is unreadable, and not only some figures."""
    if reading.fault is not None:
        return reading.fault
    for value in (*reading.figures.values(), reading.processes):
        if type(value) is Absent and value.reason is Reason.DEVICE_LOST:
            return value
    core = [reading.figures[name] for name in _CORE_FIGURES if name in reading.figures]
    absent = [value for value in core if isinstance(value, Absent)]
    if len(absent) == len(core):
        return next((why for why in absent if why.reason in _DRIVER_FAULTS), None)
    return None

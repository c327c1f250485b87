"""What the parent remembers of each card, and of the driver as a whole."""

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
_FORGIVE_SECONDS = 120.0
_CORE_FIGURES = ("memory_used_bytes", "cores_utilization_percent", "temperature_celsius")
_AILMENTS = (Reason.DEVICE_LOST, Reason.DRIVER_ERROR, Reason.VERSION_MISMATCH)


class Job:
    """Something that a worker is asked for again and again: a card's reading, or the list."""

    def __init__(self) -> None:
        self.answers: CallLog = {}
        self.due = False  # Asked for, and not yet handed to a worker.
        self.runs_on: Worker | None = None
        self.thread: int | None = None
        self.deadline = math.inf
        self.awaited_until = 0.0
        self.fault: Absent | None = None
        self.retry_at = 0.0
        self.heard_at = 0.0  # When it was handed out, or began its latest call.
        self.start_allowance: float | None = None  # Set while it waits for the driver to start.
        self.missed_starts = 0
        self._last_deadline = math.inf
        self._killed: Worker | None = None
        self._strikes = 0

    @property
    def is_open(self) -> bool:
        return self.due or self.runs_on is not None

    def hand_to(self, worker: Worker, deadline: float) -> None:
        self.due, self.runs_on, self.thread, self.deadline = False, worker, None, deadline
        self._last_deadline = math.inf
        self.heard_at, self.start_allowance = time.monotonic(), None

    def hear(self, answers: CallLog, thread: int, timeout: float) -> None:
        """Each call has the whole timeout, until a job has used many."""
        now = time.monotonic()
        self.answers.update(answers)
        self.thread, self.heard_at, self.start_allowance = thread, now, None
        self._last_deadline = min(self._last_deadline, now + TIMEOUTS_PER_JOB * timeout)
        self.deadline = min(now + timeout, self._last_deadline)

    def wait_until(self, deadline: float) -> None:
        """Moves the deadline for a driver's start, which is no part of a reading's time."""
        self.deadline, self._last_deadline = deadline, math.inf

    def why_late(self, timeout: float) -> str:
        if self.start_allowance is not None:
            return f"{self.call_in_progress()} did not answer in {self.start_allowance:.3g} s"
        if self.deadline == self._last_deadline:
            return f"the calls took over {TIMEOUTS_PER_JOB * timeout:g} s in all"
        return f"{self.call_in_progress()} did not answer in {timeout:g} s"

    def settle(self) -> None:
        self.due, self.runs_on, self.deadline = False, None, math.inf
        self.start_allowance = None

    def lose_worker(self) -> None:
        self._killed, self.runs_on, self.start_allowance = self.runs_on, None, None

    def is_stuck(self) -> bool:
        """Whether the last call is still in the driver, though we have given up on it."""
        if self._killed is not None and not self._killed.still_runs(self.thread):
            self._killed = None
        return self._killed is not None

    def back_off(self, now: float) -> None:
        if now > self.retry_at + _FORGIVE_SECONDS:
            self._strikes = 0
        wait = min(_FIRST_RETRY_SECONDS * 2 ** min(self._strikes, 8), _LONGEST_RETRY_SECONDS)
        self._strikes += 1
        self.retry_at = now + wait

    def call_in_progress(self) -> str:
        pending = [source for source, answer in self.answers.items() if answer == PENDING]
        return pending[-1] if pending else "the driver"


class CardJob(Job):
    def __init__(self, key: str) -> None:
        super().__init__()
        self.key = key
        self.position = 0  # In the driver's list.
        self.identity: Figures = {}
        self._said: Figures = {}  # In the reading that is under way.
        self.baseline: bytes | None = None
        self.result: Result | None = None
        self.alone = False  # Read in a worker of its own, where it can harm no other card.
        self.own_worker: Worker | None = None
        self.attaching_since: float | None = None  # Set during its first handle look-up.

    def identify(self, identity: Figures) -> None:
        """The last known identity outlives a failed read of it, and no other figure does."""
        self._said |= identity
        for mark in ("id", "bus_address"):
            new, old = identity.get(mark), self.identity.get(mark)
            if isinstance(new, str) and isinstance(old, str) and new != old:
                self.identity = dict(self._said)  # The key names another card now.
        for name, value in identity.items():
            is_known = name in self.identity and not isinstance(self.identity[name], Absent)
            if not (is_known and isinstance(value, Absent) and _is_a_lapse(name, value)):
                self.identity[name] = value

    def record(self, result: Result) -> None:
        reading = result.reading._replace(fault=_whole_card_fault(result.reading))
        self.result = result._replace(reading=reading)
        self.fault, self._said = reading.fault, {}
        if reading.baseline is not None:
            self.baseline = reading.baseline
        self.settle()

    def fail(self, why: Absent) -> None:
        now = time.monotonic()
        self.record(Result(self.key, unread(why), now, now, time.time()))

    @property
    def needs_a_fresh_driver(self) -> bool:
        return self.fault is not None and self.fault.reason in _AILMENTS


def _is_a_lapse(name: str, why: Absent) -> bool:
    return name != "name" or why.reason is Reason.DEVICE_LOST


def _whole_card_fault(reading: CardReading) -> Absent | None:
    if reading.fault is not None:
        return reading.fault
    for value in (*reading.figures.values(), reading.processes):
        if isinstance(value, Absent) and value.reason is Reason.DEVICE_LOST:
            return value
    core = [reading.figures[name] for name in _CORE_FIGURES if name in reading.figures]
    gaps = [value for value in core if isinstance(value, Absent)]
    if len(gaps) == len(core):
        return next((gap for gap in gaps if gap.reason in _AILMENTS), None)
    return None

"""Holds the state of one device's benchmark run, and stops the run when it is unsafe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from accelscope.appraisal.engine_client import EngineClient
from accelscope.appraisal.progress import Progress
from accelscope.appraisal.protocol import Facts, Unmeasured
from accelscope.appraisal.telemetry import SensorReading
from accelscope.model.absent import Absent, Reason

T = TypeVar("T")
STEADY_SECONDS = 60  # A shorter run is a quick one, and nothing in it counts as sustained.
MOST_HEATING_SECONDS = 900  # For a device that does not become steady, if no duration is given.


class Clock(Protocol):
    """A source of time, such as the `time` module."""

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


class SensorReader(Protocol):
    """Returns the device's latest telemetry. With `fresh`, it takes a new sample first."""

    def __call__(self, fresh: bool = False) -> SensorReading: ...


@dataclass
class RunContext:
    """What every benchmark of one device shares: the engine, the sensor and the findings."""

    client: EngineClient
    clock: Clock
    sensor: SensorReader
    progress: Progress
    duration: float
    force: bool = False
    ends_when_steady: bool = False  # Whether heating may end before `duration` has passed.
    own_processes: int = 1  # How many of our engines may be using the card.
    trusts_device_clock: bool = True
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    spreads: dict[str, float] = field(default_factory=dict)
    evidence: Facts = field(default_factory=dict)
    is_contended: bool = False
    stopped: Absent | None = None
    _uncorrected: int | None = None

    @property
    def is_quick(self) -> bool:
        return self.duration < STEADY_SECONDS

    def attempt(self, what: str, measure: Callable[[], T]) -> T | Absent:
        """Measures one figure. If that fails, returns why it is absent, so that the run goes on."""
        if self.stopped:
            return self.stopped
        try:
            self.check_safety()
            return measure()
        except Unmeasured as problem:
            if problem.is_fault:
                self.fail(f"{what}: {problem.absent.detail}")
            return problem.absent

    def fail(self, failure: str) -> None:
        self.failures.append(failure)
        self.progress.say(failure)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def check_safety(self, reading: SensorReading | None = None) -> None:
        """Stops the run if going on could harm the card, or disturb another user's work."""
        reading = reading or self.sensor()
        self.progress.tick()
        if isinstance(errors := reading.ecc_uncorrected, int):
            if self._uncorrected is not None and errors > self._uncorrected:
                self._stop("the card counted an uncorrected ECC error")
            self._uncorrected = errors
        if reading.is_at_slowdown:
            self._stop("the card reached its slowdown temperature")
        # In a container the driver lists the engine under an unknown pid, so count the pids.
        if isinstance(pids := reading.computing_pids, tuple) and len(pids) > self.own_processes:
            self.is_contended = True
            if not self.force:
                self._stop("another process began to use the card")

    def _stop(self, why: str) -> None:
        self.client.stop()
        problem = Unmeasured(Reason.DRIVER_ERROR, f"the run was stopped: {why}")
        self.stopped = problem.absent
        raise problem

"""One device's run: its engine, its clock, the watch over it, and what went wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from accelscope.appraisal.engine_client import EngineClient
from accelscope.appraisal.progress import Progress
from accelscope.appraisal.protocol import Facts, Unmeasured
from accelscope.appraisal.telemetry import Reading
from accelscope.model.absent import Absent, Reason

T = TypeVar("T")
STEADY_SECONDS = 60  # A shorter run is a quick one, and nothing in it counts as sustained.


class Clock(Protocol):
    """The `time` module is one."""

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


class Sensor(Protocol):
    def __call__(self, fresh: bool = False) -> Reading: ...


@dataclass
class RunContext:
    rig: EngineClient
    clock: Clock
    sensor: Sensor
    progress: Progress
    duration: float
    force: bool = False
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
        """A figure that fails is absent, and the run goes on."""
        if self.stopped:
            return self.stopped
        try:
            self.look()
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

    def look(self, reading: Reading | None = None) -> None:
        """Ends the card's run if going on could harm it, or somebody else's work."""
        reading = reading or self.sensor()
        self.progress.tick()
        if isinstance(errors := reading.ecc_uncorrected, int):
            if self._uncorrected is not None and errors > self._uncorrected:
                self._stop("the card counted an uncorrected ECC error")
            self._uncorrected = errors
        if reading.is_at_slowdown:
            self._stop("the card reached its slowdown temperature")
        # In a container our own engine is listed under a pid that we do not know.
        if isinstance(pids := reading.computing_pids, tuple) and len(pids) > 1:
            self.is_contended = True
            if not self.force:
                self._stop("another process began to use the card")

    def _stop(self, why: str) -> None:
        self.rig.stop()
        problem = Unmeasured(Reason.DRIVER_ERROR, f"the run was stopped: {why}")
        self.stopped = problem.absent
        raise problem

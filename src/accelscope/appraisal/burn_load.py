"""Keeps one device under load in a burn-in: arithmetic, memory traffic and memory patterns.

The three take turns within each second. That is far quicker than a card's temperature follows, and
each keeps a rate of its own, which can be compared with the rate of the card alone.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable

from accelscope.appraisal import thermal, throughput
from accelscope.appraisal.context import STEADY_SECONDS, RunContext
from accelscope.appraisal.integrity import RepeatedPatterns
from accelscope.appraisal.memory_budget import MemoryBudget
from accelscope.appraisal.protocol import Facts, Unmeasured, WorkSpec, unsupported
from accelscope.appraisal.thermal import LoadSample
from accelscope.appraisal.timing import Meter, Window
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import MIB
from accelscope.views.wording import duration_text

_PRODUCT_WINDOWS = 3  # In each turn, beside one window of copies.
_PATTERN_SECONDS = 0.15
_HEADROOM_BYTES = 256 * MIB  # The checks of the product and of the copy need memory too.
_MOST_SAMPLES = 7200  # A longer burn-in takes longer samples, to bound its memory.
_TOO_SHORT = Absent(Reason.NOT_REQUESTED, f"the load lasted under {STEADY_SECONDS} s")
_NO_TURN = Absent(Reason.NO_BASELINE, "the load ended before its first turn")
_BY_RATE = Absent(Reason.UNSUPPORTED, "a processor's rate also falls when others use it")


class BurnLoad:
    """One device's load. Making it prepares the workloads, and fills the rest of the memory."""

    def __init__(self, context: RunContext, budget: MemoryBudget, seconds: float) -> None:
        self.seconds = 0.0  # Under load so far.
        self.curve: list[LoadSample] = []
        self._context, self._goal = context, seconds
        self._copy_rates: list[float] = []
        self._busy_seconds = 0.0
        if not (precision := throughput.heaviest(context)):
            raise unsupported("no precision gave a rate that could load it")
        size = throughput.product_bytes(budget.share_bytes())
        self._product = _warmed(
            context, throughput.heating_spec(context, WorkSpec(precision, size))
        )
        self._copy: Meter | Absent
        try:
            self._copy = _warmed(context, WorkSpec("copy", budget.stream_bytes()))
        except Unmeasured as problem:
            if problem.is_fault:
                raise
            self._copy = problem.absent
        self._patterns = RepeatedPatterns(context, budget, _HEADROOM_BYTES)

    def run(self, check_halt: Callable[[], None]) -> None:
        """Loads the device for at least the time asked for. Raises `Unmeasured` at a fault."""
        clock = self._context.clock
        start = clock.monotonic()
        while self.seconds < self._goal:
            began, products, copies = self.seconds, list[Window](), list[Window]()
            end = min(began + self._goal / _MOST_SAMPLES, self._goal)
            while self.seconds <= began or self.seconds < end:
                check_halt()
                products += [self._product.window() for _ in range(_PRODUCT_WINDOWS)]
                reading = self._context.sensor()
                if isinstance(self._copy, Meter):
                    copies.append(self._copy.window())
                self._test_patterns()
                self.seconds = clock.monotonic() - start
                self._context.check_safety()
            self._busy_seconds += sum(each.batch.host_seconds for each in products + copies)
            self._copy_rates += [_median_rate(copies)] if copies else []
            self.curve.append(LoadSample(began, self.seconds, _median_rate(products), reading))
        self._patterns.read_all()
        if isinstance(onset := self._onset(), float):
            self._context.warn(f"it throttled after {duration_text(onset)} of the burn-in")

    def evidence(self) -> Facts:
        """Returns the load's figures. The rates are those of its second half, when it is hot."""
        curve, copies = list(self.curve), list(self._copy_rates)
        copy_rate = statistics.median(copies[len(copies) // 2 :]) if copies else _NO_TURN
        facts: Facts = {
            "duration_s": self.seconds,
            "precision": self._product.spec.name,
            "tops": _NO_TURN,
            "copy_bps": self._copy if isinstance(self._copy, Absent) else copy_rate,
            "throttled_ratio": _TOO_SHORT,
            "time_to_throttle_s": self._onset(),
            "memory": self._patterns.evidence(),
            "curve": [thermal.point(sample) for sample in curve],
        }
        if curve:
            facts["tops"] = statistics.median(s.rate for s in curve[len(curve) // 2 :]) / 1e12
            facts["power_w"] = thermal.sustained_power(curve)
            facts["busy_ratio"] = self._busy_seconds / curve[-1].ended
            if curve[-1].ended >= STEADY_SECONDS:
                facts["throttled_ratio"] = thermal.throttled_ratio(curve)
        return facts

    def _onset(self) -> float | Absent | None:
        if not self.curve or self.curve[-1].ended < STEADY_SECONDS:
            return _TOO_SHORT
        if self._context.client.device.is_cpu:
            return _BY_RATE
        return thermal.time_to_throttle(self.curve)

    def _test_patterns(self) -> None:
        clock = self._context.clock
        end = clock.monotonic() + _PATTERN_SECONDS
        for _ in self._patterns.sizes:  # At most one pass.
            self._patterns.step(self.seconds / self._goal)
            if clock.monotonic() >= end:
                break


def _warmed(context: RunContext, spec: WorkSpec) -> Meter:
    """Runs one window, so that the kernels and their checks have their memory before it is full."""
    meter = Meter(context, spec)
    meter.window()
    return meter


def _median_rate(windows: list[Window]) -> float:
    return statistics.median(window.rate for window in windows)

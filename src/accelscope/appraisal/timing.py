"""Timing work in windows, and taking the median."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.appraisal.context import RunContext
from accelscope.appraisal.protocol import Batch, Facts, Unmeasured, WorkSpec
from accelscope.model.absent import Reason

_WINDOW_SECONDS, _SHORTEST_SECONDS = 0.25, 0.1
_FEWEST_WINDOWS = 3
_MOST_CALLS = 1 << 16
_CLOCKS_AGREE_WITHIN = 0.1
_CLOCK_TRIES = 5  # The host's time also holds any moment at which we were not scheduled.


class Window(NamedTuple):
    ended: float
    rate: float
    batch: Batch


class Rate(NamedTuple):
    windows: list[Window]
    facts: Facts

    @property
    def median(self) -> float:
        return statistics.median(window.rate for window in self.windows)

    @property
    def spread(self) -> float:
        rates = [window.rate for window in self.windows]
        return (max(rates) - min(rates)) / self.median

    @property
    def error(self) -> float:
        return max(window.batch.error for window in self.windows)


def cores_used(windows: Sequence[Window]) -> float:
    return statistics.median(w.batch.cpu_seconds / w.batch.host_seconds for w in windows)


class Meter:
    """Times one kind of work. Every window's result has been checked when it returns."""

    def __init__(self, trial: RunContext, order: WorkSpec) -> None:
        self.order = order
        self._trial = trial
        self._calls = 0

    def rate(self, seconds: float) -> Rate:
        facts = self._trial.rig.prepare(self.order).facts
        windows = [self.window()]
        end = windows[0].ended - windows[0].batch.host_seconds + seconds
        while len(windows) < _FEWEST_WINDOWS or windows[-1].ended < end:
            self._trial.look()
            windows.append(self.window())
        return Rate(windows, facts)

    def window(self) -> Window:
        amount = self._trial.rig.prepare(self.order).amount
        if not self._calls:
            self._batch(1)  # It warms up, and shows how many calls fill a window.
        for tried in range(_CLOCK_TRIES):
            # A wait for the processor shrinks beside a longer window; a wrong clock's error stays.
            calls = min(self._calls << tried, _MOST_CALLS)
            while (batch := self._batch(calls)).host_seconds < _SHORTEST_SECONDS:
                if calls == _MOST_CALLS:
                    break
                calls = self._calls
            seconds = batch.host_seconds if batch.device_seconds is None else batch.device_seconds
            if abs(seconds - batch.host_seconds) <= _CLOCKS_AGREE_WITHIN * batch.host_seconds:
                return Window(self._trial.clock.monotonic(), amount * calls / seconds, batch)
        raise Unmeasured(
            Reason.INVALID_DATA,
            f"the device timed a batch at {seconds:.3f} s, and the host at "
            f"{batch.host_seconds:.3f} s",
        )

    def _batch(self, calls: int) -> Batch:
        batch: Batch = self._trial.rig.ask("batch", self.order, calls)
        filling = calls * _WINDOW_SECONDS / max(batch.host_seconds, 1e-6)
        self._calls = min(math.ceil(filling), _MOST_CALLS)
        return batch

"""Times a workload in windows of about 0.25 s, and takes the median of their rates."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.appraisal.context import RunContext
from accelscope.appraisal.protocol import Batch, Facts, WorkSpec

_WINDOW_SECONDS, _SHORTEST_SECONDS = 0.25, 0.1
_FEWEST_WINDOWS = 3
_MOST_CALLS = 1 << 16
_CLOCKS_AGREE_WITHIN = 0.1
_CLOCK_TRIES = 5  # The host's time also includes any wait to be scheduled.


class Window(NamedTuple):
    """One timed batch, with its rate in operations or bytes per second."""

    ended: float
    rate: float
    batch: Batch


class Rate(NamedTuple):
    """The windows of one measurement, with their median rate and their spread."""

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
    """Times one workload. Each window's results are checked before the window is returned."""

    def __init__(self, context: RunContext, spec: WorkSpec) -> None:
        self.spec = spec
        self._context = context
        self._calls = 0

    def rate(self, seconds: float) -> Rate:
        """Times windows for about `seconds`, and at least three of them."""
        facts = self._context.client.prepare(self.spec).facts
        windows = [self.window()]
        end = windows[0].ended - windows[0].batch.host_seconds + seconds
        while len(windows) < _FEWEST_WINDOWS or windows[-1].ended < end:
            self._context.check_safety()
            windows.append(self.window())
        return Rate(windows, facts)

    def window(self) -> Window:
        """Times one batch, and retries while the device's clock and the host's clock disagree.

        If they never agree, the device's clock is wrong, and the host's serves from then on.
        """
        amount = self._context.client.prepare(self.spec).amount
        if not self._calls:
            self._batch(1)  # It warms up, and shows how many calls fill a window.
        for tried in range(_CLOCK_TRIES):
            # Double the window on each retry. A scheduling delay then matters less, while a wrong
            # clock stays as wrong.
            calls = min(self._calls << tried, _MOST_CALLS)
            while (batch := self._batch(calls)).host_seconds < _SHORTEST_SECONDS:
                if calls == _MOST_CALLS:
                    break
                calls = self._calls
            seconds = batch.device_seconds
            if seconds is None or not self._context.trusts_device_clock:
                seconds = batch.host_seconds
            if abs(seconds - batch.host_seconds) <= _CLOCKS_AGREE_WITHIN * batch.host_seconds:
                break
        else:
            self._context.trusts_device_clock = False
            self._context.warn(
                f"the device timed a batch at {seconds:.3f} s, and the host at "
                f"{batch.host_seconds:.3f} s, so the host's clock timed the rest"
            )
            seconds = batch.host_seconds
        return Window(self._context.clock.monotonic(), amount * calls / seconds, batch)

    def rate_on_host(self, seconds: float) -> float:
        """Times one batch of about `seconds` on the host's clock. `window` must have run before."""
        amount = self._context.client.prepare(self.spec).amount
        calls = min(math.ceil(self._calls * max(seconds / _WINDOW_SECONDS, 1)), _MOST_CALLS)
        return amount * calls / self._batch(calls).host_seconds

    def _batch(self, calls: int) -> Batch:
        batch: Batch = self._context.client.ask("batch", self.spec, calls)
        filling = calls * _WINDOW_SECONDS / max(batch.host_seconds, 1e-6)
        self._calls = min(math.ceil(filling), _MOST_CALLS)
        return batch

"""Computes rates and engine utilization from two timestamped samples of a counter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from accelscope.drm.fdinfo import Counters
from accelscope.model.absent import Absent, Reason

Clock = Callable[[], int]  # Monotonic nanoseconds.
SECOND_NS = 10**9
NO_BASELINE = Absent(Reason.NO_BASELINE, "a rate needs two readings, and there is one so far")


class Sample(NamedTuple):
    """A client's counters, and the time at which they were read."""

    stamp_ns: int
    counters: Counters


class CounterSample(NamedTuple):
    """The value of a single counter, and the time at which it was read."""

    stamp_ns: int
    value: int


def per_second(before: CounterSample | None, now: CounterSample) -> float | Absent:
    if before is None or now.stamp_ns <= before.stamp_ns:
        return NO_BASELINE
    if now.value < before.value:
        return Absent(Reason.NO_BASELINE, "the counter started again since the last reading")
    return (now.value - before.value) * SECOND_NS / (now.stamp_ns - before.stamp_ns)


def engine_loads(before: Sample, now: Sample, hides_idle_engines: bool = False) -> dict[str, float]:
    """Computes the utilization in percent of each engine whose counters allow it.

    The values may exceed 100. `summed` caps them after adding them up.
    """
    old, new = before.counters, now.counters
    elapsed_ns = now.stamp_ns - before.stamp_ns
    loads = {}
    for engine in engines_of(new):
        available: float
        if engine in new.busy_ns and engine in old.busy_ns:
            busy, available = new.busy_ns[engine] - old.busy_ns[engine], elapsed_ns
        elif engine in new.busy_ns and hides_idle_engines and engine not in old.timed:
            busy, available = new.busy_ns[engine], elapsed_ns
        elif engine in new.cycles and engine in old.cycles:
            busy = new.cycles[engine] - old.cycles[engine]
            if engine in new.total_cycles and engine in old.total_cycles:
                available = new.total_cycles[engine] - old.total_cycles[engine]
            elif engine in new.max_hertz:
                available = new.max_hertz[engine] * elapsed_ns / SECOND_NS
            else:
                continue
        else:
            continue
        if available > 0:
            loads[engine] = 100 * max(busy, 0) / available / max(new.capacity.get(engine, 1), 1)
    return loads


def engines_of(counters: Counters) -> list[str]:
    """Lists the engines that have a busy counter, in the kernel's order."""
    return list({**counters.busy_ns, **counters.cycles})


def next_baseline(before: Sample | None, now: Sample) -> Sample:
    """Builds the next baseline, keeping the highest value seen of each busy counter.

    A counter may step backwards, and its catching up must not count as work.
    """
    if before is None:
        return now
    old, new = before.counters, now.counters
    counters = new._replace(
        busy_ns=_highest(old.busy_ns, new.busy_ns),
        cycles=_highest(old.cycles, new.cycles),
        timed=old.timed | new.timed,
    )
    return Sample(now.stamp_ns, counters)


def _highest(old: Mapping[str, int], new: Mapping[str, int]) -> dict[str, int]:
    return {engine: max(value, old.get(engine, value)) for engine, value in new.items()}


def summed(loads: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Adds up utilization by engine, capped at 100 percent.

    The cap is needed because a driver may count all of a job's time at once, when the job ends.
    """
    parts: dict[str, list[float]] = {}
    for load in loads:
        for engine, percent in load.items():
            parts.setdefault(engine, []).append(percent)
    return {engine: round(min(sum(percents), 100.0), 3) for engine, percents in parts.items()}

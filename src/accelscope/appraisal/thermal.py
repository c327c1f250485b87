"""Heats a device under load from a cold start, and finds whether and when it throttles."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from accelscope.appraisal.context import STEADY_SECONDS, RunContext
from accelscope.appraisal.protocol import Facts
from accelscope.appraisal.telemetry import SensorReading
from accelscope.appraisal.timing import Meter, Window, cores_used
from accelscope.model.absent import Absent, Reason

_COLD_SECONDS, _SPAN_SECONDS, _HOT_SECONDS = 3, 10, 30
_HARDWARE_REASONS = ("hardware_slowdown", "power_brake")  # And any that has "thermal" in its name.
_REASON_SAMPLES, _DROP_SECONDS, _DROP = 3, 5, 0.95
_ENOUGH_READ = 0.9  # With fewer samples read, a throttle could have gone unseen.
FIELDS = ("time_to_throttle_s", "throttled_ratio", "sustained_power_w")
QUICK = Absent(
    Reason.NOT_REQUESTED, f"a sustained metric needs --duration {STEADY_SECONDS} or more"
)
_FLAT_SECONDS, _MOST_COOLING_SECONDS = 15, 120
_STEADY_WITHIN = {"card": 0.01, "cpu": 0.03}
# At this slope, a cooler with a time constant of 400 s has 2 degrees left to rise.
SLOPE_SECONDS, _FLAT_SLOPE = 120, 0.005
_UNSENSED_SECONDS = 300  # How long to heat a card whose temperature cannot be read.
_FULL_LOAD = 0.8  # The share of time under load. The device idles while the host checks results.
_FULL_USE = 0.85  # The share of the threads' CPU time. BLAS loses a few percent between calls.


class LoadSample(NamedTuple):
    """The rate and the sensor reading for about one second of load."""

    began: float  # Seconds since the load began.
    ended: float
    rate: float
    reading: SensorReading


Curve = Sequence[LoadSample]
Figure = Callable[[LoadSample], "float | Absent"]


class Onset(NamedTuple):
    """When throttling began, and what showed it."""

    seconds: float | None  # None if it never throttled.
    grounds: str


def is_steady(curve: Curve, tolerance: float) -> bool:
    """Whether the rate held still for three spans of 10 s, and the temperature for 2 minutes."""
    end = curve[-1].ended
    spans = [
        [s for s in curve if end - (n + 1) * _SPAN_SECONDS < s.ended <= end - n * _SPAN_SECONDS]
        for n in range(3)
    ]
    if end < STEADY_SECONDS or not all(spans):
        return False
    rates = [statistics.median(sample.rate for sample in span) for span in spans]
    if not isinstance(slope := temperature_slope(curve), Absent) and (
        end < SLOPE_SECONDS or abs(slope) > _FLAT_SLOPE
    ):
        return False
    return max(rates) - min(rates) <= tolerance * max(rates)


def temperature_slope(curve: Curve) -> float | Absent:
    """Fits a line to the temperatures of the load's second half, and returns its degrees a second.

    Sensors count in whole degrees, so a slow rise shows only over minutes. The line covers at least
    two of them, once the load has lasted that long. It needs half of the samples to be read.
    """
    end = curve[-1].ended
    since = end - SLOPE_SECONDS if SLOPE_SECONDS <= end < 2 * SLOPE_SECONDS else end / 2
    recent = [sample for sample in curve if sample.ended > since]
    if isinstance(why := _median(recent, lambda sample: sample.reading.temperature_c), Absent):
        return why
    points = [
        (sample.ended, heat)
        for sample in recent
        if not isinstance(heat := sample.reading.temperature_c, Absent)
    ]
    if len(points) < 2:
        return Absent(Reason.NO_BASELINE, "the temperature was read only once")
    return statistics.linear_regression([at for at, _ in points], [c for _, c in points]).slope


def time_to_throttle(curve: Curve) -> float | Absent | None:
    """Returns when throttling began. None, for never, needs a device that has stopped warming."""
    if (seconds := throttle_onset(curve).seconds) is not None:
        return seconds
    end, slope, reason = curve[-1].ended, temperature_slope(curve), Reason.NO_BASELINE
    if isinstance(slope, Absent):
        reason, doubt = slope.reason, f"its temperature is unknown ({slope.detail})"
    elif slope > _FLAT_SLOPE:
        doubt = f"was still warming by {60 * slope:.1f} C a minute"
    elif end < SLOPE_SECONDS:
        doubt = f"it takes {SLOPE_SECONDS} s to show that it has stopped warming"
    else:
        return None
    return Absent(reason, f"it had not throttled after {end:.0f} s, but {doubt}")


def throttled_ratio(curve: Curve) -> float:
    """Divides the rate at the end of the load by the rate at its start."""
    hot, cold = (statistics.median(s.rate for s in part) for part in (_hot(curve), _cold(curve)))
    return hot / cold


def sustained_power(curve: Curve) -> float | Absent:
    return _median(_hot(curve), lambda sample: sample.reading.power_w)


def throttle_onset(curve: Curve) -> Onset:
    """Finds when throttling began, from the driver's reasons, else the clock, else the rate."""
    if _has_reasons(curve):
        return Onset(_first_with(curve, _is_throttle), "the driver's reasons")
    if _mostly([not isinstance(sample.reading.clock_mhz, Absent) for sample in curve]):
        clock: Figure = lambda sample: sample.reading.clock_mhz  # noqa: E731
        if not isinstance(cold := _median(_cold(curve), clock), Absent):
            return Onset(_first_drop(curve, clock, cold), "the clock")
    cold = statistics.median(sample.rate for sample in _cold(curve))
    return Onset(_first_drop(curve, lambda sample: sample.rate, cold), "the rate")


def power_cap_onset(curve: Curve) -> float | Absent | None:
    if not _has_reasons(curve):
        return Absent(Reason.UNSUPPORTED, "the driver names no throttle reasons")
    return _first_with(curve, lambda reason: reason == "power_cap")


def _cold(curve: Curve) -> Curve:
    return [sample for sample in curve if sample.began < _COLD_SECONDS]


def _hot(curve: Curve) -> Curve:
    return [sample for sample in curve if sample.ended > curve[-1].ended - _HOT_SECONDS]


def _median(samples: Curve, figure: Figure) -> float | Absent:
    """Returns a figure's median, or why it is absent if more than half of the samples lack it."""
    values = [figure(sample) for sample in samples]
    known = [value for value in values if not isinstance(value, Absent)]
    return statistics.median(known) if 2 * len(known) >= len(values) else _last_absent(values)


def _last_absent(values: Sequence[float | Absent]) -> Absent:
    return next(value for value in reversed(values) if isinstance(value, Absent))


def _mostly(answers: Sequence[bool]) -> bool:
    return sum(answers) >= _ENOUGH_READ * len(answers)


def _has_reasons(curve: Curve) -> bool:
    """Whether nearly all samples have throttle reasons, and every reason is understood.

    A bit that the vendor's header does not name is given in hex, and could be the thermal bit.
    """
    reasons = [sample.reading.throttle_reasons for sample in curve]
    return _mostly(
        [isinstance(each, tuple) and not any(r.startswith("0x") for r in each) for each in reasons]
    )


def _is_throttle(reason: str) -> bool:
    return "thermal" in reason or reason in _HARDWARE_REASONS


def _first_with(curve: Curve, is_meant: Callable[[str], bool]) -> float | None:
    """Returns when a matching reason first held for several samples in a row."""
    run: list[LoadSample] = []
    for sample in curve:
        if isinstance(reasons := sample.reading.throttle_reasons, tuple):
            run = [*run, sample] if any(map(is_meant, reasons)) else []
        if len(run) == _REASON_SAMPLES:
            return run[0].ended
    return None


def _first_drop(curve: Curve, figure: Figure, cold: float) -> float | None:
    """Returns when the figure first stayed well below its cold value for several seconds."""
    run: list[LoadSample] = []
    for sample in curve:
        if not isinstance(value := figure(sample), Absent):
            run = [*run, sample] if value < _DROP * cold else []
        if run and run[-1].ended - run[0].began >= _DROP_SECONDS:
            return run[0].ended
    return None


def heat(context: RunContext, meter: Meter) -> Facts:
    """Runs the load, and returns the `thermal` figures.

    The curve goes into the evidence even if the load fails.
    """
    context.client.prepare(meter.spec)
    points: list[Facts] = []
    notes = context.evidence["thermal"] = {"precision": meter.spec.name, "curve": points}
    if not context.is_quick:
        notes["idle_was_flat"] = _cool(context)
    context.progress.stage("load")
    context.progress.step(f"{meter.spec.name} under load")
    curve, windows = _load(context, meter, points)
    notes["steady"] = _is_steady(context, curve)
    is_contended = note_contention(context, windows)
    if context.is_quick:
        return dict.fromkeys(FIELDS, QUICK)
    busy = notes["busy_ratio"] = sum(w.batch.host_seconds for w in windows) / curve[-1].ended
    if busy < _FULL_LOAD:
        context.warn(f"the load ran for only {busy:.0%} of its time, so a full one may run hotter")
    if not notes["steady"]:
        context.warn(
            f"it was not steady after {curve[-1].ended:.0f} s of load, so its sustained rates may "
            "be too high; give a longer --duration"
        )
    notes["throttle_grounds"] = throttle_onset(curve).grounds
    notes["time_to_power_cap_s"] = power_cap_onset(curve)
    seconds = time_to_throttle(curve)
    if is_contended:
        seconds = Absent(
            Reason.INVALID_DATA, "others used the processor, so its rate proves nothing"
        )
    figures = seconds, throttled_ratio(curve), sustained_power(curve)
    return dict(zip(FIELDS, figures, strict=True))


def note_contention(context: RunContext, windows: list[Window]) -> bool:
    """Records how much CPU time a CPU benchmark got, and returns whether others competed for it.

    Unlike a card, the CPU is never refused as busy.
    """
    if not (threads := context.client.device.threads):
        return False
    used = cores_used(windows)
    context.evidence["processor"] = {"threads": threads, "cpu_seconds_per_second": used}
    context.is_contended |= used < _FULL_USE * threads
    return context.is_contended


def _cool(context: RunContext) -> bool | Absent:
    """Waits for the idle temperature to level off, and returns whether it did."""
    context.progress.stage("cool")
    temperatures: list[float] = []
    for second in range(_MOST_COOLING_SECONDS):
        reading = context.sensor()
        context.check_safety(reading)
        if not isinstance(reading.temperature_c, Absent):
            temperatures = [*temperatures[-_FLAT_SECONDS:], reading.temperature_c]
        elif not temperatures:
            return reading.temperature_c
        if not second:
            context.progress.step("waiting for a flat idle temperature")
        if len(temperatures) > _FLAT_SECONDS and max(temperatures) - min(temperatures) <= 1:
            return True
        context.clock.sleep(1)
    context.warn(f"the idle temperature was still moving after {_MOST_COOLING_SECONDS} s")
    return False


def _load(
    context: RunContext, meter: Meter, points: list[Facts]
) -> tuple[list[LoadSample], list[Window]]:
    """Runs the load for its time, or until it is steady, and adds each sample to `points`."""
    curve: list[LoadSample] = []
    windows: list[Window] = []
    start, began = context.clock.monotonic(), 0.0
    while not curve or began < context.duration:
        second = [meter.window()]
        while second[-1].ended - start < int(began) + 1:
            second.append(meter.window())
        reading, rate = context.sensor(), statistics.median(window.rate for window in second)
        curve.append(LoadSample(began, second[-1].ended - start, rate, reading))
        windows += second
        points.append(point(curve[-1]))
        context.check_safety(reading)
        began = curve[-1].ended
        if context.ends_when_steady and _is_steady(context, curve):
            break
    return curve, windows


def _is_steady(context: RunContext, curve: list[LoadSample]) -> bool:
    is_cpu = context.client.device.is_cpu
    is_early = not is_cpu and curve[-1].ended < _UNSENSED_SECONDS
    if is_early and isinstance(temperature_slope(curve), Absent):
        return False
    return is_steady(curve, _STEADY_WITHIN["cpu" if is_cpu else "card"])


def point(sample: LoadSample) -> Facts:
    """Returns a sample as a point of a report's curve."""
    reading, reasons = sample.reading, sample.reading.throttle_reasons
    return {
        "t_s": sample.ended,
        "tops": sample.rate / 1e12,
        "temperature_c": reading.temperature_c,
        "power_w": reading.power_w,
        "clock_mhz": reading.clock_mhz,
        "throttle_reasons": reasons if isinstance(reasons, Absent) else list(reasons),
    }

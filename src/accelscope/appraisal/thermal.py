"""Heating a device from a cold start until it is steady."""

from __future__ import annotations

import statistics

from accelscope.appraisal import envelope
from accelscope.appraisal.envelope import Sample
from accelscope.appraisal.rates import Meter, Window, cores_used
from accelscope.appraisal.terms import Facts
from accelscope.appraisal.trial import STEADY_SECONDS, Trial
from accelscope.model.absent import Absent, Reason

FIELDS = ("time_to_throttle_s", "throttled_ratio", "sustained_power_w")
QUICK = Absent(
    Reason.NOT_REQUESTED, f"a sustained figure needs --duration {STEADY_SECONDS} or more"
)
_FLAT_SECONDS, _MOST_COOLING_SECONDS = 15, 120
_STEADY_WITHIN = {"card": 0.01, "cpu": 0.03}
_FULL_LOAD = 0.8  # Of the time. The device rests while the host checks a window.
_FULL_USE = 0.85  # Of the engine's threads. BLAS itself loses a few percent between calls.


def heat(trial: Trial, meter: Meter) -> Facts:
    """The thermal figures. The curve goes into the evidence even if the load fails."""
    trial.rig.prepare(meter.order)
    points: list[Facts] = []
    notes = trial.evidence["thermal"] = {"precision": meter.order.name, "curve": points}
    if not trial.is_quick:
        notes["idle_was_flat"] = _cool(trial)
    trial.progress.stage("load")
    trial.progress.step(f"{meter.order.name} under load")
    curve, windows = _load(trial, meter, points)
    notes["steady"] = _is_steady(trial, curve)
    is_contended = note_contention(trial, windows)
    if trial.is_quick:
        return dict.fromkeys(FIELDS, QUICK)
    busy = notes["busy_ratio"] = sum(w.batch.host_seconds for w in windows) / curve[-1].ended
    if busy < _FULL_LOAD:
        trial.warn(f"the load ran for only {busy:.0%} of its time, so a full one may run hotter")
    onset = envelope.throttle_onset(curve)
    notes["throttle_grounds"] = onset.grounds
    notes["time_to_power_cap_s"] = envelope.power_cap_onset(curve)
    seconds: float | Absent | None = onset.seconds
    if is_contended:
        seconds = Absent(
            Reason.INVALID_DATA, "others used the processor, so its rate proves nothing"
        )
    figures = seconds, envelope.throttled_ratio(curve), envelope.sustained_power(curve)
    return dict(zip(FIELDS, figures, strict=True))


def note_contention(trial: Trial, windows: list[Window]) -> bool:
    """A processor is never refused as busy. What we got of it is recorded."""
    if not (threads := trial.rig.device.threads):
        return False
    used = cores_used(windows)
    trial.evidence["processor"] = {"threads": threads, "cpu_seconds_per_second": used}
    trial.is_contended |= used < _FULL_USE * threads
    return trial.is_contended


def _cool(trial: Trial) -> bool | Absent:
    trial.progress.stage("cool")
    heats: list[float] = []
    for second in range(_MOST_COOLING_SECONDS):
        reading = trial.sensor()
        trial.look(reading)
        if not isinstance(reading.temperature_c, Absent):
            heats = [*heats[-_FLAT_SECONDS:], reading.temperature_c]
        elif not heats:
            return reading.temperature_c
        if not second:
            trial.progress.step("waiting for a flat idle temperature")
        if len(heats) > _FLAT_SECONDS and max(heats) - min(heats) <= 1:
            return True
        trial.clock.sleep(1)
    trial.warn(f"the idle temperature was still moving after {_MOST_COOLING_SECONDS} s")
    return False


def _load(trial: Trial, meter: Meter, points: list[Facts]) -> tuple[list[Sample], list[Window]]:
    curve: list[Sample] = []
    windows: list[Window] = []
    start, began = trial.clock.monotonic(), 0.0
    while not curve or (began < trial.duration and not _is_steady(trial, curve)):
        second = [meter.window()]
        while second[-1].ended - start < int(began) + 1:
            second.append(meter.window())
        reading, rate = trial.sensor(), statistics.median(window.rate for window in second)
        curve.append(Sample(began, second[-1].ended - start, rate, reading))
        windows += second
        points.append(_point(curve[-1]))
        trial.look(reading)
        began = curve[-1].ended
    return curve, windows


def _is_steady(trial: Trial, curve: list[Sample]) -> bool:
    return envelope.is_steady(curve, _STEADY_WITHIN["cpu" if trial.rig.device.is_cpu else "card"])


def _point(sample: Sample) -> Facts:
    reading, reasons = sample.reading, sample.reading.throttle_reasons
    return {
        "t_s": sample.ended,
        "tops": sample.rate / 1e12,
        "temperature_c": reading.temperature_c,
        "power_w": reading.power_w,
        "clock_mhz": reading.clock_mhz,
        "throttle_reasons": reasons if isinstance(reasons, Absent) else list(reasons),
    }

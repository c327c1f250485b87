"""Each precision's rate: first in a burst, then once more while the device is hot.

Whether matrix units did a product. True needs evidence.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from accelscope.appraisal import thermal
from accelscope.appraisal.context import RunContext
from accelscope.appraisal.protocol import ERROR_LIMITS, Facts, Unmeasured, WorkSpec
from accelscope.appraisal.timing import Meter, Rate
from accelscope.model.absent import Absent, Reason

# `xmma` says nothing: NVIDIA's plain Fp32 kernels carry it too.
_MATRIX = re.compile(r"tensorop|wmma|gmma|nvjet|_MI16|_MI32|_amx")
_VECTOR = re.compile(r"simt|ffma")
# Vector units gain less than this from a narrower type.
_TIMES_FP32 = {"Tf32": 5, "Fp16": 5, "Bf16": 5, "Fp8E4M3": 10, "Fp8E5M2": 10, "Int8": 10}


def verdict(precision: str, kernels: Sequence[str], times_fp32: float | None) -> tuple[bool, str]:
    """`times_fp32` is None on a processor, whose Int8 outruns Fp32 on vector units alone."""
    for words, answer in ((_MATRIX, True), (_VECTOR, False)):
        for kernel in kernels:
            if found := words.search(kernel):
                return answer, f"the kernel's name has {found[0].strip('_')}"
    if times_fp32 is not None and times_fp32 > _TIMES_FP32.get(precision, float("inf")):
        return True, f"it ran at {times_fp32:.1f} times the card's Fp32 rate"
    return False, "unknown"


HOT_SECONDS = 10
_LOADS = ("Bf16", "Fp16", "Fp32")
_NO_INT4 = Absent(Reason.UNSUPPORTED, "no engine has a product of 4-bit integers")
_NO_LOAD = "the device could not be heated"
_MOST_NAME_CHARACTERS = 200

Rates = dict[str, "Rate | Absent"]


def measure(trial: RunContext, budget_bytes: int) -> tuple[list[Facts], Facts]:
    """The report's `throughput` and `thermal`. All products are held ready, so no heat is lost."""
    meters = {name: Meter(trial, WorkSpec(name, budget_bytes)) for name in ERROR_LIMITS}
    trial.progress.stage("burst")
    bursts: Rates = {}
    for name, meter in meters.items():
        trial.progress.step(f"trying {name}")
        bursts[name] = trial.attempt(name, partial(meter.rate, min(trial.duration / 5, 2)))
    envelope, not_hot = _heat(trial, meters, bursts)
    passing = {name: rate for name, rate in bursts.items() if isinstance(rate, Rate)}
    hot: Rates = dict(bursts)
    trial.progress.stage("hot", 0 if not_hot else HOT_SECONDS * len(passing))
    for name in passing:
        if not not_hot:
            trial.progress.step(f"{name} while hot")
        hot[name] = not_hot or trial.attempt(name, partial(meters[name].rate, HOT_SECONDS))
        if not (not_hot or trial.stopped or trial.rig.is_running):
            trial.warn(f"the engine was restarted after {name}, so the device may have cooled")
    entries: dict[str, Facts] = {
        name: {"precision": name, "tops": rate} for name, rate in {**hot, "Int4": _NO_INT4}.items()
    }
    trial.evidence["throughput"] = []
    for name, burst in passing.items():
        rate = hot[name]
        if isinstance(rate, Absent) and rate.reason is Reason.INVALID_DATA:
            continue  # A precision that went wrong has no burst rate either.
        notes = _notes(trial, meters[name], burst, rate, passing.get("Fp32"))
        trial.evidence["throughput"].append(notes)
        if isinstance(rate, Rate):
            entries[name] |= {"tops": rate.median / 1e12, "matrix_engine": notes["matrix_engine"]}
    return list(entries.values()), envelope


def _heat(
    trial: RunContext, meters: dict[str, Meter], bursts: Rates
) -> tuple[Facts, Absent | None]:
    """With the fastest load, or failing that the next. Also says why the device is not hot."""
    rates = {name: rate.median for name in _LOADS if isinstance(rate := bursts[name], Rate)}
    why = bursts["Fp32"]
    for name in sorted(rates, key=rates.__getitem__, reverse=True):
        figures = trial.attempt(name, partial(thermal.heat, trial, meters[name]))
        if not isinstance(figures, Absent):
            return figures, thermal.QUICK if trial.is_quick else None
        why = figures
        if not trial.stopped:
            bursts[name] = figures
    assert isinstance(why, Absent)
    # What was wrong with the load says nothing against the other precisions' burst rates.
    reason = Reason.NO_BASELINE if why.reason is Reason.INVALID_DATA else why.reason
    not_hot = trial.stopped or Absent(reason, f"{_NO_LOAD}: {why.detail}")
    return dict.fromkeys(thermal.FIELDS, not_hot), not_hot


def _notes(
    trial: RunContext, meter: Meter, burst: Rate, hot: Rate | Absent, fp32: Rate | None
) -> Facts:
    name, device = meter.order.name, trial.rig.device
    shown = hot if isinstance(hot, Rate) else burst
    trial.spreads[f"throughput.{name}"] = shown.spread
    kernels = _kernel_names(trial, meter) if device.engine == "torch" else []
    times_fp32 = burst.median / fp32.median if fp32 and not device.is_cpu else None
    is_matrix, grounds = verdict(name, kernels or [], times_fp32)
    if device.engine == "opencl":
        is_matrix, grounds = False, "OpenCL C reaches vector units only"
    start = shown.windows[0].ended - shown.windows[0].batch.host_seconds
    return {
        **shown.facts,
        "precision": name,
        "burst_tops": burst.median / 1e12,
        "matrix_engine": is_matrix,
        "matrix_engine_grounds": grounds,
        **({"kernels": kernels} if kernels else {}),
        "check_error": max(burst.error, shown.error),
        "curve": [{"t_s": w.ended - start, "tops": w.rate / 1e12} for w in shown.windows],
    }


def _kernel_names(trial: RunContext, meter: Meter) -> list[str]:
    """This comes last: a profiler slows what follows it, and in some containers it crashes."""
    if trial.stopped or "profiler_failed" in trial.evidence:
        return []
    trial.progress.step(f"asking which kernel ran {meter.order.name}")
    try:
        trial.rig.prepare(meter.order)
        names: list[str] = trial.rig.ask("kernel_names", meter.order)
    except Unmeasured as problem:
        trial.evidence["profiler_failed"] = problem.absent.detail
        return []
    return [name[:_MOST_NAME_CHARACTERS] for name in names]

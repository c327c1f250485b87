"""Measures the throughput at each precision: first in a burst, then on the hot device."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from accelscope.appraisal import thermal
from accelscope.appraisal.context import RunContext
from accelscope.appraisal.protocol import ERROR_LIMITS, WITH_MEMORY, Facts, Unmeasured, WorkSpec
from accelscope.appraisal.timing import Meter, Rate
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import GIB

# `xmma` says nothing: NVIDIA's plain Fp32 kernels carry it too. cuBLAS names a tensor kernel by its
# instruction's shape, as in s1688gemm or tensor16x8x32, and a vector kernel sgemm or hgemm.
_MATRIX = re.compile(
    r"tensorop|tensor\d+x\d+x\d+|[shi](?:884|1688|8816|16816|16832)gemm"
    r"|wmma|gmma|nvjet|_MI16|_MI32|_amx"
)
_VECTOR = re.compile(r"simt|ffma|_[sh]gemm_")
# Vector units gain at most 2 from a 16-bit type, and 4 from an 8-bit type.
_TIMES_FP32 = {"Fp16": 2.5, "Bf16": 2.5, "Fp8E4M3": 5, "Fp8E5M2": 5, "Int8": 5}
_MOST_PRODUCT_BYTES = 4 * GIB
HOT_SECONDS = 10
_LOADS = ("Bf16", "Fp16", "Fp32")
_NO_INT4 = Absent(Reason.UNSUPPORTED, "only --engine cuda multiplies 4-bit integers")
_NO_LOAD = "the device could not be heated"
_MOST_NAME_CHARACTERS = 200
Rates = dict[str, "Rate | Absent"]


def uses_matrix_units(
    precision: str, kernels: Sequence[str], times_fp32: float | None
) -> tuple[bool | None, str]:
    """Decides whether matrix units ran the product, and says why. Without evidence, returns None.

    `times_fp32` is the speed-up over Fp32. It is None on a CPU, whose Int8 is much faster than its
    Fp32 even on vector units.
    """
    for words, answer in ((_MATRIX, True), (_VECTOR, False)):
        for kernel in kernels:
            if found := words.search(kernel):
                return answer, f"the kernel's name has {found[0].strip('_')}"
    if times_fp32 is not None and precision == "Tf32":
        return True, "only a card's matrix units multiply in Tf32"
    if times_fp32 is not None and times_fp32 > _TIMES_FP32.get(precision, float("inf")):
        return True, f"it ran at {times_fp32:.1f} times the card's Fp32 rate"
    return None, "unknown"


def product_bytes(share_bytes: int) -> int:
    """Sizes one product. All are held at once, in less than half of the free memory."""
    return min(share_bytes // 4, _MOST_PRODUCT_BYTES)


def heaviest(context: RunContext) -> str | None:
    """Returns the fastest of the precisions that heat a device and that `measure` found correct."""
    rates = {each["precision"]: each["burst_tops"] for each in context.evidence["throughput"]}
    return max((name for name in _LOADS if name in rates), key=rates.__getitem__, default=None)


def measure(context: RunContext, budget_bytes: int) -> tuple[list[Facts], Facts]:
    """Returns the report's `throughput` and `thermal` sections.

    All products stay allocated, so that the device does not cool between them.
    """
    names = [*ERROR_LIMITS, *["Int4"] * (context.client.device.engine == "cuda")]
    meters = {name: Meter(context, WorkSpec(name, budget_bytes)) for name in names}
    context.progress.stage("burst")
    bursts: Rates = {}
    for name, meter in meters.items():
        context.progress.step(f"trying {name}")
        bursts[name] = context.attempt(name, partial(meter.rate, min(context.duration / 5, 2)))
    envelope, not_hot = _heat(context, meters, bursts)
    passing = {name: rate for name, rate in bursts.items() if isinstance(rate, Rate)}
    hot: Rates = dict(bursts)
    context.progress.stage("hot", 0 if not_hot else HOT_SECONDS * len(passing))
    for name in passing:
        if not not_hot:
            context.progress.step(f"{name} while hot")
        hot[name] = not_hot or context.attempt(name, partial(meters[name].rate, HOT_SECONDS))
        if not (not_hot or context.stopped or context.client.is_running):
            context.warn(f"the engine was restarted after {name}, so the device may have cooled")
    entries: dict[str, Facts] = {
        name: {"precision": name, "tops": rate} for name, rate in hot.items()
    }
    entries.setdefault("Int4", {"precision": "Int4", "tops": _NO_INT4})
    context.evidence["throughput"] = []
    for name, burst in passing.items():
        rate = hot[name]
        if isinstance(rate, Absent) and rate.reason is Reason.INVALID_DATA:
            continue  # A precision that went wrong has no burst rate either.
        notes = _notes(context, meters[name], burst, rate, passing.get("Fp32"))
        context.evidence["throughput"].append(notes)
        if isinstance(rate, Rate):
            # The format requires a boolean here, so only the evidence can say "unknown".
            is_matrix = bool(notes["matrix_engine"])
            entries[name] |= {"tops": rate.median / 1e12, "matrix_engine": is_matrix}
    return list(entries.values()), envelope


def _heat(
    context: RunContext, meters: dict[str, Meter], bursts: Rates
) -> tuple[Facts, Absent | None]:
    """Heats the device with the fastest precision that works.

    Returns the thermal figures, and why the device is not hot if it is not.
    """
    rates = {name: rate.median for name in _LOADS if isinstance(rate := bursts[name], Rate)}
    why = bursts["Fp32"]
    for name in sorted(rates, key=rates.__getitem__, reverse=True):
        figures = context.attempt(name, partial(_heat_with, context, meters[name]))
        if not isinstance(figures, Absent):
            return figures, thermal.QUICK if context.is_quick else None
        why = figures
        if not context.stopped:
            bursts[name] = figures
    assert isinstance(why, Absent)
    # What was wrong with the load says nothing against the other precisions' burst rates.
    reason = Reason.NO_BASELINE if why.reason is Reason.INVALID_DATA else why.reason
    not_hot = context.stopped or Absent(reason, f"{_NO_LOAD}: {why.detail}")
    return dict.fromkeys(thermal.FIELDS, not_hot), not_hot


def _heat_with(context: RunContext, meter: Meter) -> Facts:
    spec = heating_spec(context, meter.spec)
    return thermal.heat(context, meter if spec == meter.spec else Meter(context, spec))


def heating_spec(context: RunContext, product: WorkSpec) -> WorkSpec:
    """Chooses the workload that heats a device. The CUDA engine's plain loops leave memory cool."""
    if context.client.device.engine != "cuda":
        return product
    spec = product._replace(name=product.name + WITH_MEMORY)
    try:
        context.client.prepare(spec)
    except Unmeasured as problem:
        if problem.is_fault:
            raise
        context.warn(f"the memory was idle while the card was heated: {problem.absent.detail}")
        return product
    return spec


def _notes(
    context: RunContext, meter: Meter, burst: Rate, hot: Rate | Absent, fp32: Rate | None
) -> Facts:
    """Returns one precision's entry in the report's evidence."""
    name, device = meter.spec.name, context.client.device
    shown = hot if isinstance(hot, Rate) else burst
    context.spreads[f"throughput.{name}"] = shown.spread
    kernels = _kernel_names(context, meter) if device.engine == "torch" else []
    times_fp32 = burst.median / fp32.median if fp32 and not device.is_cpu else None
    is_matrix, grounds = uses_matrix_units(name, kernels or [], times_fp32)
    if device.engine == "opencl":
        is_matrix, grounds = False, "OpenCL C reaches vector units only"
    if "matrix_engine" in shown.facts:
        is_matrix, grounds = shown.facts["matrix_engine"], shown.facts["matrix_engine_grounds"]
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


def _kernel_names(context: RunContext, meter: Meter) -> list[str]:
    """Asks the profiler which kernels ran.

    This comes last, because a profiler slows later work and crashes in some containers.
    """
    if context.stopped or "profiler_failed" in context.evidence:
        return []
    context.progress.step(f"asking which kernel ran {meter.spec.name}")
    try:
        context.client.prepare(meter.spec)
        names: list[str] = context.client.ask("kernel_names", meter.spec)
    except Unmeasured as problem:
        context.evidence["profiler_failed"] = problem.absent.detail
        return []
    return [name[:_MOST_NAME_CHARACTERS] for name in names]

"""Checks that a slice's memory cap and compute limit are enforced.

No query shows either. The memory cap is tested by allocating, also next to a second slice, and the
compute limit by comparing rates.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.model.units import MIB
from accelscope.preflight.options import PreflightOptions
from accelscope.preflight.results import MEASURED, OK, SIMULATED, PreflightFinding, mib, verdict
from accelscope.preflight.sizing import excess_over
from accelscope.probe.client import Probe, ProbeError, ProbeRate
from accelscope.vendors.common.compute import ComputeRuntime

_FILLING_STEPS = 8
_IDLE_PERCENT = 10
_NOT_SUPPORTED = 801  # CUDA's code.
_WORKLOAD_TIMEOUTS = 5
# Half of a Hygon card's CUs ran at 60% of the whole, and a quarter at 26%.
_SLACK_FACTOR, _SLACK = 1.3, 0.05


def size_under_cap(cap_bytes: int) -> int:
    """Returns half the cap, which surely fits: the context counts too, and MetaX keeps 415 MiB."""
    return cap_bytes // 2 // MIB * MIB


def check_quota(
    probe: Probe, runtime: ComputeRuntime, cap: int, free_on_card: Callable[[], int | None]
) -> PreflightFinding:
    """Checks that an allocation under the cap succeeds, and that a second one past it is refused.

    The second would fit by itself, which catches a cap that checks only each allocation's size. The
    probe keeps the first allocation.
    """
    held = size_under_cap(cap)
    rest = cap + excess_over(cap) - held
    evidence: dict[str, Any] = {"memoryLimitBytes": cap, "underBytes": held}
    evidence |= {"pastBytes": held + rest, "reportedTotalBytes": (total := _total(probe))}
    if refusal := refusal_of(probe, held):
        detail = f"{mib(held)} were refused under a cap of {mib(cap)}: {refusal}"
        if (free := free_on_card()) is not None and free < held:
            return PreflightFinding(
                OK, SIMULATED, f"not observed: others filled the card; {detail}", evidence
            )
        return verdict(False, detail, evidence | {"refusal": str(refusal)})
    if not (refusal := refusal_of(probe, rest)):
        probe.free(keep=1)
        detail = f"the probe holds {mib(held + rest)} under a cap of {mib(cap)}"
        if total is not None and total <= cap:
            detail += ": the cap is reported, and not enforced"
        return verdict(False, detail, evidence)
    free = free_on_card()
    evidence |= {"refusal": str(refusal), "cardFreeBytes": free}
    if runtime.out_of_memory and refusal.code not in runtime.out_of_memory:
        return verdict(False, f"past the cap, {refusal}, which is not out of memory", evidence)
    if free is None or free < rest:
        detail = f"not observed: {refusal}, but the card itself may have been full by then"
        return PreflightFinding(OK, SIMULATED, detail, evidence)
    detail = f"under a cap of {mib(cap)}, {mib(held)} were given and {mib(held + rest)} refused"
    return verdict(True, detail, evidence)


def check_quota_after_exec(
    first: PreflightFinding,
    allocate: Callable[[int], None],
    runtime: ComputeRuntime,
    free_on_card: Callable[[], int | None],
) -> PreflightFinding:
    """Repeats the refused allocation of `check_quota` in a process without the plan's variables.

    `podman exec` starts such a process. The first probe still holds its half, which also catches a
    cap that applies to each process separately.
    """
    if (first.state, first.depth) != (OK, MEASURED):
        return first
    evidence, who = dict(first.evidence), "a second process without the slice's variables"
    cap, past = evidence["memoryLimitBytes"], evidence["pastBytes"]
    try:
        allocate(rest := past - evidence["underBytes"])
    except ProbeError as error:
        if error.is_fatal:
            raise
        refusal = error
    else:
        detail = f"{who}, as `podman exec` starts one, took the slice to {mib(past)}"
        return verdict(False, f"{detail} under a cap of {mib(cap)}", evidence)
    evidence["secondProcessRefusal"] = str(refusal)
    codes = runtime.out_of_memory
    if refusal.kind != "returned" or (codes and refusal.code not in codes):
        return PreflightFinding(OK, SIMULATED, f"not observed in {who}: {refusal}", evidence)
    if (free := free_on_card()) is None or free < rest:
        detail = f"not observed in {who}: {refusal}, but the card itself may have been full by then"
        return PreflightFinding(OK, SIMULATED, detail, evidence)
    return verdict(True, f"{first.detail}, also to {who}", evidence)


def check_co_tenancy(
    first: Probe,
    first_cap: int,
    second: Probe,
    second_cap: int,
    test_second: Callable[[], PreflightFinding],
) -> PreflightFinding:
    """Checks that two slices on a card do not take from each other's caps.

    The first probe already holds half of its cap. It fills the rest, and the second slice must
    still pass its own quota check.
    """
    held, step = size_under_cap(first_cap), size_under_cap(first_cap) // _FILLING_STEPS
    while held + step <= first_cap and not refusal_of(first, step):
        held += step
    own = test_second()
    evidence = {"firstLimitBytes": first_cap, "firstHeldBytes": held, "second": own.evidence}
    first.free(keep=1)
    detail = f"beside a slice that holds {mib(held)} of its {mib(first_cap)}: {own.detail}"
    if (own.state, own.depth) != (OK, MEASURED):
        return own._replace(detail=detail, evidence=evidence)
    # In reverse: what the second holds must not come out of the first's cap.
    again = held - size_under_cap(first_cap) - step
    if again > 0 and (refusal := refusal_of(first, again)):
        second_held = mib(size_under_cap(second_cap))
        lost = f"while the second holds {second_held}, the first is refused its own"
        return verdict(False, f"{lost}: {refusal}", evidence)
    first.free(keep=1)
    second.free()
    return verdict(True, detail, evidence)


def _total(probe: Probe) -> int | None:
    try:
        return probe.memory().total_bytes
    except ProbeError as error:
        if error.is_fatal:
            raise
        return None


def refusal_of(probe: Probe, size_bytes: int) -> ProbeError | None:
    """Allocates, and returns the runtime's refusal, or None if the allocation succeeded."""
    try:
        probe.allocate(size_bytes)
    except ProbeError as error:
        if error.kind != "returned":
            raise
        return error
    return None


def why_not_alone(card: Accelerator) -> str | None:
    """Returns why others may be computing on the card, or None.

    Measuring a rate would slow them down, and their work would distort the rate.
    """
    if isinstance(card.slices, Absent) or card.slices:
        return "other slices have a claim on the card's time"
    load = card.cores_utilization_percent
    if card.processes == () and not card.processes_incomplete:
        return None
    if isinstance(load, Absent):
        return f"others may be computing: the card's load is {load}"
    return f"others keep the card {load:g}% busy" if load > _IDLE_PERCENT else None


def measure(options: PreflightOptions, probes: Sequence[Probe]) -> list[ProbeRate]:
    """Measures the compute rates of all probes at the same time."""
    if options.workload:
        for probe in probes:
            probe.start_workload(options.workload)
        return [probe.rate((_WORKLOAD_TIMEOUTS - 1) * options.probe_timeout) for probe in probes]
    for probe in probes:
        probe.compute(0)  # Load first: an import takes seconds, so the runs would not overlap.
    for probe in probes:
        probe.start_computing(options.seconds, options.seconds)
    rates = [probe.rate(2 * options.seconds) for probe in probes]
    if len(probes) == 1 and rates[0].engine == "ptx":
        return [rates[0]._replace(by_graph=_graph_rate(probes[0], options.seconds))]
    return rates


def _graph_rate(probe: Probe, seconds: float) -> float | str:
    """Measures launches of a graph, which a limit on plain launches can miss."""
    try:
        return probe.compute_by_graph(seconds, seconds)
    except ProbeError as error:
        if error.kind != "missing" and error.code != _NOT_SUPPORTED:
            raise
        return str(error)


def check_compute_limit(
    rate: ProbeRate, percent: int, other: ProbeRate, other_percent: int = 100
) -> PreflightFinding:
    """Checks that a slice runs at about its share of `other`, a whole card or a larger slice."""
    ratio, share = rate.per_second / other.per_second, percent / other_percent
    most = min(share * _SLACK_FACTOR + _SLACK, (share + 1) / 2)
    whose = "a whole card's" if other_percent == 100 else f"a {other_percent}% slice's"
    detail = f"a {percent}% slice ran at {ratio:.0%} of {whose} rate ({rate.engine})"
    evidence: dict[str, Any] = {
        "engine": rate.engine,
        "percents": [percent, other_percent],
        "rates": [rate.per_second, other.per_second],
        "ratio": ratio,
        "highestRatio": most,
    }
    holds = ratio <= most
    if isinstance(rate.by_graph, str) or isinstance(other.by_graph, str):
        why = rate.by_graph if isinstance(rate.by_graph, str) else other.by_graph
        evidence |= {"graphRatio": None, "graphAbsent": why}
    else:
        evidence["graphRatio"] = by_graph = rate.by_graph / other.by_graph
        detail += f", and at {by_graph:.0%} by graph launches"
        holds = holds and by_graph <= most
    return verdict(holds, detail if holds else f"{detail}; at most {most:.0%} would pass", evidence)


def check_compute_weight(rates: Sequence[ProbeRate], weights: Sequence[int]) -> PreflightFinding:
    """Checks that two competing slices' rates have a ratio nearer to their weights' than to 1."""
    ratio, least = rates[0].per_second / rates[1].per_second, (weights[0] / weights[1]) ** 0.5
    detail = (
        f"competing slices of weights {weights[0]} and {weights[1]} ran at "
        f"{ratio:.2f} to 1 ({rates[0].engine})"
    )
    evidence = {
        "engine": rates[0].engine,
        "weights": list(weights),
        "rates": [rate.per_second for rate in rates],
        "ratio": ratio,
        "lowestRatio": least,
    }
    holds = ratio >= least
    return verdict(holds, detail if holds else f"{detail}; {least:.2f} to 1 would pass", evidence)

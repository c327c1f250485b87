"""Does the compute limit take effect? No query shows it, so rates are compared."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.preflight.brief import Brief
from accelscope.preflight.rows import Finding, verdict
from accelscope.probe.session import Probe, Rate

_IDLE_PERCENT = 10
_WORKLOAD_DEADLINES = 5
# Half of a Hygon card's CUs ran at 60% of the whole, and a quarter at 26%.
_SLACK_FACTOR, _SLACK = 1.3, 0.05


def why_not_alone(card: Accelerator) -> str | None:
    """A whole card's rate takes time from its users, and theirs would spoil ours."""
    if isinstance(card.slices, Absent) or card.slices:
        return "other slices have a claim on the card's time"
    load = card.cores_utilization_percent
    if card.processes == () and not card.processes_incomplete:
        return None
    if isinstance(load, Absent):
        return f"others may be computing: the card's load is {load}"
    return f"others keep the card {load:g}% busy" if load > _IDLE_PERCENT else None


def measure(brief: Brief, probes: Sequence[Probe]) -> list[Rate]:
    """All at the same time."""
    if brief.workload:
        for probe in probes:
            probe.start_workload(brief.workload)
        return [probe.rate((_WORKLOAD_DEADLINES - 1) * brief.deadline) for probe in probes]
    for probe in probes:
        probe.compute(0)  # An import takes seconds, and would keep them from overlapping.
    for probe in probes:
        probe.start_computing(brief.seconds, brief.seconds)
    return [probe.rate(2 * brief.seconds) for probe in probes]


def limit(rate: Rate, percent: int, other: Rate, other_percent: int = 100) -> Finding:
    """`other` is a whole card's, or else a larger slice's."""
    ratio, share = rate.per_second / other.per_second, percent / other_percent
    most = min(share * _SLACK_FACTOR + _SLACK, (share + 1) / 2)
    whose = "a whole card's" if other_percent == 100 else f"a {other_percent}% slice's"
    detail = f"a {percent}% slice ran at {ratio:.0%} of {whose} rate ({rate.engine})"
    evidence = {
        "engine": rate.engine,
        "percents": [percent, other_percent],
        "rates": [rate.per_second, other.per_second],
        "ratio": ratio,
        "highestRatio": most,
    }
    holds = ratio <= most
    return verdict(holds, detail if holds else f"{detail}; at most {most:.0%} would pass", evidence)


def weight(rates: Sequence[Rate], weights: Sequence[int]) -> Finding:
    """It passes if the ratio is nearer to that of the weights than to 1."""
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

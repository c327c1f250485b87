"""The verdict of a run: one for each device that it was meant to measure, then one for all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelscope.appraisal.protocol import Facts
from accelscope.appraisal.targets import Discovery
from accelscope.appraisal.telemetry import Telemetry
from accelscope.model.absent import Absent
from accelscope.model.health import FAULT
from accelscope.model.snapshot import Accelerator, label_of
from accelscope.model.units import counted
from accelscope.model.verdict import Outcome, Verdict, judge
from accelscope.sampling.health_check import NOT_PROVEN

_MEASURED = "measured, with right results"


class Judged(NamedTuple):
    device: str  # Its address in the reports, or else the name that it is known by.
    outcome: Outcome


def health_faults(watch: Telemetry, card: Accelerator | None) -> list[str]:
    return _health(watch, card, FAULT)


def not_measured(device: str, failures: Sequence[str], why: str) -> Judged:
    return Judged(device, judge(failures, [why], ""))


def measured(
    device: str, capability: Facts, evidence: Facts, watch: Telemetry, card: Accelerator | None
) -> Judged:
    """Results are only known to be right if a product and the memory were both checked."""
    failures, unproven = list(evidence["failures"]), _health(watch, card, NOT_PROVEN)
    if not evidence["throughput"]:
        unproven.append(f"no rate was measured: Fp32 is {capability['throughput'][0]['tops']}")
    if isinstance(errors := capability["memory"]["errors_observed"], Absent):
        unproven.append(f"its memory was not tested: {errors.detail}")
    elif errors:
        failures.append(f"the memory test saw errors ({errors})")
    return Judged(device, judge(failures, unproven, _MEASURED))


def unreached(found: Discovery, watch: Telemetry) -> Iterator[Judged]:
    """What the run was meant to measure, and cannot even try."""
    for name, why in found.unfound.items():
        yield not_measured(name, [why], why)
    for card in found.missed:
        name = label_of(card)
        why = f"no engine reaches it{found.excuses_text}; install one, or choose with --device"
        yield not_measured(name, health_faults(watch, card), why)
    for name, why in found.unlisted.items():
        yield not_measured(name, (), why)


def outcome(devices: Sequence[Judged], why_empty: Sequence[str]) -> Outcome:
    def of(verdict: Verdict) -> list[str]:
        return [f"{name}: {its.summary}" for name, its in devices if its.verdict is verdict]

    unproven = of(Verdict.NOT_PROVEN)
    if not devices:
        unproven.append(f"there is nothing to measure ({'; '.join(why_empty) or 'no device'})")
    return judge(of(Verdict.FAILED), unproven, f"{counted(len(devices), 'device')} {_MEASURED}")


def _health(watch: Telemetry, card: Accelerator | None, severity: str) -> list[str]:
    return [one.detail for one in watch.health(card) if one.severity == severity] if card else []

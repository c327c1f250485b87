"""Decides whether an appraisal passed, failed or proved nothing, by device and overall."""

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
from accelscope.reports.failures import recorded_failures

_MEASURED = "measured, with correct results"
_NARROW = "had {width_lanes} of {width_max_lanes} PCIe lanes under load"


class DeviceVerdict(NamedTuple):
    """One device's verdict."""

    device: str  # Its address in the reports, or else the name that it is known by.
    outcome: Outcome
    caveat: str | None = None  # What does not fail the device here, but does in `accept`.


def health_faults(telemetry: Telemetry, card: Accelerator | None) -> list[str]:
    return [one.detail for one in telemetry.health(card) if one.severity == FAULT] if card else []


def not_measured(device: str, failures: Sequence[str], why: str) -> DeviceVerdict:
    return DeviceVerdict(device, judge(failures, [why], ""))


def measured(device: str, capability: Facts, evidence: Facts) -> DeviceVerdict:
    """Judges a measured device. It passes only if a matrix product and its memory were checked."""
    errors = capability["memory"]["errors_observed"]
    unproven = list(evidence.get("health", {}).get("unread", ()))
    if not evidence["throughput"]:
        unproven.append(f"no rate was measured: Fp32 is {capability['throughput'][0]['tops']}")
    if isinstance(errors, Absent):
        unproven.append(f"its memory was not tested: {errors.detail}")
    if (burn := evidence.get("burn")) and not burn["completed"]:
        unproven.append(f"its burn-in was not completed: {burn['ended_by']}")
    link = evidence.get("health", {}).get("pcie", {})
    # A slot may be narrow by design, which only a comparison with another card can show.
    caveat = _NARROW.format_map(link) if link.get("is_narrow") is True else None
    passed = f"{_MEASURED}, but it {caveat}" if caveat else _MEASURED
    return DeviceVerdict(
        device, judge(recorded_failures(errors, evidence), unproven, passed), caveat
    )


def unreached(found: Discovery, telemetry: Telemetry) -> Iterator[DeviceVerdict]:
    """Judges the devices that the run should have measured, but that no engine reaches."""
    for name, why in found.unresolved_names.items():
        yield not_measured(name, [why], why)
    for card in found.unreachable_cards:
        name = label_of(card)
        why = f"no engine reaches it{found.engine_problems_text}; "
        why += "install one, or choose with --device"
        yield not_measured(name, health_faults(telemetry, card), why)
    for name, why in found.incomplete_lists.items():
        yield not_measured(name, (), why)


def outcome(devices: Sequence[DeviceVerdict], engine_problems: Sequence[str]) -> Outcome:
    """Combines the devices' verdicts. A run with no device is not proven."""

    def of(verdict: Verdict) -> list[str]:
        found = [(name, its.summary) for name, its, _ in devices if its.verdict is verdict]
        if not found:
            return []
        others = ", ".join(name for name, _ in found[1:])
        also = f"; also {'failed' if verdict is Verdict.FAILED else 'not proven'}: {others}"
        return [": ".join(found[0]) + also * bool(others)]

    unproven = of(Verdict.NOT_PROVEN)
    if not devices:
        unproven.append(
            f"there is nothing to measure ({'; '.join(engine_problems) or 'no device'})"
        )
    passed = f"{counted(len(devices), 'device')} {_MEASURED}"
    if caveats := [f"{name} {caveat}" for name, _, caveat in devices if caveat]:
        passed += f", but {' and '.join(caveats)}, which `accelscope accept` fails"
    return judge(of(Verdict.FAILED), unproven, passed)

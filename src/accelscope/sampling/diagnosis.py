"""Collects what `accelscope doctor` reports: where each backend looked, its calls, and fixes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES
from accelscope.host.procfs import SEE_OTHERS, hidden_processes, shows_initial_namespace
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Backend, BackendState, Owner, Process, label_of
from accelscope.sampling.backend import BackendTracker
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS
from accelscope.vendors.common import limiter
from accelscope.vendors.common.kernel_cap import dmem_regions
from accelscope.vendors.common.locate import candidates

_KERNEL_LOG = "read the kernel's log (dmesg)"
_FIXES = {
    Reason.NO_SYMBOL: "The library lacks some calls. A newer driver may have them.",
    Reason.DRIVER_ERROR: f"Check that the kernel driver is loaded, and {_KERNEL_LOG}.",
    Reason.VERSION_MISMATCH: (
        "The library and the kernel driver differ, as after an upgrade. "
        "Reload the kernel module, or reboot."
    ),
    Reason.DEVICE_LOST: f"A card fell off the bus: {_KERNEL_LOG}, then reset it or reboot.",
    Reason.TIMED_OUT: (
        f"A call did not return. Raise --timeout if the driver is only slow; else {_KERNEL_LOG}."
    ),
    Reason.CRASHED: "The vendor's code crashed. Report the call named here to the vendor.",
    Reason.INVALID_DATA: "The driver gave an impossible value. Check for a newer driver.",
    Reason.TRUNCATED: "A list grew faster than it could be read. Try again.",
    Reason.SUSPENDED: "Nothing: a sleeping card is read again when something else wakes it.",
    Reason.OTHER_NAMESPACE: "Run in the host's pid namespace (--pid=host, hostPID: true).",
}


@dataclass(frozen=True, slots=True)
class CallAnswer:
    """One call log entry, with the cards that gave this answer."""

    source: str  # An entry point or a file.
    answer: str
    cards: tuple[str, ...]  # Empty if it was asked of the driver as a whole.


@dataclass(frozen=True, slots=True)
class BackendReport:
    """One backend's part of the diagnosis."""

    name: str
    state: BackendState
    reason: Reason | None
    detail: str | None
    advice: tuple[str, ...]
    looked_in: tuple[str, ...]
    cards: tuple[str, ...]
    answers: tuple[CallAnswer, ...]


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """The whole report. Its field names are the keys of `doctor`'s JSON."""

    node: str
    host: tuple[str, ...]
    backends: tuple[BackendReport, ...]


def diagnose(sampler: Sampler) -> Diagnosis:
    """Reads the machine once, and reports on every backend."""
    snapshot = sampler.sample(BASELINE_SECONDS)
    pairs = zip(sampler.trackers, snapshot.backends, strict=True)
    reports = tuple(_report(sampler, tracker, backend) for tracker, backend in pairs)
    return Diagnosis(snapshot.node, tuple(_host_facts(sampler.host)), reports)


def _host_facts(host: Host) -> Iterator[str]:
    yield f"Linux {os.uname().release}, host root {host.path('/')}, uid {os.geteuid()}"
    if os.geteuid() != 0:
        yield f"Other users' DRM clients and container names may be refused: {SEE_OTHERS}."
    if not shows_initial_namespace(host):
        yield f"This is not the host's pid namespace. {_FIXES[Reason.OTHER_NAMESPACE]}"
    if hidden := hidden_processes(host):
        yield f"{hidden.detail}."
    if why := limiter.why_missing():
        yield f"Slices and runs on NVIDIA, Iluvatar and AMD need --preload-library: {why}."
    if regions := dmem_regions(host):
        yield f"The kernel can cap the use of this device memory: {', '.join(regions)}."


def _report(sampler: Sampler, tracker: BackendTracker, backend: Backend) -> BackendReport:
    own = [(card, state) for card, seen_by, state in sampler.states if seen_by is tracker]
    asked: dict[tuple[str, str], list[str]] = {}
    for pair in tracker.supervisor.listing.answers.items() if tracker.supervisor else ():
        asked[pair] = []
    for card, state in own:
        for pair in state.answers.items() if state.answers else ():
            asked.setdefault(pair, []).append(label_of(card))
    order = list(dict.fromkeys(source for source, _ in asked))
    answers = [
        CallAnswer(source, answer, tuple(cards)) for (source, answer), cards in asked.items()
    ]
    absences = [why for card, _ in own for why in _absent_figures(card)]
    if backend.reason and backend.detail:
        absences.insert(0, Absent(backend.reason, backend.detail))
    return BackendReport(
        backend.name,
        backend.state,
        backend.reason,
        backend.detail,
        advice=tuple(_advice(tracker, absences)),
        looked_in=tuple(_searched_paths(sampler.host, tracker)),
        cards=tuple(_describe(card) for card, _ in own),
        answers=tuple(sorted(answers, key=lambda answer: order.index(answer.source))),
    )


def _searched_paths(host: Host, tracker: BackendTracker) -> Iterator[str]:
    if vendor := tracker.vendor:
        yield f"{host.path(DEVICES)} for vendor {vendor.pci_vendor:#06x}"
        for name in candidates(vendor.sonames, vendor.directories, host):
            yield name if "/" in name else f"{name} on the loader's path"
    if not vendor or not vendor.sonames:
        yield from map(
            host.path, ("/sys/class/drm", "/sys/class/kfd" if vendor else "/sys/class/accel")
        )


def _absent_figures(card: Accelerator) -> Iterator[Absent]:
    processes = () if isinstance(card.processes, Absent) else card.processes
    owners = [p.owner for p in processes if p.owner and not isinstance(p.owner, Absent)]
    holders: list[Accelerator | Process | Owner] = [card, *processes, *owners]
    for holder in holders:
        values = (getattr(holder, declared.name) for declared in fields(holder))
        yield from (value for value in values if isinstance(value, Absent))


def _advice(tracker: BackendTracker, absences: list[Absent]) -> Iterator[str]:
    first_of_each: dict[Reason, Absent] = {}
    for why in absences:
        first_of_each.setdefault(why.reason, why)
    for reason, why in first_of_each.items():
        if reason is Reason.NO_LIBRARY and tracker.vendor:
            elsewhere = " If the library is elsewhere, add its folder to LD_LIBRARY_PATH."
            is_the_library = tracker.presence.why_unavailable or (
                tracker.supervisor and tracker.supervisor.listing.fault
            )
            yield f"Install {tracker.vendor.install}.{elsewhere if is_the_library else ''}"
        elif reason is Reason.PERMISSION:
            yield f"Something was refused: {why.detail}."
        elif reason in _FIXES:
            yield _FIXES[reason]


def _describe(card: Accelerator) -> str:
    facts = (card.name, card.bus_address, card.id)
    return f"{label_of(card)}: {', '.join(fact for fact in facts if isinstance(fact, str))}"

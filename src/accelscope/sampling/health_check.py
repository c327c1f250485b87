"""Judges a machine's health from one reading, for `accelscope check`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelscope.host import pci
from accelscope.host.files import Host
from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.health import FAULT, issues_of
from accelscope.model.snapshot import Accelerator, Backend, BackendState, label_of
from accelscope.model.verdict import Outcome, judge
from accelscope.vendors.catalog import NVIDIA
from accelscope.vendors.common.nvml.kernel_log import KernelLog

NOT_PROVEN, NOTE = "not_proven", "note"  # Severities, beside those of a health issue.
# Reasons that mean that the card or its driver is broken, and not that access is lacking. Each has
# its message.
_BROKEN = {
    Reason.TIMED_OUT: "the card is hung; reset it or reboot",
    Reason.CRASHED: "the card crashes its driver; reset it or reboot",
    Reason.DRIVER_ERROR: "the driver cannot read the card; see `accelscope doctor`",
    Reason.VERSION_MISMATCH: "the library and the kernel driver differ; reboot after an upgrade",
}
_VITAL_FIGURES = {
    "memory_used_bytes": "memory",
    "cores_utilization_percent": "utilization",
    "temperature_celsius": "temperature",
    "power_usage_watts": "power",
    "processes": "list of processes",
}
_ASLEEP = "run the check while the card is in use, or write `on` to its power/control in sysfs"
_DOCTOR = "`accelscope doctor` says what would let it be read"


class HealthFinding(NamedTuple):
    """One thing that the health check found, about a card, a backend or the machine."""

    subject: str  # MANUFACTURER:INDEX, a backend's name, or `machine`.
    severity: str
    code: str
    detail: str


def findings(
    cards: Sequence[tuple[Accelerator, Absent | None]],
    backends: Sequence[Backend],
    expected: int | None,
) -> Iterator[HealthFinding]:
    """Yields the faults, warnings and notes about the cards and backends.

    `cards` pairs each card with the reason why it gave no reading, or with None.
    """
    if expected is not None and len(cards) < expected:
        detail = f"{len(cards)} of {expected} expected cards were found; see the kernel's log"
        yield HealthFinding("machine", FAULT, "missing_cards", detail)
    elif not cards:
        detail = "no card was found; `accelscope doctor` shows where each backend looked"
        yield HealthFinding("machine", NOT_PROVEN, "no_card", detail)
    for card, unread in cards:
        yield from _of_card(card, unread)
    with_cards = {card.manufacturer for card, _ in cards}
    for backend in backends:
        if backend.state is BackendState.FAILED and backend.name not in with_cards:
            # A vendor's library on a machine without its cards answers "no driver".
            severity = NOTE if backend.reason is Reason.DRIVER_ERROR else NOT_PROVEN
            detail = f"its cards could not be listed ({backend.detail}); {_DOCTOR}"
            yield HealthFinding(backend.name, severity, str(backend.reason), detail)
        elif backend.state is BackendState.OK and backend.detail and expected is None:
            detail = f"{backend.detail}; if they are hidden on purpose, give --expect"
            yield HealthFinding(backend.name, NOT_PROVEN, "unlisted_cards", detail)


def kernel_log_findings(host: Host, cards: Sequence[Accelerator]) -> Iterator[HealthFinding]:
    """Yields a note if the kernel log could not be searched for past XIDs.

    It is only a note, because lasting damage is also reported by other sources.
    """
    if any(card.manufacturer == NVIDIA.name for card in cards):
        with contextlib.closing(KernelLog(host)) as log:
            if why := log.why_unread:
                detail = f"the kernel's log was not searched for XIDs ({why.detail})"
                yield HealthFinding(NVIDIA.name, NOTE, str(why.reason), detail)


def pcie_findings(host: Host, cards: Sequence[Accelerator]) -> Iterator[HealthFinding]:
    """Yields one note for each reason why the PCIe error counters of some cards were not read.

    It is only a note, because those errors are warnings, and many virtual machines count none.
    """
    unread: dict[Reason, list[tuple[str, Absent]]] = {}
    for card in cards:
        if isinstance(address := card.bus_address, str) and (
            why := pci.why_errors_are_uncounted(host, f"{pci.DEVICES}/{address}")
        ):
            unread.setdefault(why.reason, []).append((label_of(card), why))
    for reason, found in unread.items():
        labels = ", ".join(label for label, _ in found)
        detail = f"the PCIe error counters of {labels} were not read ({found[0][1].detail})"
        yield HealthFinding("machine", NOTE, str(reason), detail)


def outcome(found: Sequence[HealthFinding], cards: int) -> Outcome:
    """Turns the findings into the command's verdict."""

    def of(severity: str) -> list[str]:
        return [f"{one.subject}: {one.detail}" for one in found if one.severity == severity]

    answer = "1 card answers" if cards == 1 else f"{cards} cards answer"
    return judge(of(FAULT), of(NOT_PROVEN), f"{answer}, and no fault is reported")


def _of_card(card: Accelerator, unread: Absent | None) -> Iterator[HealthFinding]:
    subject = label_of(card)
    for issue in issues_of(card):
        yield HealthFinding(subject, issue.severity, issue.code, issue.detail)
    for name, what in _VITAL_FIGURES.items() if unread is None else ():
        if isinstance(absent := getattr(card, name), Absent) and absent.reason in _BROKEN:
            detail = f"its {what} could not be read ({absent.detail}); {_DOCTOR}"
            yield HealthFinding(subject, NOT_PROVEN, str(absent.reason), detail)
    if not isinstance(why := card.unhealthy, Absent):
        return
    if unread and unread.reason in _BROKEN:
        detail = f"{unread.detail}; {_BROKEN[unread.reason]}"
        yield HealthFinding(subject, FAULT, str(unread.reason), detail)
    elif unread is None and why.reason in NOT_OFFERED:
        detail = f"the card answers, but its driver does not report memory errors ({why.detail})"
        yield HealthFinding(subject, NOTE, str(why.reason), detail)
    else:
        fix = _ASLEEP if why.reason is Reason.SUSPENDED else _DOCTOR
        detail = f"its health was not read ({why.detail}); {fix}"
        yield HealthFinding(subject, NOT_PROVEN, str(why.reason), detail)

"""Builds a card's health fields from its issues, and judges whether the card is usable.

docs/health.md lists every issue code.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.reading import Figures
from accelscope.model.snapshot import Accelerator, HealthIssue

FAULT, WARNING = "fault", "warning"
_VITAL_SIGNS = ("memory_used_bytes", "cores_utilization_percent", "temperature_celsius")
_HARMLESS_REASONS = (*NOT_OFFERED, Reason.PERMISSION, Reason.SUSPENDED)


def fault(code: str, detail: str) -> HealthIssue:
    """Returns an issue that keeps new work off the card. `detail` gives the symptom and the fix."""
    return HealthIssue(code, FAULT, detail)


def warning(code: str, detail: str) -> HealthIssue:
    """Returns an issue that deserves a look, on a card that can still be used."""
    return HealthIssue(code, WARNING, detail)


def ecc_issues(uncorrected: int | Absent) -> list[HealthIssue]:
    """Returns a fault if there are uncorrected ECC errors.

    The count must be one that a reset clears.
    """
    if isinstance(uncorrected, Absent) or uncorrected == 0:
        return []
    errors = f"{uncorrected} uncorrected ECC error{'s' if uncorrected > 1 else ''}"
    return [fault("uncorrected_ecc", f"{errors} since the driver loaded; reset the card")]


def health_report(issues: Iterable[HealthIssue], unknown: Absent | None = None) -> Figures:
    """Returns the figures `health_issues` and `unhealthy`.

    Give `unknown` if a source did not answer. A card with no fault is then not called healthy.
    """
    found = tuple(sorted(issues, key=lambda issue: issue.severity != FAULT))
    has_fault = bool(found) and found[0].severity == FAULT
    return {"health_issues": found or unknown or (), "unhealthy": has_fault or unknown or False}


def with_issues(report: Figures, more: Sequence[HealthIssue]) -> Figures:
    """Adds issues to a health report, except those whose code and severity it already has."""
    known, unhealthy = report["health_issues"], report["unhealthy"]
    if known == () and unhealthy is False and not more:
        return {"health_issues": known, "unhealthy": unhealthy}
    issues = [] if isinstance(known, Absent) else list(known)
    taken = {(issue.code, issue.severity) for issue in issues}
    issues += [issue for issue in more if (issue.code, issue.severity) not in taken]
    return health_report(issues, unhealthy if isinstance(unhealthy, Absent) else None)


def issues_of(card: Accelerator) -> tuple[HealthIssue, ...]:
    """Returns the known issues.

    An empty result does not mean healthy: `unhealthy` may be absent.
    """
    return () if isinstance(card.health_issues, Absent) else card.health_issues


def why_unhealthy(card: Accelerator) -> str | None:
    """Returns the card's faults as one message, or None if it has no known fault."""
    if card.unhealthy is not True:
        return None
    details = (issue.detail for issue in issues_of(card) if issue.severity == FAULT)
    # A recording from before the list of issues has only the flag.
    return ". ".join(details) or "the card is lost, or its driver reports damage"


def why_unusable(card: Accelerator) -> str | None:
    """Returns a reason if the card must get no new work: a fault, or a failing health query."""
    why = card.unhealthy
    if isinstance(why, Absent) and why.reason not in _HARMLESS_REASONS:
        return f"its health is unknown ({why.reason}: {why.detail})"
    return why_unhealthy(card)


def fault_of(card: Accelerator) -> Absent | None:
    """Returns the reason if the card as a whole gave no reading."""
    why = card.processes
    if not isinstance(why, Absent) or why.reason is Reason.UNSUPPORTED:
        return None
    # Each detail names its own call, so only the reasons can agree.
    signs = (getattr(card, name) for name in _VITAL_SIGNS)
    return why if all(isinstance(s, Absent) and s.reason is why.reason for s in signs) else None


def is_health_current(card: Accelerator) -> bool:
    """Whether the card's health was really read, so that an issue no longer listed has ended.

    A health query that failed proves nothing. A query that can never answer, as for ECC on a card
    without it, is no reason to keep an issue that another source reported.
    """
    verdict = card.unhealthy
    is_final = isinstance(verdict, bool) or verdict.reason in (*NOT_OFFERED, Reason.PERMISSION)
    return is_final and not fault_of(card)

"""How a vendor's code reports a card's health. docs/health.md lists every code."""

from __future__ import annotations

from collections.abc import Iterable

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.reading import Figures
from accelscope.model.snapshot import Accelerator, HealthIssue

FAULT, WARNING = "fault", "warning"
_VITAL_SIGNS = ("memory_used_bytes", "cores_utilization_percent", "temperature_celsius")
_SAYS_NOTHING_OF_THE_CARD = (*NOT_OFFERED, Reason.PERMISSION, Reason.SUSPENDED)


def fault(code: str, detail: str) -> HealthIssue:
    """An issue that keeps new work off the card. `detail` says what was seen and what to do."""
    return HealthIssue(code, FAULT, detail)


def warning(code: str, detail: str) -> HealthIssue:
    """An issue that deserves a look, on a card that can still be used."""
    return HealthIssue(code, WARNING, detail)


def ecc_issues(uncorrected: int | Absent) -> list[HealthIssue]:
    """The fault for a count of uncorrected errors that starts again when the card is reset."""
    if isinstance(uncorrected, Absent) or uncorrected == 0:
        return []
    errors = f"{uncorrected} uncorrected ECC error{'s' if uncorrected > 1 else ''}"
    return [fault("uncorrected_ecc", f"{errors} since the driver loaded; reset the card")]


def health_report(issues: Iterable[HealthIssue], unknown: Absent | None = None) -> Figures:
    """The figures `health_issues` and `unhealthy`.

    `unknown` says why a card with no fault cannot be called healthy: a source did not answer.
    """
    found = tuple(sorted(issues, key=lambda issue: issue.severity != FAULT))
    has_fault = bool(found) and found[0].severity == FAULT
    return {"health_issues": found or unknown or (), "unhealthy": has_fault or unknown or False}


def with_issues(report: Figures, more: Iterable[HealthIssue]) -> Figures:
    """Adds issues to a health report, except those of a code and severity that it has."""
    known, unhealthy = report["health_issues"], report["unhealthy"]
    issues = [] if isinstance(known, Absent) else list(known)
    taken = {(issue.code, issue.severity) for issue in issues}
    issues += [issue for issue in more if (issue.code, issue.severity) not in taken]
    return health_report(issues, unhealthy if isinstance(unhealthy, Absent) else None)


def issues_of(card: Accelerator) -> tuple[HealthIssue, ...]:
    """The issues that are known. No issue does not mean healthy: `unhealthy` may be absent."""
    return () if isinstance(card.health_issues, Absent) else card.health_issues


def why_unhealthy(card: Accelerator) -> str | None:
    """The card's faults as one text, or None if it has no known fault."""
    if card.unhealthy is not True:
        return None
    details = (issue.detail for issue in issues_of(card) if issue.severity == FAULT)
    # A recording from before the list of issues has only the flag.
    return ". ".join(details) or "the card is lost, or its driver reports damage"


def why_unusable(card: Accelerator) -> str | None:
    """Why the card must get no new work: it has a fault, or its health query fails."""
    why = card.unhealthy
    if isinstance(why, Absent) and why.reason not in _SAYS_NOTHING_OF_THE_CARD:
        return f"its health is unknown ({why.reason}: {why.detail})"
    return why_unhealthy(card)


def fault_of(card: Accelerator) -> Absent | None:
    """Why the card as a whole gave no reading."""
    why = card.processes
    if not isinstance(why, Absent) or why.reason is Reason.UNSUPPORTED:
        return None
    # Each detail names its own call, so only the reasons can agree.
    signs = (getattr(card, name) for name in _VITAL_SIGNS)
    return why if all(isinstance(s, Absent) and s.reason is why.reason for s in signs) else None


def is_health_current(card: Accelerator) -> bool:
    """Whether an issue that the card no longer lists has ended.

    A health query that failed proves nothing. One that can never answer, as for ECC on a card
    without it, is no reason to keep an issue that another source reported.
    """
    verdict = card.unhealthy
    is_final = isinstance(verdict, bool) or verdict.reason in (*NOT_OFFERED, Reason.PERMISSION)
    return is_final and not fault_of(card)

"""Turns ECC counts into health issues, and a missing sensor's 0 into `Absent`, for any vendor."""

from __future__ import annotations

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.health import fault, warning
from accelscope.model.snapshot import HealthIssue
from accelscope.model.units import counted

RESET_OR_REPLACE = "reset the card, and replace it if this comes back"
_NO_SUCH_SOURCE = (*NOT_OFFERED, Reason.VERSION_MISMATCH)  # The driver is older than the call.


def first_failure(*answers: object) -> Absent | None:
    """Returns the first failure of a source that the driver has, since it may hide a fault."""
    failures = (answer for answer in answers if isinstance(answer, Absent))
    return next((failure for failure in failures if failure.reason not in _NO_SUCH_SOURCE), None)


def ecc_fault(uncorrected: int | Absent, where: str = "") -> list[HealthIssue]:
    """Returns a fault if there are uncorrected ECC errors, without saying when counting began."""
    if isinstance(uncorrected, Absent) or uncorrected == 0:
        return []
    errors = f"{counted(uncorrected, 'uncorrected ECC error')} {where}".strip()
    return [fault("uncorrected_ecc", f"the driver counts {errors}; {RESET_OR_REPLACE}")]


def ecc_warning(uncorrected: int | Absent) -> list[HealthIssue]:
    """Returns a warning if there are uncorrected ECC errors.

    Use this instead of `ecc_fault` if the driver itself reports whether the card is usable.
    """
    if isinstance(uncorrected, Absent) or uncorrected == 0:
        return []
    errors = counted(uncorrected, "uncorrected ECC error")
    detail = f"the driver counts {errors}; replace the card if the count keeps growing"
    return [warning("uncorrected_ecc", detail)]


def unless_zero(value: int | Absent, what: str) -> int | Absent:
    """Treats 0 as a missing sensor, for a figure that is never 0 on a running card."""
    return Absent(Reason.UNSUPPORTED, f"the driver gave 0 for the {what}") if value == 0 else value

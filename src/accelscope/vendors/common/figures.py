"""What the vendors' health checks have in common.

Tells a measured figure from the 0 that a driver gives for a sensor that the card lacks.
"""

from __future__ import annotations

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.health import fault, warning
from accelscope.model.snapshot import HealthIssue
from accelscope.model.units import counted

RESET_OR_REPLACE = "reset the card, and replace it if this comes back"
_NO_SUCH_SOURCE = (*NOT_OFFERED, Reason.VERSION_MISMATCH)  # The driver is older than the call.


def first_failure(*answers: object) -> Absent | None:
    """The first source that exists and did not answer, and so may be hiding a fault."""
    gaps = (answer for answer in answers if isinstance(answer, Absent))
    return next((gap for gap in gaps if gap.reason not in _NO_SUCH_SOURCE), None)


def ecc_fault(uncorrected: int | Absent, where: str = "") -> list[HealthIssue]:
    """The fault for a count of uncorrected errors, without a claim about when the count began."""
    if isinstance(uncorrected, Absent) or uncorrected == 0:
        return []
    errors = f"{counted(uncorrected, 'uncorrected ECC error')} {where}".strip()
    return [fault("uncorrected_ecc", f"the driver counts {errors}; {RESET_OR_REPLACE}")]


def ecc_warning(uncorrected: int | Absent) -> list[HealthIssue]:
    """The warning for such a count, where the driver itself says whether the card is usable."""
    if isinstance(uncorrected, Absent) or uncorrected == 0:
        return []
    errors = counted(uncorrected, "uncorrected ECC error")
    detail = f"the driver counts {errors}; replace the card if the count keeps growing"
    return [warning("uncorrected_ecc", detail)]


def unless_zero(value: int | Absent, what: str) -> int | Absent:
    """For a figure that is never exactly 0 on a running card."""
    return Absent(Reason.UNSUPPORTED, f"the driver gave 0 for the {what}") if value == 0 else value

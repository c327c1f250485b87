"""Reads a MetaX card's health and ECC counts."""

from __future__ import annotations

from ctypes import c_int

from accelscope.host.files import as_text
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault, health_report
from accelscope.model.reading import Figures
from accelscope.vendors.common.figures import RESET_OR_REPLACE, ecc_fault, first_failure
from accelscope.vendors.common.library import Calls
from accelscope.vendors.metax import abi

_ECC_OFF = Absent(Reason.UNSUPPORTED, "ECC is switched off")
LIMITED = Absent(Reason.DRIVER_ERROR, "the library lists the card as limited: its driver failed")


def limited_health() -> Figures:
    """Reports the health of a card that the library lists as limited, because its driver failed."""
    remedy = "look for the cause in the kernel's log, then reload the driver or reboot"
    return health_report([fault("driver_fault", f"{LIMITED.detail}; {remedy}")])


def card_health(calls: Calls, card: int) -> tuple[Figures, Absent | None]:
    """Returns the health figures, and the driver's reason if it has marked the card unavailable."""
    corrected, uncorrected = _ecc_errors(calls, card)
    state = calls.number(["mxSmlGetDeviceState"], card, kind=c_int)
    unavailable = (
        None if isinstance(state, int) and state != 0 else _why_unavailable(calls, card, state)
    )
    issues = ecc_fault(uncorrected)
    if unavailable:
        issues.insert(0, fault("unavailable", f"{unavailable.detail}; {RESET_OR_REPLACE}"))
    # The state or the ECC count alone is enough, if the library does not support the other.
    unknown = first_failure(state, uncorrected)
    if isinstance(state, Absent) and isinstance(uncorrected, Absent):
        unknown = unknown or state
    counts: Figures = {"ecc_corrected_errors": corrected, "ecc_uncorrected_errors": uncorrected}
    return counts | health_report(issues, unknown), unavailable


def _why_unavailable(calls: Calls, card: int, state: int | Absent) -> Absent | None:
    """Reads why the card is unavailable.

    If the state could not be read, the card counts as unavailable only with a nonzero reason code.
    """
    why = calls.struct({"mxSmlGetDeviceUnavailableReason": abi.UnavailableReason}, card)
    if isinstance(state, Absent) and (isinstance(why, Absent) or why.unavailableCode == 0):
        return None
    text = "" if isinstance(why, Absent) else as_text(why.unavailableReason).strip()
    detail = f"the driver marks the card unavailable: {text or 'it gives no reason'}"
    return Absent(Reason.DRIVER_ERROR, detail)


def _ecc_errors(calls: Calls, card: int) -> tuple[int | Absent, int | Absent]:
    counts = calls.struct({"mxSmlGetTotalEccErrors": abi.EccErrorCount}, card)
    if not isinstance(counts, Absent) and abi.NO_COUNT in (counts.sramUE, counts.dramUE):
        counts = Absent(Reason.INVALID_DATA, "the driver set every bit of an error count")
    if isinstance(counts, Absent):
        return counts, counts
    errors = (counts.sramCE + counts.dramCE, counts.sramUE + counts.dramUE)
    if errors == (0, 0) and calls.number(["mxSmlGetEccState"], card) == 0:
        return _ECC_OFF, _ECC_OFF
    return errors

"""Reads a Cambricon card's health from driver states, incidents and memory repairs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from accelscope.host.files import as_text
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import FAULT, fault, health_report, warning
from accelscope.model.reading import Figures
from accelscope.model.snapshot import HealthIssue
from accelscope.vendors.cambricon import abi
from accelscope.vendors.cambricon.calls import CndevCalls
from accelscope.vendors.common.figures import RESET_OR_REPLACE, ecc_warning, first_failure

_STARTING = {0: "starting", 1: "loading", 2: "booting", 3: "finishing its start", 6: "resetting"}
_FAILED = {5: "failed to boot the card", 7: "failed to reset the card"}
_REPAIRS = {"cndevGetRepairStatus": abi.RepairStatus, "cndevGetRemappedRows": abi.RemappedRow}
_RELOAD = "stop the card's jobs and reload the driver"

# For each issue code: the values of cndevHealthError_t that it covers, and the fix.
_INCIDENTS = {
    "xid": ((3,), "look for the Xid in the kernel's log"),
    "pcie_error": ((4, 5, 7, 8), "reseat the card and check its slot or riser"),
    "pcie_link_narrow": ((6,), "reseat the card and check its slot or riser"),
    "link_error": ((9, 10, 11, 12, 13), "check the MLU-Link connections, and reset the card"),
    "corrected_ecc": ((14, 16), "replace the card if the count keeps growing"),
    "uncorrected_ecc": ((15, 17), RESET_OR_REPLACE),
    "row_remap_failed": ((18, 20, 22), "replace the card"),
    "row_remap_pending": ((19, 21, 23), _RELOAD),
    "page_retirement_pending": ((24,), "stop the job that met the error"),
    "retired_pages": ((25,), "replace the card"),
    "overheated": ((26, 27), "check the card's cooling"),
}
IN_PROBLEM = fault(
    "driver_fault", f"the driver answers that the card is faulty; {RESET_OR_REPLACE}"
)


def card_health(calls: CndevCalls, card: int, figures: Figures) -> Figures:
    """Collects the card's health issues.

    Call this last, because any earlier call of the reading may have reported a faulty card.
    """
    state = newer = calls.query({"cndevGetCardHealthStateV2": abi.CardHealthStateV2}, card)
    if not isinstance(newer, Absent) and newer.incident_count > abi.MAX_INCIDENTS:
        newer = Absent(Reason.INVALID_DATA, f"the driver counts {newer.incident_count} incidents")
    if isinstance(newer, Absent):
        state = calls.query({"cndevGetCardHealthState": _running_state}, card)
    repairs = calls.query(_REPAIRS, card)
    pages = calls.query({"cndevGetRetiredPagesStatus": abi.RetiredPageStatus}, card)

    found = [*_memory_repairs(repairs, pages), *_incidents(newer, figures), *_states(state)]
    if calls.saw_faulty_device:
        found.append(IN_PROBLEM)
    found += ecc_warning(figures["ecc_uncorrected_errors"])
    # Several calls can report the same problem. Keep the first of the most severe reports.
    by_code: dict[str, HealthIssue] = {}
    for issue in sorted(found, key=lambda issue: issue.severity != FAULT):
        by_code.setdefault(issue.code, issue)
    unknown = state if isinstance(state, Absent) else first_failure(newer, repairs, pages)
    return health_report(by_code.values(), unknown)


def _running_state() -> abi.CardHealthState:
    """Makes a struct preset to good states, because version 5 writes only the `health` field."""
    return abi.CardHealthState(deviceState=abi.DEVICE_GOOD, driverState=abi.DRIVER_RUNNING)


def _states(state: Any) -> Iterator[HealthIssue]:
    if isinstance(state, Absent):
        return
    if doing := _STARTING.get(state.driverState):
        detail = f"the card's driver is {doing}; wait, and reload the driver if it stays so"
        yield fault("driver_not_ready", detail)
    elif state.driverState != abi.DRIVER_RUNNING:
        what = _FAILED.get(state.driverState, f"is in the error state {state.driverState}")
        yield fault("driver_fault", f"the driver {what}; reload it, or reboot")
    elif state.health == 0 or state.deviceState != abi.DEVICE_GOOD:
        yield fault("driver_fault", f"the driver marks the card as faulty; {RESET_OR_REPLACE}")


def _incidents(state: abi.CardHealthStateV2 | Absent, figures: Figures) -> Iterator[HealthIssue]:
    """Reports each incident with the driver's severity, but a narrow link only as a warning."""
    if isinstance(state, Absent):
        return
    width, widest = figures.get("pcie_width_lanes"), figures.get("pcie_width_max_lanes")
    lanes_show_it = isinstance(width, int) and isinstance(widest, int) and width < widest
    incidents = [i for i in state.incidents[: state.incident_count] if i.health != abi.RESULT_PASS]
    for incident in incidents:
        number = incident.error.code
        known = (
            (code, advice) for code, (numbers, advice) in _INCIDENTS.items() if number in numbers
        )
        code, remedy = next(known, ("driver_fault", RESET_OR_REPLACE))
        text = as_text(incident.error.msg).strip().rstrip(".") or "it gives no text"
        detail = f"the driver reports incident {number}: {text}; {remedy}"
        if code != "pcie_link_narrow":
            yield (warning if incident.health == abi.RESULT_WARN else fault)(code, detail)
        elif not lanes_show_it:  # Else the check that every vendor shares reports it.
            yield warning(code, detail)
    if not incidents and state.overallHealth != abi.RESULT_PASS:
        grade = warning if state.overallHealth == abi.RESULT_WARN else fault
        detail = "the driver's health check did not pass, and names no incident"
        yield grade("driver_fault", f"{detail}; {RESET_OR_REPLACE}")


def _memory_repairs(repairs: Any, pages: Any) -> Iterator[HealthIssue]:
    """Reports pending and failed repairs. Repaired rows and retired pages are never an issue."""
    waiting = failed = retiring = False
    if isinstance(repairs, abi.RepairStatus):
        waiting, failed, retiring = repairs.isPending, repairs.isFailure, repairs.isRetirePending
    elif isinstance(repairs, abi.RemappedRow):
        waiting, failed = repairs.pendingRows > 0, repairs.failedRows > 0
    has_pages = not isinstance(pages, Absent)
    if failed:
        yield fault(
            "row_remap_failed", "a damaged memory row could not be repaired; replace the card"
        )
    if waiting:
        yield fault("row_remap_pending", f"a damaged memory row waits for its repair; {_RELOAD}")
    if has_pages and pages.isFailure:
        detail = f"a damaged memory page could not be retired; {_RELOAD}"
        yield fault("page_retirement_failed", detail)
    if retiring or (has_pages and pages.isPending):
        detail = "a damaged memory page is still in use; stop the job that met the error"
        yield fault("page_retirement_pending", detail)

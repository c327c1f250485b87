"""Finds a card's health issues in NVML's recovery action, memory errors, return codes and XIDs."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from ctypes import byref, c_uint

from accelscope.model.absent import NOT_OFFERED, Absent
from accelscope.model.health import ecc_issues, fault, health_report, warning, with_issues
from accelscope.model.reading import Figures
from accelscope.model.snapshot import HealthIssue
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.catalog import NVIDIA
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Handle, NvmlCalls
from accelscope.vendors.common.nvml.fields import field_value

_FIELD_REMAP_PENDING, _FIELD_REMAP_FAILED, _FIELD_RECOVERY_ACTION = 144, 145, 230
_RETIREMENT_CAUSES = (0, 1)  # Repeated single-bit errors, and a double-bit error.
_MAX_RETIRED_PAGES = 60  # NVIDIA replaces a card with this many. The card's table holds 64.
_RESET = "stop its programs and reset the card"
_RECOVERY_ACTIONS: dict[float, tuple[str, str]] = {
    1: ("reset_required", _RESET),
    2: ("reboot_required", "reboot the machine"),
    3: ("drain_required", "stop all peer-to-peer traffic of the card"),
    4: ("reset_required", "let its programs finish, start no new ones, and reset the card"),
    5: ("imex_recovery_required", "recover the card's IMEX domain"),
    6: ("reset_required", "reset the card's PCIe bus"),
    7: ("reboot_required", "reboot the whole system"),
}
# Any call may return these codes. They describe the card's state, not the call.
_CARD_STATE_CODES = {
    8: (fault, "power_cables", "INSUFFICIENT_POWER; shut down and check the power cables"),
    11: (fault, "interrupts", "IRQ_ISSUE; see the kernel's log, and reboot"),
    14: (warning, "inforom_corrupt", "CORRUPTED_INFOROM; have the card checked"),
    16: (fault, "reset_required", f"RESET_REQUIRED; {_RESET}"),
}


class XidHistory(NamedTuple):
    """A card's XIDs and recoveries, as seen by earlier readings. Times are monotonic."""

    xids: Mapping[int, float] = {}
    read_at: float = -math.inf
    recovered: float = -math.inf  # The last reading before a recovery. A later XID may be new.
    was_down: bool = False  # The card was lost, or the driver asked for a recovery.
    energy_joules: float = 0.0


def card_health(
    calls: NvmlCalls, card: Handle, figures: Figures, history: XidHistory
) -> tuple[Figures, XidHistory]:
    """Returns the card's health figures and the updated history.

    Call this last in a reading, because it examines the return codes of all earlier calls.
    """
    action = field_value(calls, card, _FIELD_RECOVERY_ACTION, "the recovery action")
    report = figures
    if calls.dialect.health is None:
        uncorrected = figures["ecc_uncorrected_errors"]
        findings = [*_recovery(action), *_remapping(calls, card), *_retirement(calls, card)]
        issues = [found for found in findings if isinstance(found, HealthIssue)]
        failed = (why for why in findings if type(why) is Absent and why.reason not in NOT_OFFERED)
        # A card without ECC is unknown, not healthy.
        unknown = next(failed, uncorrected if isinstance(uncorrected, Absent) else None)
        report = health_report([*issues, *ecc_issues(uncorrected)], unknown)
    history = _after_reading(history, calls, action, figures["energy_joules"])
    return with_issues(report, reported_issues(calls, history, action == 0)), history


def reported_issues(
    calls: NvmlCalls, history: XidHistory, needs_no_recovery: bool
) -> list[HealthIssue]:
    """Returns the issues shown by earlier return codes and XIDs, without calling the driver."""
    issues = [
        make(name, f"{calls.failures[code]} returned {text}")
        for code, (make, name, text) in _CARD_STATE_CODES.items()
        if code in calls.failures
    ]
    if history.xids:
        from accelscope.vendors.common.nvml.xids import unclassified_issues, xid_issues

        if calls.dialect.vendor is NVIDIA:
            needs_no_recovery = needs_no_recovery and not is_down(calls)
            issues += xid_issues(history.xids, history.recovered, needs_no_recovery)
        else:
            issues += unclassified_issues(history.xids)
    return issues


def is_down(calls: NvmlCalls) -> bool:
    """Whether some call of this reading found the card lost or in need of a reset."""
    return abi.GPU_IS_LOST in calls.failures or abi.RESET_REQUIRED in calls.failures


def _after_reading(
    history: XidHistory, calls: NvmlCalls, action: float | Absent, energy: float | Absent
) -> XidHistory:
    """Updates the history with this reading, noting whether the card has recovered."""
    if isinstance(action, Absent):
        asks_for_recovery = history.was_down and action.reason not in NOT_OFFERED
    else:
        asks_for_recovery = action != 0
    down = asks_for_recovery or is_down(calls)
    joules = history.energy_joules if isinstance(energy, Absent) else energy
    # The energy counter restarts when the driver reinitializes the card.
    has_recovered = (history.was_down and not down) or joules < history.energy_joules
    recovered = history.read_at if has_recovered else history.recovered
    return XidHistory(history.xids, time.monotonic(), recovered, down, joules)


def _recovery(action: float | Absent) -> Iterator[HealthIssue | Absent]:
    if isinstance(action, Absent):
        yield action
    elif action:
        unknown = ("recovery_required", f"see its action {action} in `nvidia-smi -q`")
        code, advice = _RECOVERY_ACTIONS.get(action, unknown)
        yield fault(code, f"the driver asks for a recovery; {advice}")


def _remapping(calls: NvmlCalls, card: Handle) -> Iterator[HealthIssue | Absent]:
    outputs = [c_uint() for _ in range(4)]
    pending: float | Absent
    failed: float | Absent
    refusal = calls.status(["nvmlDeviceGetRemappedRows"], card, *map(byref, outputs))
    if refusal is None:
        pending, failed = outputs[2].value, outputs[3].value
    else:  # The call is refused in MIG mode, where the fields may still answer.
        yield refusal
        pending = field_value(calls, card, _FIELD_REMAP_PENDING, "pending row remaps")
        failed = field_value(calls, card, _FIELD_REMAP_FAILED, "failed row remaps")
    if not isinstance(failed, Absent) and failed:
        yield fault("row_remap_failed", "a faulty memory row has no spare; replace the card")
    if not isinstance(pending, Absent) and pending:
        yield fault("row_remap_pending", f"a faulty memory row waits to be remapped; {_RESET}")


def _retirement(calls: NvmlCalls, card: Handle) -> Iterator[HealthIssue | Absent]:
    pending = calls.if_offered(_is_retirement_pending, card)
    if isinstance(pending, Absent):
        yield pending
    elif pending:
        detail = "a faulty memory page waits to be retired; reset the card or reboot"
        yield fault("page_retirement_pending", detail)
    pages = calls.if_offered(_retired_pages, card)
    if isinstance(pages, Absent):
        yield pages
    elif pages >= _MAX_RETIRED_PAGES:
        yield fault("retired_pages_limit", f"{pages} memory pages are retired; replace the card")


def _is_retirement_pending(calls: NvmlCalls, card: Handle) -> int | Absent:
    return calls.number(["nvmlDeviceGetRetiredPagesPendingStatus"], card)


def _retired_pages(calls: NvmlCalls, card: Handle) -> int | Absent:
    pages = 0
    for cause in _RETIREMENT_CAUSES:
        count = c_uint()  # With no buffer for the addresses, the call only counts the pages.
        failure = calls.call("nvmlDeviceGetRetiredPages", card, cause, byref(count), None)
        if failure and failure.code != abi.INSUFFICIENT_SIZE:
            return failure.why
        pages += count.value
    return pages

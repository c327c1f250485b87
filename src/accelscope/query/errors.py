"""Turns failures into nvidia-smi's messages and exit codes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import names_code
from accelscope.model.snapshot import Accelerator, Backend, BackendState
from accelscope.model.usage import is_too_empty_for_a_process

BAD_ARGUMENT, NOT_AVAILABLE, NO_PERMISSION, NOT_FOUND, OTHER = 2, 3, 4, 6, 255
NO_DEVICES = "No devices were found"
_DRIVER_NOT_LOADED = 9
_BY_REASON = {
    Reason.UNSUPPORTED: NOT_AVAILABLE,
    Reason.SUSPENDED: NOT_AVAILABLE,
    Reason.PERMISSION: NO_PERMISSION,
    Reason.NO_LIBRARY: 12,
    Reason.NO_SYMBOL: 13,
    Reason.DEVICE_LOST: 15,
}
# These all have the reason driver_error, and the detail names the library's error code.
_BY_CODE_NAME = {
    "INSUFFICIENT_POWER": 8,
    "DRIVER_NOT_LOADED": _DRIVER_NOT_LOADED,
    "IRQ_ISSUE": 10,
    "CORRUPTED_INFOROM": 14,
}
_NOT_SET_UP = (Reason.NO_LIBRARY, Reason.NO_SYMBOL, Reason.VERSION_MISMATCH, Reason.PERMISSION)


class QueryError(Exception):
    """An error that ends the query. As in nvidia-smi, its message goes to stdout."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class QueryWarning(NamedTuple):
    """A problem that leaves the rows intact. Its message goes to stderr."""

    message: str
    status: int


def status_for(why: Absent) -> int:
    """Returns nvidia-smi's exit code for a reason."""
    named = (status for name, status in _BY_CODE_NAME.items() if names_code(why, name))
    return next(named, _BY_REASON.get(why.reason, OTHER))


def is_not_set_up(why: Absent) -> bool:
    """Whether the cause is the driver, its library or a permission, and not the card."""
    return why.reason in _NOT_SET_UP or status_for(why) == _DRIVER_NOT_LOADED


def cannot_start(manufacturer: str, why: Absent) -> QueryError:
    library = "NVML" if manufacturer == "nvidia" else f"the {manufacturer} backend"
    return QueryError(f"Failed to initialize {library}: {why.detail}", status_for(why))


def nothing_found(backends: Sequence[Backend]) -> QueryError:
    """Returns the error for no cards. A failed backend may hide cards, so it is named instead."""
    for backend in backends:
        if backend.state is BackendState.FAILED and backend.reason and backend.detail:
            return cannot_start(backend.name, Absent(backend.reason, backend.detail))
    return QueryError(NO_DEVICES, NOT_FOUND)


def card_problem(number: int, fault: Absent) -> QueryWarning:
    """Reports an unreadable card.

    The status stays 0 if the card is asleep or its software is not installed, so that a query of
    the other cards succeeds.
    """
    is_harmless = fault.reason is Reason.SUSPENDED or is_not_set_up(fault)
    message = f"GPU {number} could not be read ({fault.reason}: {fault.detail})"
    return QueryWarning(message, 0 if is_harmless else status_for(fault))


def process_list_problem(number: int, card: Accelerator, has_rows: bool) -> QueryWarning | None:
    """Reports a process list that is absent or incomplete.

    CSV cannot say that rows are missing, so no rows with status 0 must mean that there is no
    process.
    """
    if isinstance(card.processes, Absent):
        why, problem = card.processes, "could not be listed"
        if why.reason is Reason.OTHER_NAMESPACE and is_too_empty_for_a_process(card):
            return None
    elif card.processes_incomplete:
        why, problem = card.processes_incomplete, "could be listed only in part"
    else:
        return None
    message = f"the processes of GPU {number} {problem} ({why.reason}: {why.detail})"
    return QueryWarning(message, 0 if has_rows else status_for(why))

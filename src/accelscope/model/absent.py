"""Defines `Absent`, which takes the place of a figure that was not measured, and its reasons."""

from __future__ import annotations

from enum import Enum
from typing import final

from accelscope.model.frozen import frozen


class Reason(str, Enum):
    """Why a figure is absent. The set is fixed, so it is safe as a metric label.

    docs/reasons.md explains each reason.
    """

    UNSUPPORTED = "unsupported"
    NO_LIBRARY = "no_library"
    NO_SYMBOL = "no_symbol"
    PERMISSION = "permission"
    DRIVER_ERROR = "driver_error"
    VERSION_MISMATCH = "version_mismatch"
    DEVICE_LOST = "device_lost"
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"
    INVALID_DATA = "invalid_data"
    TRUNCATED = "truncated"
    NO_BASELINE = "no_baseline"
    SUSPENDED = "suspended"
    EXITED = "exited"
    OTHER_NAMESPACE = "other_namespace"
    STALE = "stale"
    NOT_REQUESTED = "not_requested"
    CONNECTION_FAILED = "connection_failed"

    def __str__(self) -> str:
        return self.value


# The driver has no such figure, as opposed to having failed to give it.
NOT_OFFERED = (Reason.UNSUPPORTED, Reason.NO_SYMBOL)


@final
@frozen
class Absent:
    """A figure that was not measured, with the reason.

    It has no arithmetic, `__int__` or `__bool__`, so that mypy refuses it as a number.
    Code that runs for every process tests `type(x) is Absent`, which is quicker than `isinstance`.
    """

    reason: Reason
    detail: str  # For people: what was asked and what it answered.

    def __str__(self) -> str:
        return f"absent ({self.reason}: {self.detail})"


def is_not_offered(answer: object) -> bool:
    """Whether the answer says that the driver has no such figure."""
    return isinstance(answer, Absent) and answer.reason in NOT_OFFERED

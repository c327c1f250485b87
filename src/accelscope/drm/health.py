"""Finds the health issues that the kernel shows for any DRM device, and for Intel's xe."""

from __future__ import annotations

import errno
import os

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault, health_report, warning
from accelscope.model.reading import Figures
from accelscope.model.snapshot import HealthIssue

_NO_COUNTERS = Absent(Reason.UNSUPPORTED, "the driver has no error counters to show it healthy")
_SURVIVABILITY = fault(
    "survivability_mode",
    "the firmware failed, and xe runs the card in survivability mode; flash the card's firmware",
)
_WEDGED = fault("wedged", "xe has given up on the card after a failed reset; rebind it, or reboot")


def device_health(host: Host, folder: str, memory: object) -> Figures:
    """Checks for a recent hang and for xe's failure states, without waking the device.

    `memory` is the figure for used memory. If xe's memory query failed, it holds the error.
    """
    issues = hang_issues(host, folder)
    # Only root may read the file, but its existence is enough (xe_survivability_mode.c).
    if host.exists(f"{folder}/survivability_mode"):
        issues.append(_SURVIVABILITY)
    # A wedged device cancels every ioctl (xe_device.c).
    elif isinstance(memory, Absent) and os.strerror(errno.ECANCELED) in memory.detail:
        issues.append(_WEDGED)
    return health_report(issues, _NO_COUNTERS)


def hang_issues(host: Host, folder: str) -> list[HealthIssue]:
    """Warns if the driver has a crash dump, which it keeps for some minutes after a hang.

    This is not a fault, because a program may have caused the hang.
    """
    if not host.exists(f"{folder}/devcoredump"):
        return []
    detail = (
        f"the card hung recently; see the kernel's log, and save {folder}/devcoredump/data "
        "before the kernel discards it"
    )
    return [warning("recent_hang", detail)]

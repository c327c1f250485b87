"""Formats sizes, durations, owners and warnings as text, the same way in every view."""

from __future__ import annotations

from accelscope.model.absent import Absent
from accelscope.model.health import FAULT, issues_of
from accelscope.model.snapshot import Accelerator, HealthIssue, Owner, Process, Slice
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.catalog import VENDORS

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_NPU_DRIVERS = ("intel_vpu", "amdxdna", "rocket")
_DEVICE_WORDS = {vendor.name: vendor.device_word for vendor in VENDORS}
_UNNAMED_JOBS = {
    "slurm": "a Slurm job",
    "pbs": "a PBS job",
    "lsf": "an LSF job",
    "sge": "a Grid Engine job",
    "htcondor": "an HTCondor job",
}
_HARMLESS_THROTTLES = {"idle", "application_clocks", "display_clock", "sync_boost"}


def size_text(size: int) -> str:
    power = _power(size)
    return f"{_in_unit(size, power)} {_UNITS[power]}"


def share_text(used: int, total: int) -> str:
    """Formats used/total in the total's unit, as in 20.0/80.0 GiB."""
    power = _power(total)
    return f"{_in_unit(used, power)}/{_in_unit(total, power)} {_UNITS[power]}"


def percent_text(percent: float) -> str:
    return "<1%" if 0 < percent < 0.95 else f"{percent:.0f}%"


def _power(size: int) -> int:
    return min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)


def _in_unit(size: int, power: int) -> str:
    """Formats a size in units of 1024**power. A size above 0 never rounds to 0."""
    value = size / 1024**power
    if power < _UNITS.index("GiB"):
        return "<1" if 0 < value < 0.95 else f"{value:.0f}"
    return "<0.1" if 0 < value < 0.05 else f"{value:.1f}"


def duration_text(seconds: float) -> str:
    whole = int(seconds) if seconds > 0 else 0
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02}s"
    hours = whole // 3600
    return f"{hours}h{whole // 60 % 60:02}m" if hours < 24 else f"{hours // 24}d{hours % 24:02}h"


def device_word(card: Accelerator) -> str:
    """Returns the vendor's word for the device, such as GPU or NPU."""
    if card.driver in _NPU_DRIVERS:
        return "NPU"
    return _DEVICE_WORDS.get(card.manufacturer, "GPU")


def owner_text(owner: Owner | None) -> str:
    """Describes a process's job, pod or container. A missing name is replaced by a short id."""
    if owner is None:
        return "host"
    parts = []
    if isinstance(owner.job, str):
        parts.append(f"job {owner.job}")
    elif owner.job is not None:
        parts.append(_UNNAMED_JOBS.get(owner.scheduler or "", "a job"))
    if owner.pod_uid or isinstance(owner.pod, str):
        named = f"{owner.namespace}/{owner.pod}"
        parts.append(f"pod {named if isinstance(owner.pod, str) else str(owner.pod_uid)[:8]}")
    elif owner.container_id:
        name = owner.container if isinstance(owner.container, str) else owner.container_id[:12]
        parts.append(f"{owner.runtime or 'container'} {name}")
    return ", ".join(parts)


def command_text(process: Process, brief: bool) -> str | Absent:
    """Returns the command line, prefixed with the process's name if that is not part of it.

    `brief` drops the folder from the program's path.
    """
    name, command = process.name, process.command
    if isinstance(command, Absent):
        return name
    program, blank, arguments = command.partition(" ")
    if brief and program.startswith("/"):
        command = program.rpartition("/")[2] + blank + arguments
    return command if isinstance(name, Absent) or name in command else f"{name}: {command}"


class IssueText(NamedTuple):
    """A warning or a fault of a card, worded for display."""

    text: str
    brief: str  # A short form, for a table column.
    style: str = "red"


def troubles(card: Accelerator) -> list[IssueText]:
    """Lists the card's health issues, throttling and slices over their caps, red ones first."""
    throttles = () if isinstance(card.throttle_reasons, Absent) else card.throttle_reasons
    if not (card.slices or card.health_issues) and _HARMLESS_THROTTLES.issuperset(throttles):
        return []
    slices = () if isinstance(card.slices, Absent) else card.slices
    found = [text for share in slices for text in overshoots(share)]
    if isinstance(card.health_issues, Absent):
        found += _legacy_errors(card)
    if reasons := [r.replace("_", " ") for r in throttles if r not in _HARMLESS_THROTTLES]:
        found.append(f"throttled by {', '.join(reasons)}")
    every = [*map(_issue_trouble, issues_of(card)), *(IssueText(text, text) for text in found)]
    return sorted(every, key=lambda trouble: trouble.style != "red")


def claim_texts(card: Accelerator) -> list[str]:
    claims = () if isinstance(card.claims, Absent) else card.claims
    return [f"{c.partition or c.slice or ''} claimed by {c}".lstrip() for c in claims]


def _issue_trouble(issue: HealthIssue) -> IssueText:
    style = "red" if issue.severity == FAULT else "yellow"
    brief = f"{issue.severity}: {issue.code.replace('_', ' ')}"
    return IssueText(f"{issue.severity}: {issue.detail}", brief, style)


def _legacy_errors(card: Accelerator) -> list[str]:
    """Describes a card's errors when its snapshot predates `health_issues`.

    Such a snapshot comes from an old recording, or from another node's older agent.
    """
    found = []
    errors = card.ecc_uncorrected_errors
    if isinstance(errors, int) and errors:
        found.append(f"{errors} uncorrected ECC error{'s' if errors > 1 else ''}")
    elif card.unhealthy is True and not isinstance(card.memory_total_bytes, Absent):
        found.append("the driver reports damage")
    if not isinstance(card.error_events, Absent):
        found += [f"error event {event.code} (seen {event.count})" for event in card.error_events]
    return found


def overshoots(share: Slice) -> list[str]:
    """Describes each cap that the slice exceeds."""
    found = []
    used, load = share.memory_used_bytes, share.cores_utilization_percent
    if share.memory_over_limit is True and not isinstance(used, Absent):
        excess = size_text(used - share.memory_limit_bytes)
        found.append(f"slice {share.name} is {excess} over its memory cap")
    elif share.memory_over_limit is True:
        found.append(f"slice {share.name} is over its memory cap")
    if share.cores_over_limit is True and not isinstance(load, Absent):
        cap = f"{share.cores_limit_percent}%"
        found.append(f"slice {share.name} is {percent_text(load)} busy, over its cap of {cap}")
    return found

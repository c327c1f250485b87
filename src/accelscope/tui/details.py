"""Lists every field of a card or a process for its details dialog.

An absent field is shown with its full reason.
"""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from typing import Any

from accelscope.model.absent import Absent
from accelscope.model.ancestry import ancestors_of, by_pid
from accelscope.model.health import FAULT
from accelscope.model.snapshot import Ancestor, Process
from accelscope.views.wording import duration_text, size_text

Entry = tuple[str, str, str | None]  # A name, its value, and the value's style.
_UNITS = {
    "_bytes_per_second": "/s",
    "_bytes": "",
    "_percent": "%",
    "_celsius": "°C",
    "_watts": " W",
    "_joules": " kWh",
    "_seconds": "",
    "_megahertz": " MHz",
    "_lanes": " lanes",
    "_rpm": " rpm",
}
# The fields whose names, without their units, are not the words that the tables use.
_NAMES = {
    "manufacturer": "vendor",
    "cores_utilization_percent": "utilization",
    "cores_limit_percent": "compute cap",
    "cores_over_limit": "over compute cap",
    "cores_clock_megahertz": "clock",
    "cores_clock_max_megahertz": "clock max",
    "measures_process_cores": "measures process utilization",
    "fan_rpm": "fan speed",
    "kinds": "process type",
    "idle_seconds": "idle for",
}
# What tells who started a process comes first, so that a short terminal shows it.
_LEADING = ("pid", "user", "command", "working directory", "parent pid", "parents", "start time")
_JOULES_PER_KWH = 3.6e6


def entries(record: Any, prefix: str = "") -> list[Entry]:
    """Lists the fields of a model dataclass, so a new metric needs no change here."""
    found: list[Entry] = []
    for declared in fields(record):
        value = getattr(record, declared.name)
        unit = next((unit for unit in _UNITS if declared.name.endswith(unit)), "")
        words = _NAMES.get(declared.name) or declared.name.removesuffix(unit).replace("_", " ")
        name = prefix + words
        if value is None or declared.name == "slurm_job":  # `job` says the same.
            continue
        if isinstance(value, Absent):
            found.append((name, f"{value.reason}: {value.detail}", "dim"))
        elif declared.name == "processes":
            found.append((name, str(len(value)), None))
        elif declared.name == "health_issues" and value:  # Listed first: they need action.
            found[:0] = [
                (issue.severity, issue.detail, "red" if issue.severity == FAULT else "yellow")
                for issue in value
            ]
        elif is_dataclass(value):
            found += entries(value, f"{name} " if declared.name == "activity" else prefix)
        elif isinstance(value, tuple) and value and is_dataclass(value[0]):
            for number, item in enumerate(value):
                found += entries(item, f"{name.removesuffix('s')} {number} ")
        else:
            found.append((name, _value_text(value, unit), None))
    return found


def process_entries(
    process: Process, ancestors: tuple[Ancestor, ...] | Absent, age: float | Absent
) -> list[Entry]:
    """Lists a process's fields, with the names of its ancestors and its age."""
    found = {entry[0]: entry for entry in entries(process)}
    if isinstance(ancestors, Absent):
        found["parents"] = ("parents", f"{ancestors.reason}: {ancestors.detail}", "dim")
    elif line := ancestors_of(process, by_pid(ancestors)):
        names = (
            f"{parent.name} ({parent.pid})" if isinstance(parent.name, str) else str(parent.pid)
            for parent in line
        )
        found["parents"] = ("parents", ", child of ".join(names), None)
    if isinstance(process.start_time, str) and not isinstance(age, Absent):
        began = f"{process.start_time[:19].replace('T', ' ')} UTC, {duration_text(age)} ago"
        found["start time"] = ("start time", began, None)
    leading = [found.pop(name) for name in _LEADING if name in found]
    return [*leading, *found.values()]


def _value_text(value: Any, unit: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{name} {percent:g}%" for name, percent in value.items()) or "none"
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "none"
    if unit == "_bytes":
        return f"{size_text(value)} ({value:,} bytes)"
    if unit == "_bytes_per_second":
        return size_text(value) + _UNITS[unit]
    if unit == "_seconds":
        return duration_text(value) if value else "-"
    if unit == "_joules":
        return f"{value / _JOULES_PER_KWH:,.3f}{_UNITS[unit]}"
    return f"{round(value, 2):,}{_UNITS[unit]}" if unit else str(value)

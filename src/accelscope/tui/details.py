"""Every figure of a card or a process, with the full reason for each that is absent."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from typing import Any

from accelscope.model.absent import Absent
from accelscope.model.ancestry import ancestors_of, by_pid
from accelscope.model.health import FAULT
from accelscope.model.snapshot import Ancestor, Process
from accelscope.views.wording import size_text

Entry = tuple[str, str, str | None]  # A name, its value, and the value's style.
_UNITS = {
    "_bytes_per_second": "/s",
    "_bytes": "",
    "_percent": "%",
    "_celsius": " C",
    "_watts": " W",
    "_joules": " J",
    "_megahertz": " MHz",
    "_lanes": " lanes",
    "_rpm": " rpm",
}


def entries(holder: Any, lead: str = "") -> list[Entry]:
    """They follow the model's declarations, so a new figure shows up by itself."""
    found: list[Entry] = []
    for declared in fields(holder):
        value = getattr(holder, declared.name)
        unit = next((unit for unit in _UNITS if declared.name.endswith(unit)), "")
        name = lead + declared.name.removesuffix(unit).replace("_", " ")
        if value is None or declared.name == "slurm_job":  # `job` says the same.
            continue
        if isinstance(value, Absent):
            found.append((name, f"{value.reason}: {value.detail}", "dim"))
        elif declared.name == "processes":
            found.append((name, str(len(value)), None))
        elif declared.name == "health_issues" and value:  # First: they are what to act on.
            found[:0] = [
                (issue.severity, issue.detail, "red" if issue.severity == FAULT else "yellow")
                for issue in value
            ]
        elif is_dataclass(value):
            found += entries(value, f"{name} " if declared.name == "activity" else lead)
        elif isinstance(value, tuple) and value and is_dataclass(value[0]):
            for number, item in enumerate(value):
                found += entries(item, f"{name.removesuffix('s')} {number} ")
        else:
            found.append((name, _worded(value, unit), None))
    return found


def process_entries(process: Process, ancestors: tuple[Ancestor, ...] | Absent) -> list[Entry]:
    """Lists its fields, with the names of its ancestors after its parent's pid."""
    found = entries(process)
    if isinstance(ancestors, Absent):
        entry: Entry = ("parents", f"{ancestors.reason}: {ancestors.detail}", "dim")
    elif line := ancestors_of(process, by_pid(ancestors)):
        names = (
            f"{one.name} ({one.pid})" if isinstance(one.name, str) else str(one.pid) for one in line
        )
        entry = ("parents", ", child of ".join(names), None)
    else:
        return found
    found.insert([name for name, _, _ in found].index("parent pid") + 1, entry)
    return found


def _worded(value: Any, unit: str) -> str:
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
    return f"{round(value, 2):,}{_UNITS[unit]}" if unit else str(value)

"""mthreads-gmi, as a shell script that prints its table."""

from __future__ import annotations

import shlex

from simulator.schema import Json
from simulator.vendors.mthreads.state import devices

# What comes before the table. A hang ends with the machine, whose state file then goes.
BEHAVIOURS = {
    "present": "",
    "absent": "",
    "hang": 'while [ -e "$machine/lib/libmtml.so.2.state" ]; do sleep 0.2; done',
    "crash": "ulimit -c 0; kill -SEGV $$",
    "fail": "echo 'Error: failed to initialize mtml' >&2; exit 1",
}

_RULE, _INNER_RULE = "-" * 69, f"+{'-' * 67}+"
_NAME_WIDTH = 36


def script(section: Json) -> str:
    output = table(section) if section["tool_output"] is None else section["tool_output"]
    lines = [
        "#!/bin/sh",
        'machine="${0%/*}/.."',
        'echo "mthreads mthreads-gmi -1 $$" >> "$machine/calls.log"',
        f"sleep {section['tool_seconds']:f}" if section["tool_seconds"] else "",
        BEHAVIOURS[section["tool"]],
        f"printf %s {shlex.quote(output)}",
    ]
    return "\n".join(filter(None, lines)) + "\n"


def table(section: Json) -> str:
    listed = list(enumerate(devices(section)))
    rows = [
        f"{index:<5}{process['pid']:<14}{_name(process):<40}{_mib(process['memory_bytes']):>10}"
        for index, device in listed
        for process in device["processes"]
        if process["in_tool"]
    ]
    lines = [
        "Sat Jan 31 12:00:00 2026",
        _RULE,
        f"    mthreads-gmi:2.3.2           Driver Version:{section['driver_version']}",
        _RULE,
        "ID   Name                 |PCIe                |%GPU  Mem",
        "     Device Type   Perf   |Pcie Lane Width     |Temp  MPC Capable",
        f"{'|':>48}      ECC Mode",
        *(line for index, device in listed for line in _device(index, device)),
        _RULE,
        "",
        _RULE,
        "Processes:",
        f"{'ID   PID           Process name':<59}GPU Memory",
        f"{'Usage':>69}",
        _INNER_RULE,
        *(rows or ["   No running processes found"]),
        _RULE,
    ]
    return "\n".join(lines) + "\n"


def _device(index: int, device: Json) -> list[str]:
    address = device["address"].rjust(16, "0")
    busy, heat = (
        _unit(device["utilization_percent"], "%"),
        _unit(device["temperature_celsius"], "C"),
    )
    memory = f"{_mib(device['memory_used_bytes'])}({_mib(device['memory_total_bytes'])})"
    lanes = f"{device['pcie_width']}x({device['pcie_max_width']}x)"
    return [
        _INNER_RULE,
        f"{index:<5}{device['name'] or 'N/A':<21}|{address:<20}|{busy:<6}{memory}",
        f"     Physical      P0     |{lanes:<20}|{heat:<6}YES",
        f"{'|':>48}      On-die, EDC",
    ]


def _name(process: Json) -> str:
    name: str = process["command"][0] if process["command"] else process["name"]
    return name if len(name) <= _NAME_WIDTH else f"...{name[3 - _NAME_WIDTH :]}"


def _unit(value: int | None, unit: str) -> str:
    return "N/A" if value is None else f"{value}{unit}"


def _mib(size: int | None) -> str:
    return _unit(size and size >> 20, "MiB")

"""Parses the output of rocm-smi and amd-smi, for cross-checks.

amd-smi is used only if rocm-smi is missing or fails.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import MIB
from accelscope.vendors.common.listing import (
    DOWN,
    ListedCard,
    ListedProcess,
    Processes,
    RunTool,
    Size,
    Tool,
    ToolListing,
    not_understood,
)
from accelscope.vendors.common.tool_parsers import (
    keyed_cards,
    lines_of,
    percent_of,
    pid_of,
    size_of,
)

_HEADING = "PID PROCESS NAME GPU(s) VRAM USED SDMA USED CU OCCUPANCY"
_UNITS = {"B": 1, "MB": MIB}  # amd-smi divides by 1024 * 1024, and drops the rest.
_ALL_ALIKE = Absent(
    Reason.INVALID_DATA, "it gives every card the same processes, as in ROCm 7.2 it always does"
)


def read_rocm_smi(ask: RunTool, _: Sequence[str]) -> ToolListing:
    cards = keyed_cards(ask, with_names=False)
    text = cards if isinstance(cards, Absent) else ask("--showpids")
    return ToolListing(cards, text if isinstance(text, Absent) else _kfd_processes(text))


def _kfd_processes(text: str) -> Processes | Absent:
    """Parses `rocm-smi --showpids`. Its `GPU(s)` column is a count, so a row names no cards."""
    lines = [" ".join(line.split()) for line in lines_of(text)]
    if _HEADING not in lines:
        is_idle = "No KFD PIDs currently running" in lines
        return Processes([]) if is_idle else not_understood("there is no table of processes")
    rows, incomplete = [], None
    first = lines.index(_HEADING) + 1
    for number, line in enumerate(lines[first:], first + 1):
        words = line.split()
        if line.startswith("====="):
            break
        if len(words) >= 5 and (pid := pid_of(words[0])):
            rows.append(ListedProcess(pid, (), size_of(words[-3], 1), " ".join(words[1:-4])))
        elif line:
            incomplete = incomplete or not_understood(f"line {number} is no row of a process")
    else:
        incomplete = incomplete or not_understood("the table of processes does not end")
    return (
        Processes(rows, incomplete)
        if rows
        else incomplete or not_understood("the table has no row")
    )


def read_amd_smi(ask: RunTool, _: Sequence[str]) -> ToolListing:
    listed = _by_card(ask, "list")
    figures = listed if isinstance(listed, Absent) else _by_card(ask, "metric", "-m", "-u")
    if isinstance(listed, Absent) or isinstance(figures, Absent):
        assert isinstance(figures, Absent)
        return ToolListing(figures, figures)
    cards = [
        ListedCard(
            key,
            normal_address(str(entry.get("bdf"))),
            memory_total=_size(_lookup(figures, key, "mem_usage", "total_vram")),
            memory_used=_size(_lookup(figures, key, "mem_usage", "used_vram")),
            cores_percent=percent_of(str(_lookup(figures, key, "usage", "gfx_activity", "value"))),
        )
        for key, entry in listed.items()
    ]
    if any(card.bus_address is None for card in cards):
        why = not_understood("a card has no bus address")
        return ToolListing(why, why)
    lists = _by_card(ask, "process")
    return ToolListing(
        cards, lists if isinstance(lists, Absent) else _processes(lists, list(listed))
    )


def _by_card(ask: RunTool, *arguments: str) -> dict[str, dict[str, Any]] | Absent:
    """Runs an amd-smi command with --json, and returns its entries by card number."""
    text = ask(*arguments, "--json")
    if isinstance(text, Absent):
        return text
    lines = lines_of(text)  # A warning about groups may come first.
    start = next((at for at, line in enumerate(lines) if line.startswith(("[", "{"))), 0)
    try:
        document = json.loads("\n".join(text.split("\n")[start:]))
    except (ValueError, RecursionError):
        return not_understood(f"`{arguments[0]}` gave no JSON")
    entries = document.get("gpu_data", [document]) if isinstance(document, dict) else document
    if not (entries and isinstance(entries, list)) or None in (_lookup(e, "gpu") for e in entries):
        return not_understood(f"`{arguments[0]}` gave no list of cards")
    return {str(entry["gpu"]): entry for entry in entries}


def _lookup(value: object, *keys: str) -> Any:
    """Follows keys through nested dictionaries. Returns None if a key is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _size(value: object) -> Size | Absent:
    if unit := _UNITS.get(str(_lookup(value, "unit"))):
        return size_of(str(_lookup(value, "value")), unit, DOWN)
    return size_of("N/A" if value == "N/A" else "", 1)


def _processes(by_card: dict[str, dict[str, Any]], cards: list[str]) -> Processes | Absent:
    rows = []
    for key in cards:
        entries = _lookup(by_card, key, "process_list")
        if not entries or not isinstance(entries, list):
            return not_understood("a card has no process_list")
        for info in (_lookup(entry, "process_info") for entry in entries):
            if isinstance(info, str) and info.startswith("No running processes"):
                continue
            if (pid := pid_of(str(_lookup(info, "pid")))) is None:
                return not_understood("a process has no pid")
            # mem_usage may include host memory.
            memory = _size(_lookup(info, "memory_usage", "vram_mem") or _lookup(info, "mem_usage"))
            rows.append(ListedProcess(pid, (key,), memory, str(_lookup(info, "name") or "")))
    lists = {tuple((r.pid, r.memory_used) for r in rows if r.cards == (key,)) for key in cards}
    return Processes(rows, _ALL_ALIKE if rows and len(cards) > 1 and len(lists) == 1 else None)


_FOLDERS = ("$ROCM_PATH/bin", "/opt/rocm/bin", "/opt/rocm-*/bin")
TOOLS = (
    Tool(
        "rocm-smi",
        read_rocm_smi,
        _FOLDERS,
        version=(("--version",), r"ROCM-SMI version: *(\S+)"),
        sums_over_cards=True,
    ),
    Tool("amd-smi", read_amd_smi, _FOLDERS, version=(("version",), r"AMDSMI Tool: *(\S+)")),
)

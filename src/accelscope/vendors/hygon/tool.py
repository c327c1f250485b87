"""Parses the output of hy-smi, for cross-checks.

It reads the text output, because hy-smi's JSON has been seen to lack commas.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from accelscope.model.absent import Absent
from accelscope.model.units import MIB
from accelscope.vendors.common.listing import (
    ListedProcess,
    Processes,
    RunTool,
    Tool,
    ToolListing,
    not_understood,
)
from accelscope.vendors.common.tool_parsers import keyed_cards, lines_of, pid_of, size_of

_IDLE = "No KFD PIDs currently running"
_NO_LINE = not_understood("a process has no line of VRAM USED(MiB)")


def read(ask: RunTool, _: Sequence[str]) -> ToolListing:
    cards = keyed_cards(ask, with_names=True)
    text = cards if isinstance(cards, Absent) else ask("--showpids")
    return ToolListing(cards, text if isinstance(text, Absent) else _processes(text))


def _processes(text: str) -> Processes | Absent:
    rows: list[ListedProcess] = []
    lines = lines_of(text)
    for number, line in enumerate(lines, 1):
        key, _, value = (part.strip() for part in line.partition(":"))
        if key == "PID":
            if (pid := pid_of(value)) is None:
                return not_understood(f"line {number} has no pid")
            rows.append(ListedProcess(pid, (), _NO_LINE))
        elif rows and key in ("HCU Index", "DCU Index"):
            rows[-1] = rows[-1]._replace(cards=tuple(re.findall("[0-9]+", value)))
        elif rows and key == "VRAM USED(MiB)":
            rows[-1] = rows[-1]._replace(memory_used=size_of(value, MIB))
    if not rows:
        is_idle = any(line.startswith(_IDLE) for line in lines)
        return Processes([]) if is_idle else not_understood("it neither lists a pid nor says none")
    is_closed = [line for line in lines if line][-1].startswith("===")
    return Processes(rows, None if is_closed else not_understood("the list does not end"))


TOOLS = (Tool("hy-smi", read, ("/opt/hyhal/bin", "/opt/dtk/bin"), sums_over_cards=True),)

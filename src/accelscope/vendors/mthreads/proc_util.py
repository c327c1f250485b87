"""Reads per-process utilization from `proc_util`, a procfs file of Moore Threads' kernel driver.

The file has no memory figures.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from accelscope.host.files import Host, LoggingHost
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID, CallLog

_FOLDER = "/proc/driver/musa"
_PID = re.compile(r"[0-9]{1,7}")
_LOAD = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?%?")


class Load(NamedTuple):
    """One process's row in proc_util."""

    pid: int
    inner_pid: int  # In the process's own pid namespace.
    percents: dict[str, float]  # By column, in lower case: total, and then each engine.


def card_loads(host: Host, node: str | Absent, answers: CallLog) -> list[Load] | Absent:
    """Reads proc_util of the card that has the given device node."""
    if isinstance(node, Absent):
        return node
    # The folders are not numbered as the nodes or the library's devices are.
    label = node.rpartition("/")[2]
    for name in host.names(_FOLDER):
        if name.startswith("gpu") and host.text(f"{_FOLDER}/{name}/devname") == label:
            text = LoggingHost(host, answers).text(f"{_FOLDER}/{name}/proc_util")
            return text if isinstance(text, Absent) else parse(text)
    return Absent(Reason.UNSUPPORTED, f"no folder of {_FOLDER} names {label}")


def parse(text: str) -> list[Load] | Absent:
    """Parses proc_util, skipping the description of the card that precedes the heading.

    Process names may contain anything, so they are not read.
    """
    lines = (line.split() for line in text.split("\n"))
    heading = next((words for words in lines if words[:2] == ["Pid", "VPid"]), None)
    if heading is None or heading[-1] != "PidName":
        return Absent(Reason.INVALID_DATA, "proc_util lacks the heading Pid VPid ... PidName")
    columns = [word.lower() for word in heading[2:-1]]
    loads = []
    for words in lines:
        pids, values = words[:2], words[2 : 2 + len(columns)]
        is_whole = len(words) >= 2 + len(columns) and all(map(_LOAD.fullmatch, values))
        if is_whole and all(map(_PID.fullmatch, pids)) and 0 < int(pids[0]) <= MAX_PID:
            percents = (float(value.removesuffix("%")) for value in values)
            by_column = dict(zip(columns, percents, strict=True))
            loads.append(Load(int(pids[0]), int(pids[1]), by_column))
    return loads

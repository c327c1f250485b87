"""Who is on a card: memory from the tool's table, and load from procfs.

The kernel driver's own table of a card's processes. It has their load, and no memory.

One run of mthreads-gmi for each round, shared by the threads of its cards.
"""

from __future__ import annotations

import math
import os
import re
import threading
import time
from typing import NamedTuple

from accelscope.host.children import find_tool, run_tool
from accelscope.host.files import Host, NotingHost, why_failed
from accelscope.host.procfs import stat_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID, PENDING, Answers, CardRequest, ProcessReading
from accelscope.vendors.mthreads import tool
from accelscope.vendors.mthreads.tool import NAME, Overview, ToolProcess

_FOLDER = "/proc/driver/musa"
_PID = re.compile(r"[0-9]{1,7}")
_LOAD = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?%?")


class Load(NamedTuple):
    pid: int
    inner_pid: int  # In the process's own pid namespace.
    percents: dict[str, float]  # By column, in lower case: total, and then each engine.


def card_loads(host: Host, node: str | Absent, answers: Answers) -> list[Load] | Absent:
    if isinstance(node, Absent):
        return node
    # The folders are not numbered as the nodes or the library's devices are.
    label = node.rpartition("/")[2]
    for name in host.names(_FOLDER):
        if name.startswith("gpu") and host.text(f"{_FOLDER}/{name}/devname") == label:
            text = NotingHost(host, answers).text(f"{_FOLDER}/{name}/proc_util")
            return text if isinstance(text, Absent) else parse(text)
    return Absent(Reason.UNSUPPORTED, f"no folder of {_FOLDER} names {label}")


def parse(text: str) -> list[Load] | Absent:
    """Lines before the heading describe the card. A name may hold anything, and is not read."""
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


# Shares of the time that the parent gives a card. It takes silence for half of it as a stall.
_TOOL_SHARE = 0.6
_CARD_SHARE = 0.8
_HEARTBEAT_SHARE = 0.1
# A card's figures go stale while it waits, so a series waits by its own pace, and barely at all
# for a tool that hung last time.
_PACES = 1.5
_LEAST_WAIT_SECONDS = 1.0
_WAIT_AFTER_A_HANG_SECONDS = 0.1


class Leftover(NamedTuple):
    """A killed process that did not go at once, as one inside a hung driver does not."""

    pid: int
    started: int

    def still_runs(self) -> bool:
        return _start_time(self.pid) == self.started


class _Run:
    def __init__(self, round_number: int, earlier: _Run | None) -> None:
        self.round_number = round_number
        self.began: float = time.monotonic()
        self.earlier_hang: Absent | None = earlier.hang if earlier else None
        pace = self.began - earlier.began if earlier else math.inf
        self.worth_waiting = max(_PACES * pace, _LEAST_WAIT_SECONDS)
        self.done = threading.Event()
        self.result: tool.Overview | Absent = Absent(Reason.DRIVER_ERROR, "reading the tool failed")

    @property
    def hang(self) -> Absent | None:
        result = self.result
        return result if isinstance(result, Absent) and result.reason is Reason.TIMED_OUT else None


class ToolRuns:
    def __init__(self) -> None:
        # It travels in each card's baseline, so that a later worker starts no second one either.
        self.leftover: Leftover | None = None
        self._choosing = threading.Lock()
        self._newest: _Run | None = None

    def overview(self, request: CardRequest, began: float) -> tool.Overview | Absent:
        """`began` is when the card's reading did. The wait never costs the card its deadline."""
        timeout, answers = request.round.timeout, request.answers
        run = self._run_for(request)
        deadline = min(began + _CARD_SHARE * timeout, time.monotonic() + run.worth_waiting)
        if run.earlier_hang:
            deadline = min(deadline, run.began + _WAIT_AFTER_A_HANG_SECONDS)
        while not run.done.is_set() and (left := deadline - time.monotonic()) > 0:
            answers[tool.NAME] = PENDING
            run.done.wait(min(left, _HEARTBEAT_SHARE * timeout))
        late = Absent(Reason.TIMED_OUT, f"{tool.NAME} had not answered when the card was due")
        result = run.result if run.done.is_set() else run.earlier_hang or late
        answers[tool.NAME] = result.detail if isinstance(result, Absent) else "ok"
        return result

    def _run_for(self, request: CardRequest) -> _Run:
        with self._choosing:
            run = self._newest
            if run and (run.round_number >= request.round.number or not run.done.is_set()):
                run.round_number = max(run.round_number, request.round.number)
                return run
            self.leftover = self.leftover or request.baseline
            run = self._newest = _Run(request.round.number, run)
        seconds = _TOOL_SHARE * request.round.timeout
        threading.Thread(target=self._perform, args=(run, seconds), daemon=True).start()
        return run

    def _perform(self, run: _Run, seconds: float) -> None:
        try:
            run.result = self._read(seconds)
        finally:
            run.done.set()

    def _read(self, seconds: float) -> tool.Overview | Absent:
        if self.leftover and self.leftover.still_runs():
            detail = f"an earlier {tool.NAME} (pid {self.leftover.pid}) is stuck in the kernel"
            return Absent(Reason.TIMED_OUT, detail)
        path = find_tool(tool.NAME, ["/usr/bin"])
        if isinstance(path, Absent):
            return path
        self.leftover = None
        try:
            ran = run_tool([path], os.environ | {"LC_ALL": "C"}, seconds)
        except OSError as error:
            return why_failed(path, error, "run as a user who may execute it")
        # `subprocess` reaps a stuck process when it next starts one.
        if ran.stuck_pid and (started := _start_time(ran.stuck_pid)) is not None:
            self.leftover = Leftover(ran.stuck_pid, started)
        if ran.failure:
            return Absent(ran.failure.reason, f"{path} {ran.failure.detail}")
        return tool.parse(ran.output)


def _start_time(pid: int) -> int | None:
    """None once it has ended. The pid is of our own namespace, so the host root does not apply."""
    stat = stat_of(Host(), pid)
    return stat.start_ticks if stat and not stat.is_zombie else None


READS_ZERO = Absent(Reason.UNSUPPORTED, "proc_util reads 0, which it also does for a busy process")
_NO_ROW = Absent(Reason.UNSUPPORTED, "proc_util has no row for the process")
_NOT_IN_TOOL = Absent(Reason.UNSUPPORTED, f"proc_util lists the process, and {NAME} does not")


class Place(NamedTuple):
    """A card, or one MPC instance of it. Each has a number and a procfs folder of its own."""

    number: int | Absent
    partition: str | Absent | None
    loads: list[Load] | Absent


def card_processes(
    overview: Overview | Absent, address: str | Absent, places: list[Place], sees_host_pids: bool
) -> tuple[list[ProcessReading] | Absent, Absent | None]:
    """The list, and why it may lack some."""
    processes: list[ProcessReading] = []
    gap = None
    for place in places:
        rows, flaw = _tool_rows(overview, address, place.number, len(places) == 1)
        processes += _merged(rows, place, flaw or _NOT_IN_TOOL, sees_host_pids)
        gap = gap or flaw
    return (gap, None) if gap and not processes else (processes, gap)


def _tool_rows(
    overview: Overview | Absent, address: str | Absent, index: int | Absent, is_whole_card: bool
) -> tuple[list[ToolProcess], Absent | None]:
    if isinstance(overview, Absent):
        return [], overview
    if isinstance(overview.processes, Absent):
        return [], overview.processes
    if isinstance(index, Absent):
        return [], index
    # That the tool numbers cards as the library does is not promised, so the address decides.
    here = [
        card.number
        for card in overview.cards
        if card.bus_address == address or card.bus_address is None or isinstance(address, Absent)
    ]
    if index not in here:
        at_address = [card.number for card in overview.cards if card.bus_address == address]
        if len(at_address) != 1 or not is_whole_card:
            return [], Absent(Reason.INVALID_DATA, f"{NAME} does not list device {index}")
        index = at_address[0]
    gap = overview.processes_incomplete
    known = {card.number for card in overview.cards}
    if stray := next((row for row in overview.processes if row.card not in known), None):
        detail = f"{NAME} puts pid {stray.pid} on card {stray.card}, which it does not list"
        gap = Absent(Reason.INVALID_DATA, detail)
    return [row for row in overview.processes if row.card == index], gap


def _merged(
    rows: list[ToolProcess], place: Place, no_memory: Absent, sees_host_pids: bool
) -> list[ProcessReading]:
    memory: dict[int, int | Absent] = {}
    for row in rows:
        before, size = memory.get(row.pid), row.memory_used_bytes
        if before is not None and before != size:
            size = Absent(Reason.INVALID_DATA, f"{NAME} gives the pid two rows that differ")
        memory[row.pid] = size
    if isinstance(place.loads, Absent):
        why = place.loads
        return [_reading(pid, size, why, place) for pid, size in memory.items()]

    unmatched = {load.pid: load for load in place.loads if load.pid != os.getpid()}
    matched = {pid: unmatched.pop(pid) for pid in memory if pid in unmatched}
    processes = []
    for pid, size in memory.items():
        load, shown = matched.get(pid), pid
        # Run in a container, the tool may print that container's pids.
        inside = [each for each in unmatched.values() if each.inner_pid == pid]
        if load is None and len(inside) == 1:
            load = unmatched.pop(inside[0].pid)
            shown = load.pid if sees_host_pids else pid
        processes.append(_reading(shown, size, load or _NO_ROW, place))
    return processes + [_reading(pid, no_memory, load, place) for pid, load in unmatched.items()]


def _reading(pid: int, memory: int | Absent, load: Load | Absent, place: Place) -> ProcessReading:
    if isinstance(load, Absent):
        return ProcessReading(pid, memory, load, load, partition=place.partition)
    engines = {name: percent for name, percent in load.percents.items() if percent > 0}
    cores = engines.pop("total", None) or engines.get("cmp") or READS_ZERO
    return ProcessReading(pid, memory, cores, engines or READS_ZERO, partition=place.partition)

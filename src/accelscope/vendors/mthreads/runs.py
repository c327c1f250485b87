"""One run of mthreads-gmi for each round, shared by the threads of its cards."""

from __future__ import annotations

import math
import os
import threading
import time
from typing import NamedTuple

from accelscope.host.children import find_tool, run_tool
from accelscope.host.files import Host, why_failed
from accelscope.host.procfs import stat_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, CardRequest
from accelscope.vendors.mthreads import tool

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
        give_up = min(began + _CARD_SHARE * timeout, time.monotonic() + run.worth_waiting)
        if run.earlier_hang:
            give_up = min(give_up, run.began + _WAIT_AFTER_A_HANG_SECONDS)
        while not run.done.is_set() and (left := give_up - time.monotonic()) > 0:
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

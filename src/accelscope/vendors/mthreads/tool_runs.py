"""Runs mthreads-gmi once for all the cards being read, and shares its output among them."""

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

# Fractions of a card's timeout: how long the tool may run, how long a card's reading may last, and
# how often a waiting thread reports progress. The supervisor treats half a timeout without progress
# as a stall.
_TOOL_SHARE = 0.6
_CARD_SHARE = 0.8
_HEARTBEAT_SHARE = 0.1
# A card's figures go stale while it waits for the tool. So the wait is limited to a multiple of the
# sampling interval, and is very short if the tool hung last time.
_WAIT_INTERVALS = 1.5
_LEAST_WAIT_SECONDS = 1.0
_WAIT_AFTER_A_HANG_SECONDS = 0.1


class StuckProcess(NamedTuple):
    """A process that was killed but has not exited, as happens inside a hung driver."""

    pid: int
    started: int

    def still_runs(self) -> bool:
        return _start_time(self.pid) == self.started


class _Run:
    """One run of the tool, and its result."""

    def __init__(self, round_number: int, earlier: _Run | None) -> None:
        self.round_number = round_number
        self.began: float = time.monotonic()
        self.earlier_hang: Absent | None = earlier.hang if earlier else None
        interval = self.began - earlier.began if earlier else math.inf
        self.max_wait = max(_WAIT_INTERVALS * interval, _LEAST_WAIT_SECONDS)
        self.done = threading.Event()
        self.result: tool.Overview | Absent = Absent(Reason.DRIVER_ERROR, "reading the tool failed")

    @property
    def hang(self) -> Absent | None:
        result = self.result
        return result if isinstance(result, Absent) and result.reason is Reason.TIMED_OUT else None


class ToolRuns:
    """Starts the tool when a round first needs it, and never runs two copies at once."""

    def __init__(self) -> None:
        # This is also saved in each card's baseline, so that a new worker starts no second copy.
        self.stuck: StuckProcess | None = None
        self._lock = threading.Lock()
        self._newest: _Run | None = None

    def overview(self, request: CardRequest, began: float) -> tool.Overview | Absent:
        """Returns this round's parsed output, waiting no longer than the card's timeout allows.

        `began` is the time at which the card's reading started.
        """
        timeout, answers = request.round.timeout, request.answers
        run = self._run_for(request)
        deadline = min(began + _CARD_SHARE * timeout, time.monotonic() + run.max_wait)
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
        with self._lock:
            run = self._newest
            if run and (run.round_number >= request.round.number or not run.done.is_set()):
                run.round_number = max(run.round_number, request.round.number)
                return run
            self.stuck = self.stuck or request.baseline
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
        if self.stuck and self.stuck.still_runs():
            detail = f"an earlier {tool.NAME} (pid {self.stuck.pid}) is stuck in the kernel"
            return Absent(Reason.TIMED_OUT, detail)
        path = find_tool(tool.NAME, ["/usr/bin"])
        if isinstance(path, Absent):
            return path
        self.stuck = None
        try:
            ran = run_tool([path], os.environ | {"LC_ALL": "C"}, seconds)
        except OSError as error:
            return why_failed(path, error, "run as a user who may execute it")
        # `subprocess` reaps a stuck process when it next starts one.
        if ran.stuck_pid and (started := _start_time(ran.stuck_pid)) is not None:
            self.stuck = StuckProcess(ran.stuck_pid, started)
        if ran.failure:
            return Absent(ran.failure.reason, f"{path} {ran.failure.detail}")
        return tool.parse(ran.output)


def _start_time(pid: int) -> int | None:
    """Returns a process's start time, or None if it has exited.

    The pid belongs to this process's own namespace, so the host root does not apply.
    """
    stat = stat_of(Host(), pid)
    return stat.start_ticks if stat and not stat.is_zombie else None

"""Lists the processes on a Cambricon card, with their memory and utilization."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID, ProcessReading
from accelscope.model.units import KIB
from accelscope.vendors.cambricon import abi
from accelscope.vendors.cambricon.calls import CndevCalls
from accelscope.vendors.common.library import Failure

SHORTEST_AVERAGE_SECONDS = 0.1

_LIST = "cndevGetProcessInfo"
_AVERAGE, _OLDER = "cndevGetProcessUtilizationInfo", "cndevGetProcessUtilization"
_FIRST_ANSWER = Absent(Reason.NO_BASELINE, f"{_AVERAGE} averages between two calls; this is one")
# No source says that a pid missing from the list is idle, so it is not reported as 0.
_LEFT_OUT = Absent(Reason.UNSUPPORTED, "the driver's list of utilizations leaves this pid out")


class Listed(NamedTuple):
    """A card's processes, and how complete their list and their utilization are."""

    processes: list[ProcessReading] | Absent
    incomplete: Absent | None = None
    lacks_baseline: bool = False
    cores_answer: bool | Absent | None = None


class ProcessMeter:
    """Reads one card's processes.

    The library averages utilization since its previous call, so a new worker has no baseline.
    """

    def __init__(self) -> None:
        self._is_averaging = False

    def read(
        self, calls: CndevCalls, card: int, partition: Absent | None, was_read_before: bool
    ) -> Listed:
        rows = calls.first([_LIST], lambda symbol: calls.rows(symbol, abi.ProcessInfo, card))
        # Asked even with no process, so that the next average starts here.
        loads = self._loads(calls, card)
        if isinstance(rows, Absent):
            return Listed(rows, cores_answer=_cores_answer(loads))
        if rows and loads is _FIRST_ANSWER and was_read_before:
            # The card has moved to a new worker, for example because another card crashed. The
            # sampler will not request a second reading, so take it here.
            time.sleep(SHORTEST_AVERAGE_SECONDS)
            loads = self._loads(calls, card)

        processes, invalid = [], None
        for row in rows:
            if 0 < row.pid <= MAX_PID:
                memory = row.physicalMemoryUsed * KIB
                load = _load_of(row.pid, loads)
                processes.append(ProcessReading(row.pid, memory, *load, partition=partition))
            else:
                invalid = Absent(Reason.INVALID_DATA, f"{_LIST} gave the impossible pid {row.pid}")
        if invalid and not processes:
            return Listed(invalid, cores_answer=_cores_answer(loads))
        return Listed(
            processes, invalid, bool(processes) and loads is _FIRST_ANSWER, _cores_answer(loads)
        )

    def _loads(self, calls: CndevCalls, card: int) -> dict[int, Any] | Absent:
        def attempt(symbol: str) -> list[Any] | Absent | Failure:
            if symbol == _OLDER:
                return calls.rows(symbol, abi.ProcessUtilization, card)
            rows = calls.rows(symbol, abi.ProcessUtilizationInfo, card)
            was_averaging, self._is_averaging = self._is_averaging, isinstance(rows, list)
            return _FIRST_ANSWER if self._is_averaging and not was_averaging else rows

        rows = calls.first((_AVERAGE, _OLDER), attempt)
        return rows if isinstance(rows, Absent) else {row.pid: row for row in rows}


def _cores_answer(loads: dict[int, Any] | Absent) -> bool | Absent:
    return loads if isinstance(loads, Absent) and loads is not _FIRST_ANSWER else True


def _load_of(
    pid: int, loads: dict[int, Any] | Absent
) -> tuple[int | Absent, dict[str, float] | Absent]:
    row = loads if isinstance(loads, Absent) else loads.get(pid, _LEFT_OUT)
    if isinstance(row, Absent):
        return row, row
    return row.ipuUtil, {"encoder": row.vpuEncUtil, "decoder": row.vpuDecUtil, "jpeg": row.jpuUtil}

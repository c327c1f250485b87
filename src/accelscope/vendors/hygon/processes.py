"""Lists the processes on a Hygon card, from KFD's files or else from ROCm SMI."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import byref, c_uint
from typing import Any

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID, ProcessReading
from accelscope.vendors.common.kfd import (
    COMPUTE,
    NO_ENGINES,
    NO_OCCUPANCY,
    Listed,
    Place,
    compute_processes,
    is_listed_workload,
    is_our_probe,
)
from accelscope.vendors.common.library import Calls, Failure, fill_rows
from accelscope.vendors.hygon import abi
from accelscope.vendors.hygon.figures import padded_struct
from accelscope.vendors.hygon.library import MAX_CARDS

_LIST = "rsmi_compute_process_info_get"
_MEASURE = "rsmi_compute_process_info_by_device_get"
_NOT_COUNTED = Absent(
    Reason.UNSUPPORTED, f"{_MEASURE} gave 0xFFFFFFFF, which means that it has no value"
)


def card_processes(
    host: Host, calls: Calls, index: int, places: Sequence[Place]
) -> Listed | Absent:
    listed = compute_processes(host, places, calls.answers) if places else None
    if not isinstance(listed, Listed):
        return _from_library(calls, index)
    rows, incomplete = [_fill_missing(calls, index, row) for row in listed.rows], listed.incomplete
    for pid in listed.unknown:
        found = _use(calls, index, pid)
        if isinstance(found, ProcessReading):
            rows.append(found)
        elif found and is_listed_workload(host, pid):  # The process may just have exited.
            incomplete = incomplete or found
    return Listed(rows, incomplete)


def _fill_missing(calls: Calls, index: int, row: ProcessReading) -> ProcessReading:
    """Asks the library for the figures that KFD's files, or its count of compute units, lack."""
    lacking = [
        name
        for name in ("memory_used_bytes", "cores_utilization_percent")
        if isinstance(value := getattr(row, name), Absent) and value.reason is Reason.UNSUPPORTED
    ]
    if not lacking:
        return row
    measured = _measure(calls, index, row.pid)
    return row._replace(**{name: getattr(measured, name) for name in lacking})


def _from_library(calls: Calls, index: int) -> Listed | Absent:
    pids = _pids(calls)
    if isinstance(pids, Absent):
        return pids
    rows: list[ProcessReading] = []
    unknown: dict[int, Absent] = {}
    for pid in filter(lambda pid: 0 < pid <= MAX_PID, pids):
        found = _use(calls, index, pid)
        if isinstance(found, Absent):
            unknown[pid] = found
        elif found:
            rows.append(found)
    # An error may only mean that the process has exited, so list the pids again.
    probes = set(filter(is_our_probe, [*unknown, *(row.pid for row in rows)]))
    again = _pids(calls) if rows or unknown else pids
    living = set(pids if isinstance(again, Absent) else again) - probes
    incomplete = next((why for pid, why in unknown.items() if pid in living), None)
    if impossible := [pid for pid in pids if not 0 < pid <= MAX_PID]:
        incomplete = Absent(Reason.INVALID_DATA, f"{_LIST} has the impossible pid {impossible[0]}")
    return Listed([row for row in rows if row.pid in living], incomplete)


def _pids(calls: Calls) -> list[int] | Absent:
    """Lists the pids on all cards. The call leaves every other field of a row at 0."""

    def fill(rows: Any, count: c_uint) -> Failure | None:
        failure = calls.call(_LIST, rows, byref(count))
        if failure and failure.code == abi.INSUFFICIENT_SIZE:  # The needed count is not returned.
            return calls.call(_LIST, None, byref(count)) or failure
        return failure

    rows = calls.first(
        [_LIST], lambda _: fill_rows(_LIST, abi.ProcessInfo, abi.INSUFFICIENT_SIZE, fill)
    )
    return rows if isinstance(rows, Absent) else list(dict.fromkeys(r.process_id for r in rows))


def _measure(calls: Calls, index: int, pid: int) -> ProcessReading:
    info = calls.struct({_MEASURE: lambda: padded_struct(abi.ProcessInfo)}, pid, index)
    if isinstance(info, Absent):
        return ProcessReading(pid, info, info, NO_ENGINES, COMPUTE)
    load = _NOT_COUNTED if info.cu_occupancy == NO_OCCUPANCY else info.cu_occupancy
    return ProcessReading(pid, info.vram_usage, load, NO_ENGINES, COMPUTE)


def _use(calls: Calls, index: int, pid: int) -> ProcessReading | Absent | None:
    """Returns a pid's usage of this card: None if it does not use the card, Absent if unknown."""
    row = _measure(calls, index, pid)
    memory, load = row.memory_used_bytes, row.cores_utilization_percent
    # A pid's device list comes from its queues, and misses a card on which it only holds memory.
    if any(isinstance(figure, int) and figure > 0 for figure in (memory, load)):
        return row
    indexes, count = (c_uint * MAX_CARDS)(), c_uint(MAX_CARDS)
    if refusal := calls.status(["rsmi_compute_process_gpus_get"], pid, indexes, byref(count)):
        return refusal
    if index in indexes[: count.value]:
        return row
    if not isinstance(memory, Absent):
        return None
    # A process in a container has no files for the cards that it was not given.
    return None if count.value and memory.reason is Reason.UNSUPPORTED else memory

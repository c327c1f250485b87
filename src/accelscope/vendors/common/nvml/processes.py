"""Lists the processes on a card by merging NVML's compute, graphics and MPS lists."""

from __future__ import annotations

from ctypes import Structure, byref
from functools import cache
from typing import Any

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.reading import MAX_PID, Figures, ProcessReading
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.common.library import Failure
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Handle, NvmlCalls
from accelscope.vendors.common.nvml.mig import MigInstance
from accelscope.vendors.common.nvml.samples import Cursor, process_loads

_LISTS = {
    "compute": "nvmlDeviceGetComputeRunningProcesses",
    "graphics": "nvmlDeviceGetGraphicsRunningProcesses",
    "mps": "nvmlDeviceGetMPSComputeRunningProcesses",
}
_NO_MEMORY = Absent(Reason.INVALID_DATA, "the driver gave 2^64-1, which means that it has no value")
_NO_PARTITION = Absent(Reason.UNSUPPORTED, "the driver names no MIG instance that is visible")


class ProcessList(NamedTuple):
    """A card's processes, why the list is incomplete if it is, and the sampling state."""

    processes: list[ProcessReading] | Absent
    incomplete: Absent | None
    cursor: Cursor
    cores_answer: bool | Absent


class _Row(NamedTuple):
    """One entry in one of the driver's process lists."""

    kind: str
    pid: int
    memory: int
    partition: str | Absent | None


def card_processes(
    calls: NvmlCalls,
    card: Handle,
    instances: list[MigInstance] | Absent,
    cursor: Cursor,
    figures: Figures,
) -> ProcessList:
    """Lists a card's processes with their memory, utilization and MIG instance."""
    rows, errors = _all_lists(calls, card, instances)
    if (
        errors
        and errors[0].reason is Reason.PERMISSION
        and isinstance(instances, list)
        and instances
    ):
        # In MIG mode the card's list needs privilege, while an instance's own does not.
        rows = []
        errors = [
            Absent(Reason.PERMISSION, f"only visible MIG instances count: {errors[0].detail}")
        ]
        for instance in instances:
            own_rows, own_errors = _all_lists(calls, instance.handle, [])
            rows += [row._replace(partition=instance.partition.id) for row in own_rows]
            errors += own_errors
    # Sample even with no process, to advance the cursor and to show doctor whether sampling works.
    busy, is_mig = figures["cores_utilization_percent"], figures["mig_mode"] is True
    loads = process_loads(calls, card, {row.pid for row in rows}, cursor, busy, is_mig)
    incomplete = errors[0] if errors else None
    if incomplete and not rows:
        return ProcessList(incomplete, None, loads.cursor, loads.answer)

    merged: dict[tuple[int, object], list[_Row]] = {}
    for row in rows:
        merged.setdefault((row.pid, row.partition), []).append(row)
    processes = []
    for group in merged.values():
        # Each list reports all of a process's memory, so the values are not added.
        known = [row.memory for row in group if row.memory != abi.NO_FIGURE]
        processes.append(
            ProcessReading(
                group[0].pid,
                max(known) if known else _NO_MEMORY,
                *loads.by_pid[group[0].pid],
                kinds=tuple(dict.fromkeys(row.kind for row in group)),
                partition=group[0].partition,
            )
        )
    return ProcessList(processes, incomplete, loads.cursor, loads.answer)


def _all_lists(
    calls: NvmlCalls, handle: Handle, instances: list[MigInstance] | Absent
) -> tuple[list[_Row], list[Absent]]:
    """Returns the rows of all three lists, and the reasons why rows may be missing."""
    rows, errors = [], []
    is_early_535 = calls.constant(_row_layout, handle)["is_early_535"]
    for kind, symbol in _LISTS.items():
        listed = _one_list(calls, handle, symbol, is_early_535)
        if isinstance(listed, Absent):
            # A driver with no graphics or MPS list has no such processes, so none is missed.
            if kind == "compute" or listed.reason not in NOT_OFFERED:
                errors.append(listed)
            continue
        for raw in listed:
            if 0 < raw.pid <= MAX_PID:
                rows.append(_Row(kind, raw.pid, raw.usedGpuMemory, _partition(raw, instances)))
            else:
                detail = f"the {kind} list has the impossible pid {raw.pid}"
                errors.append(Absent(Reason.INVALID_DATA, detail))
    return rows, errors


def _one_list(
    calls: NvmlCalls, handle: Handle, oldest: str, is_early_535: bool
) -> list[Any] | Absent:
    layouts = _layouts(oldest, is_early_535)

    def attempt(symbol: str) -> list[Any] | Absent | Failure:
        return calls.dialect.fill_processes(
            calls.spelled(symbol),
            layouts[symbol],
            abi.INSUFFICIENT_SIZE,
            lambda rows, count: calls.call(symbol, handle, byref(count), rows),
        )

    return calls.first(layouts, attempt)


@cache
def _layouts(oldest: str, is_early_535: bool) -> dict[str, type[Structure]]:
    """Maps each version of a list's function, newest first, to the row that it fills."""
    return {
        f"{oldest}_v3": abi.ProcessInfoR535 if is_early_535 else abi.ProcessInfoV2,
        f"{oldest}_v2": abi.ProcessInfoV2,
        oldest: abi.ProcessInfoV1,
    }


def _row_layout(calls: NvmlCalls, _: Handle) -> Figures:
    """Detects the early 535 drivers, which enlarged the _v3 row without renaming the function.

    They can be recognized only by which other functions they export.
    """
    is_535_or_later = calls.exports("nvmlDeviceGetConfComputeMemSizeInfo")
    is_fixed = calls.exports("nvmlDeviceGetRunningProcessDetailList")
    return {"is_early_535": is_535_or_later and not is_fixed}


def _partition(row: Any, instances: list[MigInstance] | Absent) -> str | Absent | None:
    """Returns the id of the MIG instance that a process runs in, or None without MIG."""
    if isinstance(row, abi.ProcessInfoV1) or row.gpuInstanceId == abi.NO_INSTANCE:
        return _NO_PARTITION if isinstance(instances, list) and instances else None
    if isinstance(instances, Absent):
        return instances
    named = (row.gpuInstanceId, row.computeInstanceId)
    for _, partition in instances:
        if (partition.gpu_instance_id, partition.compute_instance_id) == named:
            return partition.id
    return _NO_PARTITION if instances else None

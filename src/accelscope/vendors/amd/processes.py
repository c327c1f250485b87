"""Merges KFD's compute processes and the DRM clients into one process list.

A ROCm process appears in both. Its buffers belong to a client of the render node, so fdinfo shows
the same memory again. Its queues bypass that client, so fdinfo shows none of their work.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import ProcessReading
from accelscope.vendors.common.kfd import COMPUTE, Listed

_GRAPHICS = ("graphics",)
# A client that has allocated nothing still holds a few page tables.
_EMPTY_CLIENT_BYTES = 1 << 20
_UNSEEN_WORK = Absent(
    Reason.UNSUPPORTED, "the process has /dev/kfd open, and fdinfo leaves out KFD's queues"
)
_NO_PARTITION = Absent(Reason.UNSUPPORTED, "fdinfo does not name a client's partition")


class MergeContext(NamedTuple):
    """The facts about the host and the card that decide how rows are merged."""

    kfd_holders: Collection[int]  # Pids with /dev/kfd open, as /proc numbers them.
    same_pids: bool  # /proc shows the initial pid namespace, which KFD's pids belong to.
    is_apu: bool
    is_partitioned: bool


def merge_processes(
    compute: Listed, clients: list[ProcessReading], context: MergeContext
) -> list[ProcessReading]:
    """Combines the two lists, so that no process or memory is counted twice."""
    by_pid: dict[int, list[ProcessReading]] = {}
    for row in compute.rows:
        by_pid.setdefault(row.pid, []).append(row)
    rows = []
    for client in clients:
        holds_kfd = client.pid in context.kfd_holders
        if context.same_pids and client.pid in by_pid:
            own = by_pid.pop(client.pid)
            # A client's figures cannot be divided between partitions.
            rows += own if len(own) > 1 else [_merge_rows(own[0], client, context.is_apu)]
        elif context.same_pids and client.pid in compute.non_users:
            if not _is_empty(client):
                rows.append(_graphics_only(client, context))
        elif not holds_kfd:
            rows.append(_graphics_only(client, context))
        elif context.same_pids or not compute.rows:  # Else it is among KFD's rows, by its host pid.
            rows.append(_unmeasured(client, context))
    return rows + [row for own in by_pid.values() for row in own]


def _merge_rows(compute: ProcessReading, client: ProcessReading, is_apu: bool) -> ProcessReading:
    draws = _has_run(client)
    memory, other = compute.memory_used_bytes, client.memory_used_bytes
    # KFD counts neither graphics buffers nor an APU's GTT. fdinfo's figure includes KFD's.
    if isinstance(other, int) and (isinstance(memory, Absent) or draws or is_apu):
        memory = other if isinstance(memory, Absent) else max(memory, other)
    load, drawing = compute.cores_utilization_percent, client.cores_utilization_percent
    if draws and not isinstance(load, Absent):
        # If the graphics load is unknown, a compute load of 0 must not read as idle.
        load = (load or drawing) if isinstance(drawing, Absent) else max(load, drawing)
    return compute._replace(
        memory_used_bytes=memory,
        cores_utilization_percent=load,
        engines=_measured_engines(client.engines) if draws else compute.engines,
        kinds=COMPUTE + _GRAPHICS if draws else COMPUTE,
        pid_is_local=True,
    )


def _graphics_only(client: ProcessReading, context: MergeContext) -> ProcessReading:
    return client._replace(
        kinds=_GRAPHICS, partition=_NO_PARTITION if context.is_partitioned else None
    )


def _unmeasured(client: ProcessReading, context: MergeContext) -> ProcessReading:
    """Builds the row of a ROCm process that KFD's files do not describe."""
    return _graphics_only(client, context)._replace(
        cores_utilization_percent=_UNSEEN_WORK,
        engines=_measured_engines(client.engines),
        kinds=None,
    )


def _measured_engines(engines: Mapping[str, float] | Absent) -> Mapping[str, float] | Absent:
    """Drops an idle `compute` engine, which a reader would mistake for ROCm's utilization."""
    if isinstance(engines, Absent):
        return engines
    return {
        name: load for name, load in engines.items() if load or name != "compute"
    } or _UNSEEN_WORK


def _has_run(client: ProcessReading) -> bool:
    """Tells whether a client has submitted work. amdgpu prints an engine only once it is used."""
    return not isinstance(client.engines, Absent) or client.engines.reason is Reason.NO_BASELINE


def _is_empty(client: ProcessReading) -> bool:
    memory = client.memory_used_bytes
    return not _has_run(client) and isinstance(memory, int) and memory < _EMPTY_CLIENT_BYTES

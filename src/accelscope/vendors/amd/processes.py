"""KFD's compute processes and DRM's clients as one list. No I/O.

A ROCm process is in both: its buffers belong to a client of the render node, so fdinfo shows
their memory again. Its queues bypass that client, so fdinfo shows none of their work.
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


class Setting(NamedTuple):
    kfd_holders: Collection[int]  # By the pids of /proc.
    same_pids: bool  # /proc is the initial namespace's, as KFD's pids are.
    is_apu: bool
    is_partitioned: bool


def merged(compute: Listed, clients: list[ProcessReading], at: Setting) -> list[ProcessReading]:
    by_pid: dict[int, list[ProcessReading]] = {}
    for row in compute.rows:
        by_pid.setdefault(row.pid, []).append(row)
    rows = []
    for client in clients:
        holds_kfd = client.pid in at.kfd_holders
        if at.same_pids and client.pid in by_pid:
            own = by_pid.pop(client.pid)
            # A client's figures cannot be divided between partitions.
            rows += own if len(own) > 1 else [_joined(own[0], client, at.is_apu)]
        elif at.same_pids and client.pid in compute.bystanders:
            if not _is_empty(client):
                rows.append(_graphics_only(client, at))
        elif not holds_kfd:
            rows.append(_graphics_only(client, at))
        elif at.same_pids or not compute.rows:  # Else it is among KFD's rows, by its host pid.
            rows.append(_unmeasured(client, at))
    return rows + [row for own in by_pid.values() for row in own]


def _joined(compute: ProcessReading, client: ProcessReading, is_apu: bool) -> ProcessReading:
    draws = _has_run(client)
    memory, other = compute.memory_used_bytes, client.memory_used_bytes
    # KFD counts neither graphics buffers nor an APU's GTT. fdinfo's figure includes KFD's.
    if isinstance(other, int) and (isinstance(memory, Absent) or draws or is_apu):
        memory = other if isinstance(memory, Absent) else max(memory, other)
    load, drawing = compute.cores_utilization_percent, client.cores_utilization_percent
    if draws and not isinstance(load, Absent):
        # While one part is unknown, "at least 0" would read as idle.
        load = (load or drawing) if isinstance(drawing, Absent) else max(load, drawing)
    return compute._replace(
        memory_used_bytes=memory,
        cores_utilization_percent=load,
        engines=_counted(client.engines) if draws else compute.engines,
        kinds=COMPUTE + _GRAPHICS if draws else COMPUTE,
        pid_is_local=True,
    )


def _graphics_only(client: ProcessReading, at: Setting) -> ProcessReading:
    return client._replace(kinds=_GRAPHICS, partition=_NO_PARTITION if at.is_partitioned else None)


def _unmeasured(client: ProcessReading, at: Setting) -> ProcessReading:
    """A ROCm process of which KFD's files tell nothing."""
    return _graphics_only(client, at)._replace(
        cores_utilization_percent=_UNSEEN_WORK, engines=_counted(client.engines), kinds=None
    )


def _counted(engines: Mapping[str, float] | Absent) -> Mapping[str, float] | Absent:
    """Without an idle `compute` engine, which would pass for ROCm's."""
    if isinstance(engines, Absent):
        return engines
    return {
        name: load for name, load in engines.items() if load or name != "compute"
    } or _UNSEEN_WORK


def _has_run(client: ProcessReading) -> bool:
    """amdgpu prints an engine only once the client has used it."""
    return not isinstance(client.engines, Absent) or client.engines.reason is Reason.NO_BASELINE


def _is_empty(client: ProcessReading) -> bool:
    memory = client.memory_used_bytes
    return not _has_run(client) and isinstance(memory, int) and memory < _EMPTY_CLIENT_BYTES

"""Reads the fdinfo of open DRM descriptors, and groups the descriptors into clients.

A client is one open() of a device node. Several descriptors and processes may share a client, so
counting descriptors would count its usage more than once.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from accelscope.drm.fdinfo import Fdinfo, memory_bytes, parse
from accelscope.drm.rates import Clock, Sample
from accelscope.drm.scan import GONE, Descriptor
from accelscope.host.files import Host, as_text, read_bytes, why_failed
from accelscope.host.procfs import SEE_OTHERS
from accelscope.model.absent import Absent, Reason

# These programs open a node for a compositor and keep a copy, but do no work with it.
_SESSION_MANAGERS = ("systemd", "systemd-logind", "elogind-daemon", "seatd")
_NO_STATISTICS = Absent(Reason.UNSUPPORTED, "the driver prints no usage for its clients in fdinfo")


class FdSample(NamedTuple):
    """The parsed fdinfo of one descriptor, and the time at which it was read."""

    pid: int
    stamp_ns: int
    info: Fdinfo | Absent


class Client(NamedTuple):
    """One open() of a device node, with its counters and the process that is charged for them."""

    key: str
    pid: int
    sample: Sample
    memory_bytes: int | None
    pid_is_local: bool = True


class ClientList(NamedTuple):
    """The clients that were found on one device, and why some may be missing."""

    clients: list[Client]
    # Pids that have a node open but no readable client, each with the reason.
    holders: dict[int, Absent]
    incomplete: Absent | None
    has_own_memory: bool | None = None  # None if no client names a memory region.


def read_fdinfo(host: Host, descriptor: Descriptor, clock: Clock) -> FdSample | None:
    """Reads one descriptor's fdinfo. Returns None if the descriptor was closed after the scan."""
    process = f"/proc/{descriptor.pid}"
    path = f"{process}/fdinfo/{descriptor.number}"
    try:
        content = read_bytes(host.path(path))
        stamp_ns = clock()
        info = parse(as_text(content))
        if info.client_id is None:  # The descriptor's number may have been reused.
            target = os.readlink(host.path(f"{process}/fd/{descriptor.number}"))
            if target.removesuffix(" (deleted)") != descriptor.target:
                return None
    except GONE:
        return None
    except OSError as error:
        return FdSample(descriptor.pid, clock(), why_failed(path, error, SEE_OTHERS))
    return FdSample(descriptor.pid, stamp_ns, info)


def group_clients(
    host: Host,
    fd_samples: Iterable[FdSample],
    incomplete: Absent | None,
    is_apu: bool,
    known_users: Collection[int] = (),
) -> ClientList:
    """Groups a device's descriptors by client id, and chooses one owning process for each."""
    first: dict[int, tuple[int, Fdinfo]] = {}
    pids: dict[int, set[int]] = {}
    holders = {}
    for pid, stamp_ns, info in fd_samples:
        if isinstance(info, Absent):
            holders[pid] = info
        elif info.client_id is None:
            holders.setdefault(pid, _NO_STATISTICS)
        else:
            first.setdefault(info.client_id, (stamp_ns, info))
            pids.setdefault(info.client_id, set()).add(pid)
    clients = [
        Client(
            str(client_id),
            _owner(host, sorted(pids[client_id]), known_users),
            Sample(stamp_ns, info.counters),
            memory_bytes(info, is_apu),
        )
        for client_id, (stamp_ns, info) in first.items()
    ]
    kinds = [info.has_own_memory for _, info in first.values() if info.region_bytes]
    return ClientList(clients, holders, incomplete, any(kinds) if kinds else None)


def _owner(host: Host, pids: list[int], known_users: Collection[int]) -> int:
    """Chooses which of the processes that share a client is charged for its usage.

    The kernel does not say which process did the work. Prefer a known user, skip session managers,
    and then take the lowest pid, which is usually the parent.
    """
    pids = [pid for pid in pids if pid in known_users] or pids
    if len(pids) == 1:
        return pids[0]
    return next(
        (pid for pid in pids if host.text(f"/proc/{pid}/comm") not in _SESSION_MANAGERS), pids[0]
    )

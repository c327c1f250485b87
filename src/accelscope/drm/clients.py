"""From open descriptors to clients: one for each open() of a node, however often it is held."""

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

# They open a node for a compositor and keep a copy, but do no work with it.
_KEEPERS = ("systemd", "systemd-logind", "elogind-daemon", "seatd")
_NO_STATISTICS = Absent(Reason.UNSUPPORTED, "the driver prints no usage for its clients in fdinfo")


class FdSample(NamedTuple):
    """What one descriptor's fdinfo said, and when."""

    pid: int
    stamp_ns: int
    info: Fdinfo | Absent


class Client(NamedTuple):
    key: str
    pid: int
    sample: Sample
    memory_bytes: int | None
    pid_is_local: bool = True


class ClientList(NamedTuple):
    """Everyone who was seen on one device."""

    clients: list[Client]
    holders: dict[int, Absent]  # Pids that hold a node with no known client, and why none is.
    incomplete: Absent | None
    has_own_memory: bool | None = None  # None if no client names a region.


def sight(host: Host, descriptor: Descriptor, clock: Clock) -> FdSample | None:
    """None if the descriptor was closed after the scan."""
    process = f"/proc/{descriptor.pid}"
    path = f"{process}/fdinfo/{descriptor.number}"
    try:
        content = read_bytes(host.path(path))
        stamp_ns = clock()
        info = parse(as_text(content))
        if info.client_id is None:  # Then the number may be another file's by now.
            target = os.readlink(host.path(f"{process}/fd/{descriptor.number}"))
            if target.removesuffix(" (deleted)") != descriptor.target:
                return None
    except GONE:
        return None
    except OSError as error:
        return FdSample(descriptor.pid, clock(), why_failed(path, error, SEE_OTHERS))
    return FdSample(descriptor.pid, stamp_ns, info)


def take_census(
    host: Host,
    sightings: Iterable[FdSample],
    incomplete: Absent | None,
    is_apu: bool,
    known_users: Collection[int] = (),
) -> ClientList:
    first: dict[int, tuple[int, Fdinfo]] = {}
    pids: dict[int, set[int]] = {}
    holders = {}
    for pid, stamp_ns, info in sightings:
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
    """The kernel does not say which holder did the work. The lowest pid is mostly the parent."""
    pids = [pid for pid in pids if pid in known_users] or pids
    if len(pids) == 1:
        return pids[0]
    return next((pid for pid in pids if host.text(f"/proc/{pid}/comm") not in _KEEPERS), pids[0])

"""Finds the processes that run in a slice, from their mount tables.

Each slice mounts a marker folder into its containers. Unlike a variable, a mount survives when a
process clears its environment, and any user may read another user's mount table.
"""

from __future__ import annotations

import contextlib
import errno
import re

from accelscope.host.files import Host, read_bytes, why_failed
from accelscope.host.procfs import hidden_processes, nested_namespace, shows_initial_namespace
from accelscope.model.absent import Absent, Reason
from accelscope.model.instances import why_shares_may_be_partial
from accelscope.model.snapshot import Accelerator, Owner
from accelscope.slicing.ledger import TAG
from accelscope.slicing.request import DEVICE_PLUGIN, PREFLIGHT

MARKERS = "/etc/accelscope/slices"
# The fifth field of mountinfo is the mount point, as the process itself sees it.
_MARKER = re.compile(rf"^(?:\S+ ){{4}}{MARKERS}/({TAG}) ".encode(), re.MULTILINE)
_ENDED = (errno.ENOENT, errno.ESRCH, errno.EINVAL)  # A zombie gives EINVAL.
_INITS = ("systemd", "init")
_ENGINES = ("kubelet", "containerd", "crio", "dockerd")


def tags_of(host: Host, pid: int) -> frozenset[str] | Absent:
    """Returns the tags of the slices whose markers a process has mounted."""
    path = f"/proc/{pid}/mountinfo"
    try:
        table = read_bytes(host.path(path))
    except OSError as error:
        if error.errno in _ENDED:
            return Absent(Reason.EXITED, f"{path}: the process has ended")
        return why_failed(path, error)
    if MARKERS.encode() not in table:
        return frozenset()
    return frozenset(tag.decode() for tag in _MARKER.findall(table))


def members_of(host: Host, tag: str) -> list[int]:
    """Lists the visible processes in a slice's containers, whether or not they opened the card."""
    return find_members(host, tag)[0]


def find_members(host: Host, tag: str) -> tuple[list[int], Absent | None]:
    """Returns a slice's pids, and the reason if some process's mount table could not be read."""
    found, unread, marker = [], None, f"{MARKERS}/{tag} ".encode()
    if isinstance(names := host.listing("/proc"), Absent):
        return [], names
    for pid in sorted(int(name) for name in names if name.isdecimal()):
        try:
            # Match under any prefix: a starting container has not changed its root yet.
            if marker in _mount_table(host, pid):
                found.append(pid)
        except OSError as error:
            unread = unread or why_failed(f"/proc/{pid}/mountinfo", error)
    if 1 in found:
        # The mount has propagated to the host's own table, so only the exact mount point shows who
        # is inside.
        found = [
            pid for pid in found if tag.encode() in _MARKER.findall(_readable_table(host, pid))
        ]
    return found, unread


def why_members_are_hidden(host: Host, made_in: str | None, holder: str) -> str | None:
    """Returns why this /proc may not show a slice's processes, or None.

    `made_in` is the pid namespace in which the slice was created, if known. A nested namespace
    shows the processes only if the containers start inside it, as on a node that is itself a
    container. Preflight always starts its containers inside its own namespace.
    """
    if hidden := hidden_processes(host):
        return hidden.detail
    if (shown := nested_namespace(host)) is None:
        return None
    if made_in in (shown, None) and shows_initial_namespace(host):
        return None
    if made_in == shown and (holder == PREFLIGHT or _is_a_node(host)):
        return None
    if made_in is None and holder == DEVICE_PLUGIN and _is_a_node(host):
        return None
    return (
        f"{host.path('/proc')} shows only the processes of another pid namespace than the host's; "
        "run this on the host, or in a container with the host's pids"
    )


def may_hold_a_pod(card: Accelerator) -> bool:
    """Whether a pod's process may be on the card.

    A suspended card has no process. A card that never lists processes also gives False, because
    waiting for its list would never end.
    """
    if isinstance(card.processes, Absent):
        return card.processes.reason not in (Reason.SUSPENDED, Reason.UNSUPPORTED)
    owners = (process.owner for process in card.processes)
    return why_shares_may_be_partial(card) is not None or any(
        isinstance(owner, Owner) and owner.pod_uid for owner in owners
    )


def _is_a_node(host: Host) -> bool:
    """Whether this pid namespace has an init system or a container engine, as a node does."""
    pids = (name for name in host.names("/proc") if name.isdecimal())
    return host.text("/proc/1/comm") in _INITS or any(
        host.text(f"/proc/{pid}/comm") in _ENGINES for pid in pids
    )


def _mount_table(host: Host, pid: int) -> bytes:
    """Reads a process's mountinfo, or returns nothing if the process has ended.

    If the main thread has exited, another thread's table is read.
    """
    try:
        return read_bytes(host.path(f"/proc/{pid}/mountinfo"))
    except OSError as error:
        if error.errno not in _ENDED:
            raise
    for thread in host.names(f"/proc/{pid}/task"):
        with contextlib.suppress(OSError):
            return read_bytes(host.path(f"/proc/{pid}/task/{thread}/mountinfo"))
    return b""


def _readable_table(host: Host, pid: int) -> bytes:
    try:
        return _mount_table(host, pid)
    except OSError:
        return b""

"""Which processes are in a slice.

Each slice mounts a marker. Unlike a variable, a mount is kept by a process that clears its
environment, and any user may read another's mount table.
"""

from __future__ import annotations

import errno
import re

from accelscope.host.files import Host, read_bytes, why_failed
from accelscope.model.absent import Absent, Reason
from accelscope.slicing.ledger import TAG

MARKERS = "/etc/accelscope/slices"
# The fifth field of mountinfo is the mount point, as the process itself sees it.
_MARKER = re.compile(rf"^(?:\S+ ){{4}}{MARKERS}/({TAG}) ".encode(), re.MULTILINE)


def tags_of(host: Host, pid: int) -> frozenset[str] | Absent:
    path = f"/proc/{pid}/mountinfo"
    try:
        table = read_bytes(host.path(path))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESRCH, errno.EINVAL):  # The last is a zombie's.
            return Absent(Reason.EXITED, f"{path}: the process has ended")
        return why_failed(path, error)
    if MARKERS.encode() not in table:
        return frozenset()
    return frozenset(tag.decode() for tag in _MARKER.findall(table))


def members_of(host: Host, tag: str) -> list[int]:
    """Every process of its containers, whether or not it has opened the card."""
    pids = (int(name) for name in host.names("/proc") if name.isdecimal())
    found = sorted(pid for pid in pids if _shows(host, pid, tag))
    if 1 not in found:
        return found
    # The mount has spread to the host's own table, so only its place tells who is inside.
    tables = ((pid, tags_of(host, pid)) for pid in found)
    return [pid for pid, tags in tables if not isinstance(tags, Absent) and tag in tags]


def _shows(host: Host, pid: int, tag: str) -> bool:
    """Under any folder: a container that is starting has not changed its root yet."""
    try:
        return f"{MARKERS}/{tag} ".encode() in read_bytes(host.path(f"/proc/{pid}/mountinfo"))
    except OSError:
        return False

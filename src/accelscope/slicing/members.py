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
    found = ((pid, tags_of(host, int(pid))) for pid in host.names("/proc") if pid.isdecimal())
    return sorted(int(pid) for pid, tags in found if not isinstance(tags, Absent) and tag in tags)

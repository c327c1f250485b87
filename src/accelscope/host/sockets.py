"""Lists the Unix sockets of other network namespaces, to find claims made in containers."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator

from accelscope.host.files import Host, read_bytes

OUR_SOCKETS = "/proc/self/net/unix"
_POD_CGROUP = rb"pod[0-9a-f]{8}[-_0-9a-f]{24}"
# Maps each /proc folder and text to the time of the last search, and the pids that matched.
_searches: dict[tuple[str, bytes], tuple[float, list[str]]] = {}


def sockets_elsewhere(host: Host, text: bytes, max_age: float = 0.0) -> bytes:
    """Returns the other namespaces' /proc/PID/net/unix tables that contain `text`, joined.

    Any user may read these tables. A search costs a stat for each process, so within `max_age`
    seconds of the last search, only the host's table and those that had the text are read.

    Pods are skipped. The kubelet accounts for their cards, and any tenant could otherwise claim all
    of a node's cards.
    """
    proc, now = host.path("/proc"), time.monotonic()
    searched_at, pids = _searches.get((proc, text), (-max_age, []))
    if now - searched_at >= max_age:
        searched_at, pids = now, []
        with contextlib.suppress(OSError):
            pids = [name for name in os.listdir(proc) if name.isdecimal()]
    tables = {}
    for pid in _one_of_each_namespace(proc, ["1", *pids]):
        with contextlib.suppress(OSError):
            is_pod = pid != "1" and re.search(_POD_CGROUP, read_bytes(f"{proc}/{pid}/cgroup"))
            if not is_pod and text in (table := read_bytes(f"{proc}/{pid}/net/unix")):
                tables[pid] = table
    _searches[proc, text] = searched_at, list(tables)
    return b"".join(tables.values())


def _one_of_each_namespace(proc: str, pids: list[str]) -> Iterator[str]:
    """Yields one pid for each network namespace other than this process's.

    A namespace's socket table has the same inode number in every mount of /proc.
    """
    seen = set()
    with contextlib.suppress(OSError):
        seen.add(os.stat(OUR_SOCKETS).st_ino)
    for pid in pids:
        try:
            inode = os.stat(f"{proc}/{pid}/net/unix").st_ino
        except OSError:
            continue
        if inode not in seen:
            seen.add(inode)
            yield pid

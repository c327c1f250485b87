"""Reads how much of the host's memory, CPU cores and CPU cache this process may use.

It also binds a process to a NUMA node.
"""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator

from accelscope.appraisal.protocol import Facts
from accelscope.host.files import Host
from accelscope.host.usage import meminfo_entry
from accelscope.model.absent import Absent

_LIMITS = (
    ("memory.max", "memory.current"),
    ("memory.high", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)
# The C library has no wrapper for set_mempolicy.
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "riscv64": 237, "loongarch64": 237, "ppc64le": 261}
_MPOL_PREFERRED = 1


def meminfo_bytes(host: Host, key: str) -> int | Absent:
    return meminfo_entry(host.text("/proc/meminfo"), key)


def host_free_bytes(host: Host) -> int | Absent:
    """Returns the smallest of MemAvailable and the memory left in each enclosing cgroup."""
    host_free = meminfo_bytes(host, "MemAvailable")
    if isinstance(host_free, Absent):
        return host_free
    for folder in _memory_cgroups(host):
        for names in _LIMITS:
            limit, used = (host.integer(f"{folder}/{name}") for name in names)
            # Without a limit the file says "max".
            if isinstance(limit, int) and isinstance(used, int):
                host_free = min(
                    host_free, max(limit - used + _inactive_cache_bytes(host, folder), 0)
                )
    return host_free


def _inactive_cache_bytes(host: Host, folder: str) -> int:
    """Returns a cgroup's inactive page cache, which counts as used but is freed on demand."""
    stat = str(host.text(f"{folder}/memory.stat"))
    sizes = re.findall(r"^(?:total_)?inactive_file (\d+)$", stat, re.MULTILINE)
    return int(sizes[-1]) if sizes else 0


def _memory_cgroups(host: Host) -> Iterator[str]:
    for line in str(host.text("/proc/self/cgroup")).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        # In a container the path may be the host's, and only the mount's top exists.
        top, parts = f"/sys/fs/cgroup/{controllers}".rstrip("/"), path.rstrip("/").split("/")
        for depth in range(len(parts)):
            yield top + "/".join(parts[: depth + 1])


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0))


def bind_to_node(host: Host, node: int) -> Facts:
    """Runs this process on a node's cores, prefer the node's memory, and returns what succeeded.

    Either places new pages on the node. A container may forbid the one, or lack the other's cores.
    """
    listed = host.text(f"/sys/devices/system/node/node{node}/cpulist")
    spans = [] if isinstance(listed, Absent) else re.findall(r"(\d+)(?:-(\d+))?", listed)
    near = {core for first, last in spans for core in range(int(first), int(last or first) + 1)}
    if cores := near & os.sched_getaffinity(0):
        os.sched_setaffinity(0, cores)
    return {"node": node, "cores": len(cores), "prefers_memory": _prefer_memory_of(node)}


def _prefer_memory_of(node: int) -> bool:
    if (call := _SET_MEMPOLICY.get(os.uname().machine)) is None:
        return False
    word, bit = divmod(node, 64)
    mask = (ctypes.c_uint64 * (word + 1))(*[0] * word, 1 << bit)
    bits = ctypes.c_ulong(64 * len(mask) + 1)  # The kernel reads one bit fewer than it is told.
    return not ctypes.CDLL(None).syscall(ctypes.c_long(call), _MPOL_PREFERRED, mask, bits)


def last_cache_bytes(host: Host) -> int | None:
    """Sums the last-level caches of the allowed cores. A large CPU has one for each die."""
    caches: dict[tuple[int, str], int] = {}
    for core in os.sched_getaffinity(0):
        parent = f"/sys/devices/system/cpu/cpu{core}/cache"
        for folder in (f"{parent}/{name}" for name in host.names(parent)):
            level = host.integer(f"{folder}/level")
            size = re.fullmatch(r"(\d+)K", str(host.text(f"{folder}/size")))
            if size and isinstance(level, int):
                caches[level, str(host.text(f"{folder}/shared_cpu_list"))] = int(size[1]) * 1024
    last = max((level for level, _ in caches), default=None)
    return sum(size for (level, _), size in caches.items() if level == last) or None

"""How much of the host's memory and processor this process may have."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from accelscope.host.files import Host
from accelscope.host.usage import meminfo_entry
from accelscope.model.absent import Absent

_LIMITS = (
    ("memory.max", "memory.current"),
    ("memory.high", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)


def meminfo_bytes(host: Host, key: str) -> int | Absent:
    return meminfo_entry(host.text("/proc/meminfo"), key)


def room_bytes(host: Host) -> int | Absent:
    """The least of MemAvailable and of what each cgroup above us has left."""
    room = meminfo_bytes(host, "MemAvailable")
    if isinstance(room, Absent):
        return room
    for folder in _memory_cgroups(host):
        for names in _LIMITS:
            limit, used = (host.integer(f"{folder}/{name}") for name in names)
            if isinstance(limit, int) and isinstance(used, int):  # No limit reads "max".
                room = min(room, max(limit - used + _idle_cache_bytes(host, folder), 0))
    return room


def _idle_cache_bytes(host: Host, folder: str) -> int:
    """A cgroup that has read many files looks full, though the kernel would drop them at once."""
    stat = str(host.text(f"{folder}/memory.stat"))
    sizes = re.findall(r"^(?:total_)?inactive_file (\d+)$", stat, re.MULTILINE)
    return int(sizes[-1]) if sizes else 0


def _memory_cgroups(host: Host) -> Iterator[str]:
    for line in str(host.text("/proc/self/cgroup")).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        # In a container the path may be the host's, and only the mount's top exists.
        top, steps = f"/sys/fs/cgroup/{controllers}".rstrip("/"), path.rstrip("/").split("/")
        for depth in range(len(steps)):
            yield top + "/".join(steps[: depth + 1])


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0))


def last_cache_bytes(host: Host) -> int | None:
    """Summed over the allowed cores, since a large processor has one for each die."""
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

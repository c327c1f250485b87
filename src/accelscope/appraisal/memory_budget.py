"""How much memory a measurement may take, of the device's and of the host's.

How much of the host's memory and processor this process may have.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from accelscope.appraisal.context import RunContext
from accelscope.appraisal.protocol import Unmeasured, unsupported
from accelscope.appraisal.targets import Target
from accelscope.host.files import Host
from accelscope.host.usage import meminfo_entry
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import GIB, MIB
from accelscope.views.wording import size_text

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


_GRAIN_BYTES = 8 * MIB
_UNKNOWN_CACHE_BYTES = 32 * MIB


class MemoryBudget:
    def __init__(self, trial: RunContext, target: Target, host: Host) -> None:
        """`host` is the machine as this process sees it, whose limits bind our engine."""
        self._trial, self._target, self._host = trial, target, host
        device, kind = trial.rig.device, target.card and target.card.memory_kind
        is_own = kind == "dedicated" or device.is_integrated is False
        # Whatever is unsure counts as the host's.
        self.is_shared = device.is_cpu or bool(device.is_integrated) or kind == "unified"
        self.is_shared |= not is_own

    def physical_bytes(self) -> int | Absent:
        device, card = self._trial.rig.device, self._target.card
        if device.is_cpu:
            return meminfo_bytes(self._host, "MemTotal")
        if card and not self._target.is_partition and isinstance(card.memory_total_bytes, int):
            return card.memory_total_bytes
        return device.total_bytes or Absent(Reason.UNSUPPORTED, "the runtime gives no size")

    def room_bytes(self) -> int:
        room = room_bytes(self._host)
        if isinstance(room, Absent):
            raise Unmeasured(room.reason, f"the host's free memory is unknown: {room.detail}")
        return room

    def free_bytes(self) -> int | None:
        """Of the device's own memory. OpenCL does not tell, so there the sampler does."""
        free: int | Absent | None = self._trial.rig.ask("free_bytes")
        if free is None and not self._target.is_partition:
            free = self._trial.sensor(fresh=True).free_bytes
        return free if isinstance(free, int) else None

    def share_bytes(self) -> int:
        """A quarter of what is free, which is safe to take without asking."""
        total = self._trial.rig.device.total_bytes
        if not self.is_shared and (free := self.free_bytes()) is not None:
            return free // 4
        room = self.room_bytes()
        return min(room, total or room) // 4

    def stream_bytes(self) -> int:
        """So large that no cache holds much of it."""
        device = self._trial.rig.device
        least = 8 * (device.cache_bytes or _UNKNOWN_CACHE_BYTES)
        least += -least % _GRAIN_BYTES
        most = self.share_bytes() // _GRAIN_BYTES * _GRAIN_BYTES
        if most < least:
            raise unsupported(f"passing the caches takes {size_text(least)}; too little is free")
        return min(max(least, 256 * MIB if device.is_cpu else GIB), most)

    def transfer_bytes(self) -> int:
        """The host holds it three times over: pinned, as it was made, and to compare with."""
        most = min(self.share_bytes(), self.room_bytes() // 8)
        if most < 2 * _GRAIN_BYTES:
            raise unsupported("too little memory is free for a copy")
        return min(256 * MIB, most // _GRAIN_BYTES * _GRAIN_BYTES)

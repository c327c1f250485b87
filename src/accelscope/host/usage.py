"""Reads the host's CPU use, memory use and load averages from /proc."""

from __future__ import annotations

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import HostUsage

_NO_BASELINE = Absent(Reason.NO_BASELINE, "CPU use needs two readings, a clock tick or more apart")
_TIME_COLUMNS = 8  # The guest columns that follow are already counted in user and nice.
_IDLE, _IOWAIT = 3, 4


class HostUsageReader:
    """Reads the host's usage. It keeps the last CPU counters, because CPU use is a difference."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._ticks: tuple[int, int] | None = None  # Busy, and idle.

    def read(self) -> HostUsage:
        stat, meminfo = self._host.text("/proc/stat"), self._host.text("/proc/meminfo")
        return HostUsage(
            self._cpu_percent(stat),
            _cpu_count(stat),
            *_total_and_used(meminfo, "MemTotal", "MemAvailable"),
            *_total_and_used(meminfo, "SwapTotal", "SwapFree"),
            *_load_averages(self._host.text("/proc/loadavg")),
        )

    def _cpu_percent(self, stat: str | Absent) -> float | Absent:
        before, self._ticks = self._ticks, None
        if isinstance(stat, Absent):
            return stat
        name, *words = stat.partition("\n")[0].split()[: 1 + _TIME_COLUMNS] or [""]
        times = [
            int(word) for word in words if word.isascii() and word.isdecimal() and len(word) <= 20
        ]
        if name != "cpu" or len(times) != len(words) or len(times) <= _IOWAIT:
            return Absent(Reason.INVALID_DATA, "/proc/stat does not start with the CPU's times")
        idle = times[_IDLE] + times[_IOWAIT]
        self._ticks = (sum(times) - idle, idle)
        if before is None:
            return _NO_BASELINE
        busy, idle = self._ticks[0] - before[0], self._ticks[1] - before[1]
        if busy < 0 or idle < 0:  # As when a CPU goes offline.
            return Absent(Reason.NO_BASELINE, "the CPU's times in /proc/stat went backwards")
        return round(100 * busy / (busy + idle), 1) if busy + idle else _NO_BASELINE


def meminfo_entry(meminfo: str | Absent, key: str) -> int | Absent:
    """Returns one entry of the text of /proc/meminfo, in bytes."""
    if isinstance(meminfo, Absent):
        return meminfo
    words = f"\n{meminfo}".partition(f"\n{key}:")[2].split(None, 2)
    if words[1:2] == ["kB"] and words[0].isdecimal() and len(words[0]) < 16:
        return int(words[0]) * 1024
    return Absent(Reason.UNSUPPORTED, f"meminfo has no {key}")


def _cpu_count(stat: str | Absent) -> int | Absent:
    if isinstance(stat, Absent):
        return stat
    return stat.count("\ncpu") or Absent(Reason.UNSUPPORTED, "/proc/stat lists no single CPU")


def _total_and_used(
    meminfo: str | Absent, total_key: str, free_key: str
) -> tuple[int | Absent, int | Absent]:
    total, free = meminfo_entry(meminfo, total_key), meminfo_entry(meminfo, free_key)
    if isinstance(total, Absent):
        return total, total
    if isinstance(free, Absent):
        return total, free
    if free > total:
        return total, Absent(Reason.INVALID_DATA, f"meminfo's {free_key} is above its {total_key}")
    return total, total - free


def _load_averages(loadavg: str | Absent) -> tuple[float | Absent, float | Absent, float | Absent]:
    if isinstance(loadavg, Absent):
        return loadavg, loadavg, loadavg
    words = loadavg.split()[:3]
    if len(words) == 3 and all(w.replace(".", "", 1).isdecimal() and len(w) < 12 for w in words):
        return float(words[0]), float(words[1]), float(words[2])
    why = Absent(Reason.INVALID_DATA, "/proc/loadavg does not start with three numbers")
    return why, why, why

"""Computes per-process and whole-device utilization from a device's DRM clients."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from accelscope.drm.clients import Client, ClientList
from accelscope.drm.rates import (
    NO_BASELINE,
    Sample,
    engine_loads,
    engines_of,
    next_baseline,
    summed,
)
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import ProcessReading

Loads = Mapping[str, float] | Absent

NO_CLIENT = Absent(Reason.UNSUPPORTED, "the load is summed from clients, and there is none")
_CLOCK_STOPPED = Absent(
    Reason.INVALID_DATA, "the engines' counters have no running clock beside them"
)
_NO_ENGINES = {
    "amdgpu": "amdgpu shows no engine that has not run, and does not count ROCm's work",
    "i915": "i915 prints engine times from Linux 5.19, and with GuC submission from about 6.5",
    "xe": "xe prints engine cycles from about Linux 6.11, and never on an SR-IOV function",
    "v3d": "v3d prints engine times from about Linux 6.8",
    "panfrost": "panfrost counts only while profiling is on: as root, write 1 to {}/profiling",
    "panthor": "panthor counts only while profiling is on: as root, write 3 to {}/profiling",
}
_NO_MEMORY = {
    "i915": "i915 prints a client's memory from about Linux 6.8",
    "xe": "xe prints a client's memory from about Linux 6.8",
    "v3d": "v3d prints a client's memory from about Linux 6.12",
}


class ClientUsage(NamedTuple):
    """A device's processes and utilization, and the samples to keep for the next reading."""

    processes: list[ProcessReading] | Absent
    incomplete: Absent | None
    load_percent: float | Absent  # A lower bound: it misses clients that are hidden or gone.
    samples: dict[str, Sample]  # The next baseline, without the clients that have closed.
    lacks_baseline: bool


def usage_of(
    seen: ClientList, before: Mapping[str, Sample], driver: str | None, folder: str
) -> ClientUsage:
    """Compares each client with its last sample, and adds up the results by process and device."""
    hint = _NO_ENGINES.get(driver or "", "the driver prints no engine counters in fdinfo")
    no_engines = Absent(Reason.UNSUPPORTED, hint.format(folder))
    hint = _NO_MEMORY.get(driver or "", "the driver prints no memory in fdinfo")
    no_memory = Absent(Reason.UNSUPPORTED, hint)

    loads: dict[str, Loads] = {}
    owned: dict[int, list[Client]] = {}
    for client in seen.clients:
        owned.setdefault(client.pid, []).append(client)
        if not engines_of(client.sample.counters):
            loads[client.key] = no_engines
        elif client.key not in before:
            loads[client.key] = NO_BASELINE
        else:
            loads[client.key] = _loads(before[client.key], client.sample, driver)

    rows = {
        pid: ProcessReading(pid, why, why, why, pid_is_local=True)
        for pid, why in seen.holders.items()
    }
    for pid, clients in owned.items():
        sizes = [client.memory_bytes for client in clients if client.memory_bytes is not None]
        engines = _sum_loads([loads[client.key] for client in clients])
        rows[pid] = ProcessReading(
            pid,
            sum(sizes) if sizes else no_memory,
            _busiest(engines),
            engines,
            pid_is_local=all(client.pid_is_local for client in clients),
        )

    samples = {c.key: next_baseline(before.get(c.key), c.sample) for c in seen.clients}
    load = _card_load([*loads.values(), *seen.holders.values()], seen.incomplete)
    lacks_baseline = NO_BASELINE in loads.values()
    if seen.incomplete and not rows:
        return ClientUsage(seen.incomplete, None, load, samples, lacks_baseline)
    processes = [rows[pid] for pid in sorted(rows)]
    return ClientUsage(processes, seen.incomplete, load, samples, lacks_baseline)


def _loads(before: Sample, now: Sample, driver: str | None) -> Loads:
    known = engine_loads(before, now, hides_idle_engines=driver == "amdgpu")
    if known:
        return known
    is_new = set(engines_of(before.counters)).isdisjoint(engines_of(now.counters))
    return NO_BASELINE if is_new else _CLOCK_STOPPED


def _sum_loads(parts: list[Loads]) -> Loads:
    """Adds up the known loads.

    If the sum is 0 and an unknown part may be busy, return its reason.
    """
    known = summed(part for part in parts if not isinstance(part, Absent))
    if any(known.values()):
        return known
    if NO_BASELINE in parts:
        return NO_BASELINE
    unknown = (p for p in parts if isinstance(p, Absent) and p.reason is not Reason.UNSUPPORTED)
    return next(unknown, known or parts[0])


def _busiest(engines: Loads) -> float | Absent:
    """Returns the utilization of the busiest engine.

    Engines run in parallel, so a sum could exceed 100, and a mean would hide a saturated engine.
    """
    return engines if isinstance(engines, Absent) else max(engines.values())


def _card_load(parts: list[Loads], incomplete: Absent | None) -> float | Absent:
    if not parts:
        return incomplete or NO_CLIENT
    load = _busiest(_sum_loads(parts))
    # With clients missing, a sum of 0 proves nothing, but would read as idle.
    return incomplete if incomplete and load == 0 else load

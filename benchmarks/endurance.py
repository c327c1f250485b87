"""Whether `accelscope serve` leaks memory or descriptors over 10,000 readings."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator

from benchmarks.agent import OURS, Exporter, running, until
from benchmarks.measure import LARGE, MIB, busy_machine, report
from simulator import Machine

READINGS, WARM_READINGS = 10_000, 1000


def run() -> Iterator[bool]:
    with (
        busy_machine(LARGE) as (machine, env),
        running([*OURS, "--interval", "0.001", "--pid-label"], env) as agent,
    ):
        yield from _endurance(agent, machine)


def _endurance(agent: Exporter, machine: Machine) -> Iterator[bool]:
    """Every second the agent is scraped, and 40 processes end or 40 new ones start."""
    until(lambda: agent.values("accelscope_snapshots_total"))
    sizes, descriptors, pids, made = [], [], set(), 0.0
    while made < WARM_READINGS + READINGS:
        is_full = len(machine.pids) == LARGE
        for card in machine.scenario["nvidia"]["cards"]:
            rows = card["processes"]
            card["processes"] = rows[:-5] if is_full else [*rows, *[{"memory_bytes": MIB}] * 5]
        machine.update()
        pids.update(machine.pids)
        time.sleep(1)
        if made >= WARM_READINGS:
            sizes.append(agent.memory() / MIB)
            descriptors.append(agent.descriptors())
        agent.get("/monitor/snapshot")
        (made,) = agent.values("accelscope_snapshots_total")
    fifth = max(len(sizes) // 5, 1)
    first, last = statistics.median(sizes[:fifth]), statistics.median(sizes[-fifth:])
    detail = f"{first:.1f} to {last:.1f} MiB with the worker, over {len(pids)} different processes"
    yield report(f"Memory after {READINGS:,} readings, of that before", last / first, 1.05, detail)
    first, last = min(descriptors[:fifth]), min(descriptors[-fifth:])
    yield report("Descriptors gained", last - first, 0, f"{first} to {last}")

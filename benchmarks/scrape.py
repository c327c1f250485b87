"""A scrape of a node with 500 pods, beside nvitop-exporter's of 500 processes.

The peer knows nothing of pods and reads only the real /proc. So it gets real processes, and we
get a simulated /proc in which each process is a pod of its own, which gives us the most series.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from benchmarks.agent import OURS, PEER, running, scrapes, until
from benchmarks.measure import MIB, report
from simulator import Machine

PODS, CARDS = 500, 8


def run() -> Iterator[bool]:
    with (
        _machine(in_pods=True) as node,
        _machine(in_pods=False) as host,
        running([*OURS, "--interval", "1"], {**os.environ, **node.env}) as ours,
        running([*PEER, "--interval", "1"], {**os.environ, **host.env}) as peer,
    ):
        until(lambda: len(ours.values("accelscope_instance_memory_used_bytes")) == PODS)
        until(lambda: len(peer.values("process_gpu_memory_MiB")) == PODS)
        mine, theirs = scrapes([ours, peer])
    what = f"Scrape time with {PODS} pods, of nvitop-exporter's"
    yield report(what, mine.seconds / theirs.seconds, 0.25, f"{mine}; nvitop-exporter {theirs}")


def _machine(in_pods: bool) -> Machine:
    rows = [
        {"memory_bytes": 64 * MIB, "sm_percent": n % 2}
        | ({"pod": f"research/trainer-7d9c5b8f6-{n:05}/main"} if in_pods else {})
        for n in range(PODS)
    ]
    cards = [{"processes": rows[card::CARDS]} for card in range(CARDS)]
    return Machine({"proc": "described" if in_pods else "real", "nvidia": {"cards": cards}})

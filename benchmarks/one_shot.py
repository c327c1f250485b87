"""`accelscope --json` beside `nvitop -1`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.measure import (
    ACCELSCOPE,
    BIN,
    MIB,
    Env,
    busy_machine,
    peak_memory,
    report,
    side_by_side,
)

OURS, PEER = [ACCELSCOPE, "--json"], [str(BIN / "nvitop"), "-1"]
BARE_PYTHON = [sys.executable, "-c", "import argparse, json, ctypes, dataclasses"]


def run() -> Iterator[bool]:
    env = dict(os.environ)
    ours, bare = side_by_side([(OURS, env), (BARE_PYTHON, env)], rounds=31)
    yield report("No card, of a bare Python", ours.wall / bare.wall, 2.25, f"{ours}; bare {bare}")

    with busy_machine(640) as (_, env):
        _check_that_both_see(640, env)
        ours, peer = side_by_side([(OURS, env), (PEER, env)], rounds=15)
        peaks, peers = peak_memory(OURS, env), peak_memory(PEER, env)
    yield report("CPU, of nvitop's", ours.cpu / peer.cpu, 0.5, f"{ours}; nvitop {peer}")
    yield report("Wall time, of nvitop's", ours.wall / peer.wall, 0.5, "the same runs")
    sizes = " + ".join(f"{peak / MIB:.1f}" for peak in peaks)
    detail = f"{sizes}, with shared pages counted in each; nvitop {sum(peers) / MIB:.1f}"
    yield report("Peak MiB, with the worker", sum(peaks) / MIB, 40, detail)

    with busy_machine(6400) as (_, env):
        (many,) = side_by_side([(OURS, env)], rounds=7)
    yield report("CPU at 6,400 processes, of that at 640", many.cpu / ours.cpu, 10, str(many))


def _check_that_both_see(count: int, env: Env) -> None:
    cards = json.loads(subprocess.check_output(OURS, env=env))["accelerators"]
    pids = {str(row["pid"]) for card in cards for row in card["processes"] if row["name"]}
    theirs = set(subprocess.check_output(PEER, env=env, text=True).split())
    if len(pids) != count or not pids <= theirs:
        raise SystemExit(f"of {count} processes we name {len(pids)}, nvitop {len(pids & theirs)}")

"""One reading, as a table and as JSON, beside `nvitop -1`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.measure import (
    ACCELSCOPE,
    BIN,
    LARGE,
    MIB,
    ORDINARY,
    Env,
    busy_machine,
    peak_memory,
    report,
    side_by_side,
)

TABLE, JSON, PEER = [ACCELSCOPE], [ACCELSCOPE, "--json"], [str(BIN / "nvitop"), "-1"]
BARE_PYTHON = [sys.executable, "-c", "import argparse, json, ctypes, dataclasses"]


def run() -> Iterator[bool]:
    for processes, target, rounds in ((ORDINARY, 0.6, 101), (LARGE, 0.41, 21)):
        with busy_machine(processes) as (_, env):
            _check_that_both_see(processes, env)
            table, as_json, peer = side_by_side([(TABLE, env), (JSON, env), (PEER, env)], rounds)
            peaks, peers = peak_memory(JSON, env), peak_memory(PEER, env)
        what = f"The table's CPU at {processes} processes, of nvitop's"
        yield report(what, table.cpu_share_of(peer), target, f"{table}; nvitop {peer}")
        yield report("  Its wall time, of nvitop's", table.wall / peer.wall, None, "the same runs")
        share = as_json.cpu_share_of(peer)
        yield report("  The CPU of --json, of nvitop's", share, None, str(as_json))
        sizes = " + ".join(f"{peak / MIB:.1f}" for peak in peaks)
        detail = f"{sizes}, with shared pages counted in each; nvitop {sum(peers) / MIB:.1f}"
        yield report("  Peak MiB, with the worker", sum(peaks) / MIB, 40, detail)

    with busy_machine(10 * LARGE) as (_, env):
        (many,) = side_by_side([(JSON, env)], rounds=5)
    yield report("CPU at 6,400 processes, of that at 640", many.cpu / as_json.cpu, 10, str(many))

    env = dict(os.environ)
    ours, bare = side_by_side([(JSON, env), (BARE_PYTHON, env)], rounds=31)
    yield report("No card, of a bare Python", ours.wall / bare.wall, 2.25, f"{ours}; bare {bare}")


def _check_that_both_see(count: int, env: Env) -> None:
    cards = json.loads(subprocess.check_output(JSON, env=env))["accelerators"]
    pids = {str(row["pid"]) for card in cards for row in card["processes"] if row["name"]}
    theirs = set(subprocess.check_output(PEER, env=env, text=True).split())
    if len(pids) != count or not pids <= theirs:
        raise SystemExit(f"of {count} processes we name {len(pids)}, nvitop {len(pids & theirs)}")

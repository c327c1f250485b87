"""What an idle `slice reclaim` costs, beside `slice list`, on 8 cards full of small slices."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator

from accelscope.slicing import files, ledger
from accelscope.slicing.paths import StatePaths
from benchmarks.measure import ACCELSCOPE, Env, report, side_by_side
from simulator import Machine

CARDS, _ROUNDS, _MOST = 8, 5, 3


def run() -> Iterator[bool]:
    for count in (100, 1000):
        with Machine({"live": True, "nvidia": {"cards": [{}] * CARDS}}) as machine:
            env = {**os.environ, **machine.env}
            _fill(machine, env, count)
            reclaim, listing = [ACCELSCOPE, "slice", "reclaim"], [ACCELSCOPE, "slice", "list"]
            if (said := subprocess.check_output(reclaim, env=env)) != b"Nothing to reclaim.\n":
                raise RuntimeError(f"reclaim was not idle: {said[:200]!r}")
            ours, peer = side_by_side([(reclaim, env), (listing, env)], _ROUNDS)
        detail, what = f"{ours}, against {peer}", f"An idle reclaim of {count:,} slices"
        yield report(f"{what}: CPU, of `slice list`'s", ours.cpu / peer.cpu, _MOST, detail)
        yield report(f"{what}: wall time, of `slice list`'s", ours.wall / peer.wall, _MOST, detail)


def _fill(machine: Machine, env: Env, count: int) -> None:
    """Creates one slice on each card, and copies those, with their files, under new names."""
    places = StatePaths(str(machine.root))
    for index in range(CARDS):
        create = [ACCELSCOPE, "slice", "create", f"s{index}", "--device", str(index)]
        create += ["--memory", "512MiB", "--preload-library", str(machine.preloads)]
        subprocess.run(create, env=env, stdout=subprocess.DEVNULL, check=True)
    records = ledger.read(places.ledger)
    for number in range(CARDS, count):
        records.append(records[number % CARDS]._replace(name=f"s{number}", tag=f"s{number:012x}"))
        files.write_files(places, records[-1])
    ledger.write(places.ledger, records)

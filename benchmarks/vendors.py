"""What the eight vendors that are not installed add to `accelscope --json`."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.measure import ACCELSCOPE, busy_machine, report, side_by_side


def run() -> Iterator[bool]:
    every = [ACCELSCOPE, "--json"]
    with busy_machine(8) as (_, env):
        # --manufacturer leaves every other vendor's backend out.
        commands = [(every, env), ([*every, "--manufacturer", "nvidia"], env)]
        nine, one = side_by_side(commands, rounds=151)
    added = 1000 * max(nine.cpu - one.cpu, nine.wall - one.wall)
    yield report("Milliseconds added by absent vendors", added, 10, f"{nine}; NVIDIA alone {one}")

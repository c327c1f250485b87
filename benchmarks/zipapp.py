"""One reading from `accelscope.pyz`, beside one from the installed command."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from benchmarks.measure import ACCELSCOPE, LARGE, ORDINARY, busy_machine, report, side_by_side
from tools.zipapp import build


def run() -> Iterator[bool]:
    for processes in (ORDINARY, LARGE):
        with busy_machine(processes) as (machine, env):
            build(pyz := machine.folder / "accelscope.pyz")
            commands = [([sys.executable, str(pyz)], env), ([ACCELSCOPE], env)]
            packed, installed = side_by_side(commands, rounds=61)
        what = f"The zipapp's CPU at {processes} processes, of an install's"
        yield report(what, packed.cpu_share_of(installed), 1.2, f"{packed}; installed {installed}")

"""`accelscope top` beside nvitop, and then alone through 10,000 refreshes."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Iterator

from benchmarks.measure import ACCELSCOPE, BIN, MIB, busy_machine, report
from benchmarks.running import Family, on_a_terminal

REFRESHES, WARM_REFRESHES = 10_000, 1000
_SETTLE_SECONDS, _MEASURED_SECONDS = 8, 30
# The command itself, which also adds a byte to a file for each snapshot that reaches the screen.
_COUNTED = """
import sys
from accelscope.cli.main import main
from accelscope.tui.board import Board
tally, update = open(sys.argv[1], "wb", 0), Board.update
Board.update = lambda *arguments: (update(*arguments), tally.write(b"."))
sys.exit(main(["top", "--interval", "0.001"]))
"""


def run() -> Iterator[bool]:
    with busy_machine(640) as (machine, env):

        def stir(turn: int) -> None:
            """So that there is something new to draw."""
            for index, card in enumerate(machine.scenario["nvidia"]["cards"]):
                card["utilization_percent"] = (17 * turn + 31 * index) % 101
            machine.update()
            time.sleep(1)

        costs = []
        for command in ([ACCELSCOPE, "top"], [str(BIN / "nvitop")]):
            with on_a_terminal([*command, "--interval", "1"], env) as process:
                family = Family(process.pid)
                time.sleep(_SETTLE_SECONDS)
                cpu, began = family.cpu(), time.monotonic()
                for turn in range(_MEASURED_SECONDS):
                    stir(turn)
                costs.append(1000 * (family.cpu() - cpu) / (time.monotonic() - began))
        detail = f"{costs[0]:.0f} ms a second, with the worker; nvitop {costs[1]:.0f}"
        yield report("CPU for a refresh, of nvitop's", costs[0] / costs[1], 0.5, detail)

        tally = machine.folder / "refreshes"
        tally.touch()
        sizes = []
        with on_a_terminal([sys.executable, "-c", _COUNTED, str(tally)], env) as process:
            while (
                process.poll() is None
                and (made := tally.stat().st_size) < WARM_REFRESHES + REFRESHES
            ):
                stir(made)
                if made >= WARM_REFRESHES:
                    sizes.append(Family(process.pid).memory() / MIB)
    fifth = max(len(sizes) // 5, 1)
    first, last = statistics.median(sizes[:fifth]), statistics.median(sizes[-fifth:])
    detail = f"{first:.1f} to {last:.1f} MiB, with the worker"
    yield report(
        f"Memory after {REFRESHES:,} refreshes, of that before", last / first, 1.05, detail
    )

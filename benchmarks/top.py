"""Measures the CPU of `accelscope top` beside nvitop, and its memory over 10,000 refreshes."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Iterator

from benchmarks.measure import ACCELSCOPE, BIN, MIB, busy_machine, report
from benchmarks.running import Family, on_a_terminal
from simulator import Machine

REFRESHES, WARM_REFRESHES = 10_000, 1000
_SETTLE_SECONDS, _MEASURED_SECONDS = 10, 40
_TARGETS = {16: 0.6, 640: 0.37}  # By the number of processes: the most CPU, as a share of nvitop's.
# The command itself, which also adds a byte to a file for each snapshot that reaches the screen.
_COUNTED = """
import sys
from accelscope.cli.main import main
from accelscope.tui.state import ScreenState
tally, update = open(sys.argv[1], "wb", 0), ScreenState.update
ScreenState.update = lambda *arguments: (update(*arguments), tally.write(b"."))
sys.exit(main(["top", "--interval", "0.001"]))
"""


def run() -> Iterator[bool]:
    for processes, target in _TARGETS.items():
        yield _cpu_beside_nvitop(processes, target)
    yield _memory_growth()


def _stir(machine: Machine, turn: int) -> None:
    """Changes the figures that move on a working card, so that no cache hides them. Waits 1 s."""
    for index, card in enumerate(machine.scenario["nvidia"]["cards"]):
        busy = card["utilization_percent"] = (17 * turn + 31 * index) % 101
        card["power_milliwatts"] = 70_000 + 6007 * busy + turn
        card["temperature_celsius"] = 35 + busy // 3
        card["sm_clock_mhz"] = 1755 + 15 * (busy % 16)
        card["pcie_rx_kilobytes_per_second"] = 3400 + 10_007 * busy + turn
        card["pcie_tx_kilobytes_per_second"] = 1200 + 3001 * busy + turn
        card["processes"][1] |= {"sm_percent": busy, "memory_bytes": (64 + 2 * busy) * MIB}
    machine.update()
    time.sleep(1)


def _cpu_beside_nvitop(processes: int, target: float) -> bool:
    """Runs both at the same time, so that a busy moment on the machine affects them alike."""
    with (
        busy_machine(processes) as (machine, env),
        on_a_terminal([ACCELSCOPE, "top", "--interval", "1"], env) as ours,
        on_a_terminal([str(BIN / "nvitop"), "--interval", "1"], env) as theirs,
    ):
        families = Family(ours.pid), Family(theirs.pid)
        time.sleep(_SETTLE_SECONDS)
        before, began = [family.cpu() for family in families], time.monotonic()
        for turn in range(_MEASURED_SECONDS):
            _stir(machine, turn)
        seconds = time.monotonic() - began
        top, nvitop = (
            1000 * (family.cpu() - cpu) / seconds
            for family, cpu in zip(families, before, strict=True)
        )
    what = f"CPU for a refresh with 8 cards and {processes} processes, of nvitop's"
    detail = f"{top:.1f} ms a second, with the worker; nvitop {nvitop:.1f}"
    return report(what, top / nvitop, target, detail)


def _memory_growth() -> bool:
    with busy_machine(640) as (machine, env):
        tally = machine.folder / "refreshes"
        tally.touch()
        sizes = []
        with on_a_terminal([sys.executable, "-c", _COUNTED, str(tally)], env) as process:
            while (
                process.poll() is None
                and (made := tally.stat().st_size) < WARM_REFRESHES + REFRESHES
            ):
                _stir(machine, made)
                if made >= WARM_REFRESHES:
                    sizes.append(Family(process.pid).memory() / MIB)
    fifth = max(len(sizes) // 5, 1)
    first, last = statistics.median(sizes[:fifth]), statistics.median(sizes[-fifth:])
    detail = f"{first:.1f} to {last:.1f} MiB, with the worker"
    return report(
        f"Memory after {REFRESHES:,} refreshes, of that before", last / first, 1.05, detail
    )

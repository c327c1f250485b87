"""What a command costs, with every process that it starts."""

from __future__ import annotations

import contextlib
import ctypes
import os
import random
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from simulator import Machine

BIN = Path(sys.executable).parent
ACCELSCOPE = str(BIN / "accelscope")
MIB = 1 << 20
ORDINARY, LARGE = 16, 640  # Processes, on 8 cards.
_PR_SET_CHILD_SUBREAPER = 36

Command = list[str]
Env = dict[str, str]


class Cost(NamedTuple):
    cpu: float
    wall: float
    cpu_by_round: tuple[float, ...] = ()

    def cpu_share_of(self, other: Cost) -> float:
        """The median of each round's ratio, which a machine's changing speed affects least."""
        pairs = zip(self.cpu_by_round, other.cpu_by_round, strict=True)
        return statistics.median(mine / theirs for mine, theirs in pairs)

    def __str__(self) -> str:
        return f"{self.cpu * 1000:.0f} ms CPU, {self.wall * 1000:.0f} ms wall"


@contextlib.contextmanager
def busy_machine(processes: int, cards: int = 8) -> Iterator[tuple[Machine, Env]]:
    """Real processes, read from the real /proc by us and by the peer alike."""
    rows = [{"memory_bytes": 64 * MIB, "sm_percent": n % 2} for n in range(processes // cards)]
    with Machine({"proc": "real", "nvidia": {"cards": [{"processes": rows}] * cards}}) as machine:
        yield machine, {**os.environ, **machine.env}


def side_by_side(commands: list[tuple[Command, Env]], rounds: int) -> list[Cost]:
    """Returns each command's medians.

    The commands take turns, so that a busy moment strikes them all. Their order is shuffled, so
    that a disturbance that comes at regular times does not always strike the same one.
    """
    shuffler, costs = random.Random(0), []
    for _ in range(rounds + 1):
        order = shuffler.sample(range(len(commands)), len(commands))
        measured = {place: _cost(*commands[place]) for place in order}
        costs.append([measured[place] for place in range(len(commands))])
    del costs[0]  # It only warms the caches.
    return [
        Cost(
            statistics.median(run.cpu for run in runs),
            statistics.median(run.wall for run in runs),
            tuple(run.cpu for run in runs),
        )
        for runs in zip(*costs, strict=True)
    ]


def _cost(command: Command, env: Env) -> Cost:
    # A worker that its parent did not wait for becomes our child, and so is counted too.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    ours = set(children(os.getpid()))
    before, began = _children_cpu(), time.perf_counter()
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    wall = time.perf_counter() - began
    for orphan in set(children(os.getpid())) - ours:
        os.waitpid(orphan, 0)
    return Cost(_children_cpu() - before, wall)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def children(pid: int) -> list[int]:
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, listing.read_text().split())
    return found


def status_bytes(pid: int, key: str) -> int | None:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split(f"{key}:")[1].split()[0]) * 1024
    return None


def peak_memory(command: Command, env: Env) -> list[int]:
    """The peak resident size of the command and of each child, polled until they end."""
    peaks: dict[int, int] = {}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            for pid in (process.pid, *children(process.pid)):
                if peak := status_bytes(pid, "VmHWM"):
                    peaks[pid] = peak
    return list(peaks.values())


def report(what: str, figure: float, target: float | None, detail: str) -> bool:
    """Prints a figure, and returns whether it meets its target, if it has one."""
    if target is None:
        print(f"{what}: {figure:.2f}\n    {detail}", flush=True)
        return True
    verdict = "met" if figure <= target else "MISSED"
    print(f"{what}: {figure:.2f} (at most {target:g}: {verdict})\n    {detail}", flush=True)
    return figure <= target

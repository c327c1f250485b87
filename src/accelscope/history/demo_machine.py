"""Invents a month in the life of the demo's machine, which ends with the demo's own processes."""

from __future__ import annotations

import math
import random
from bisect import bisect_right
from dataclasses import replace
from functools import partial
from typing import Any

from accelscope.history.clock import milliseconds, time_of
from accelscope.history.idle import process_key
from accelscope.history.schema import DAY, HOUR, MINUTE
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Owner, Process, Snapshot
from accelscope.model.tuples import NamedTuple
from accelscope.model.units import GIB, epoch_seconds, utc_text

MONTH = 31 * DAY
_NOT_SIMULATED = Absent(Reason.UNSUPPORTED, "the simulated history has no such figure")
_UIDS = {"alice": 1001, "bob": 1002, "carol": 1003, "dave": 1004, "erin": 1005}
_owner = partial(Owner, **dict.fromkeys(Owner.__match_args__))


class _JobPattern(NamedTuple):
    """A kind of work that a user keeps starting."""

    user: str
    command: str
    place: str  # A pod's or container's name, "job", or "" for the host.
    hours: tuple[float, float]
    load: int
    working: float  # The share of its time before it falls idle.


_HABITS = (
    _JobPattern("alice", "python train.py --config large.yaml", "ml/train", (10, 50), 95, 1),
    _JobPattern("alice", "python evaluate.py", "ml/eval", (1, 5), 80, 1),
    _JobPattern("alice", "python -m ipykernel_launcher", "", (6, 30), 35, 0.3),
    _JobPattern("bob", "python serve.py --port 8000", "chat-api", (20, 60), 40, 1),
    _JobPattern("bob", "python embed.py --batch 256", "search/embed", (4, 20), 84, 1),
    _JobPattern("carol", "gmx mdrun -deffnm protein", "job", (4, 24), 70, 1),
    _JobPattern("carol", "gmx mdrun -deffnm membrane", "job", (2, 12), 62, 1),
    _JobPattern("dave", "python -m ipykernel_launcher", "", (20, 70), 30, 0.08),
    _JobPattern("erin", "python finetune.py", "job", (5, 24), 90, 0.85),
)


class _ProcessSpan(NamedTuple):
    """One process's time on a card."""

    start: int
    idle_from: float
    end: float
    process: Process


class DemoMachine:
    """Gives the snapshot of any time from a month before `now` on. It is the same at each start."""

    def __init__(self, present: Snapshot, now: int) -> None:
        self._present, self._now = present, now
        chance = random.Random(7)
        self._stays = [self._plan(card, chance) for card in present.accelerators]
        self._starts = [[stay.start for stay in stays] for stays in self._stays]

    def idle_state(self) -> dict[str, Any]:
        """Returns a state for an `IdleTimer` that is about to follow the demo recording."""
        idle = [
            [*process_key(card, process), process.start_time, self._now - int(stay.idle_from), 0]
            for card, stays in zip(self._present.accelerators, self._stays, strict=True)
            for process in _processes(card)
            for stay in stays
            if stay.process.pid == process.pid and stay.idle_from < stay.end
        ]
        return {"time": time_of(self._present), "idle": idle}

    def _plan(self, card: Accelerator, chance: random.Random) -> list[_ProcessSpan]:
        """Fills a card's month backwards, from the processes that are on it now."""
        stays = []
        for process in _processes(card):
            started = isinstance(process.start_time, str) and epoch_seconds(process.start_time)
            age = (time_of(self._present) or 0) - milliseconds(started) if started else HOUR
            start = self._now - age
            idle_from = start + age // 10 if process.cores_utilization_percent == 0 else math.inf
            process = replace(process, start_time=utc_text(start // 1000))
            stays.append(_ProcessSpan(start, idle_from, math.inf, process))
        end = min((stay.start for stay in stays), default=self._now)
        model = (_processes(card) or _processes(self._present.accelerators[0]))[0]
        while (end := end - int(chance.expovariate(1 / (7 * HOUR)))) > self._now - MONTH:
            habit = chance.choice(_HABITS)
            length = int(chance.uniform(*habit.hours) * HOUR)
            start = end - length
            process = _process(model, card, habit, start, self._now - start, chance)
            stays.append(_ProcessSpan(start, start + habit.working * length, end, process))
            end = start
        return sorted(stays, key=lambda stay: stay.start)

    def snapshot(self, time: int) -> Snapshot:
        stamp = utc_text((time + 0.5) / 1000)
        cards = tuple(
            _card(card, stays[max(bisect_right(starts, time) - 4, 0) :][:4], time, stamp)
            for card, stays, starts in zip(
                self._present.accelerators, self._stays, self._starts, strict=True
            )
        )
        return replace(self._present, timestamp=stamp, accelerators=cards, ancestors=())


def _processes(card: Accelerator) -> tuple[Process, ...]:
    return () if isinstance(card.processes, Absent) else card.processes


def _process(
    model: Process,
    card: Accelerator,
    habit: _JobPattern,
    start: int,
    age: int,
    chance: random.Random,
) -> Process:
    number, identity = 90_400 - age // (20 * MINUTE), f"{chance.getrandbits(256):064x}"
    namespace, _, pod = habit.place.rpartition("/")
    owner = None
    if habit.place == "job":
        owner = _owner(slurm_job=str(number), job=str(number), scheduler="slurm")
    elif namespace:
        names = {"namespace": namespace, "pod": f"{pod}-{identity[:5]}", "container": "main"}
        owner = _owner(runtime="containerd", container_id=identity, pod_uid=identity[:32], **names)
    elif habit.place:
        owner = _owner(runtime="podman", container_id=identity, container=habit.place)
    total = card.memory_total_bytes if isinstance(card.memory_total_bytes, int) else 64 * GIB
    return replace(
        model,
        pid=chance.randrange(2000, 40_000),
        name=habit.command.split()[0],
        command=habit.command,
        user=habit.user,
        uid=_UIDS[habit.user],
        owner=owner,
        start_time=utc_text(start // 1000),
        memory_used_bytes=int(total * chance.uniform(0.25, 0.9)) >> 20 << 20,
        cores_utilization_percent=habit.load,
    )


def _card(card: Accelerator, stays: list[_ProcessSpan], time: int, stamp: str) -> Accelerator:
    processes, load, memory = [], 0, 0
    for start, idle_from, end, process in stays:
        if not start <= time < end:
            continue
        usual = process.cores_utilization_percent
        if isinstance(usual, Absent):
            usual = card.cores_utilization_percent
        usual = 30 if isinstance(usual, Absent) or not usual else usual
        swing = math.sin(time / HOUR / 3.8 + process.pid) + math.sin(time / MINUTE / 1.7) / 2
        own = round(usual + swing * min(usual, 104 - usual) / 3) if time < idle_from else 0
        load += own
        memory += process.memory_used_bytes if isinstance(process.memory_used_bytes, int) else 0
        figure = (*_processes(card), process)[0].cores_utilization_percent  # It may be absent.
        processes.append(
            replace(
                process,
                cores_utilization_percent=figure if isinstance(figure, Absent) else min(own, 100),
                idle_seconds=max(time - idle_from, 0) // 1000,
            )
        )
    load = min(load, 100)
    limit = 400 if isinstance(card.power_limit_watts, Absent) else card.power_limit_watts
    total = card.memory_total_bytes
    return replace(
        card,
        timestamp=stamp,
        processes=tuple(processes),
        cores_utilization_percent=load,
        memory_used_bytes=memory,
        memory_free_bytes=total if isinstance(total, Absent) else max(total - memory, 0),
        power_usage_watts=round(limit * (0.1 + 0.0085 * load), 1),
        temperature_celsius=round(33 + 0.4 * load),
        energy_joules=_NOT_SIMULATED,
        activity=_NOT_SIMULATED,
    )

"""What the history costs: a year's size, the time of `usage`, and the agent's CPU."""

from __future__ import annotations

import contextlib
import os
import random
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from accelscope.history import schema
from accelscope.history.recorder import HistoryRecorder, Storage
from accelscope.history.schema import DAY, FINEST, HOUR, KINDS, MINUTE, QUARTER, floor
from accelscope.model.snapshot import Owner, Process, Snapshot
from accelscope.model.units import utc_text
from accelscope.sampling.recording import demo
from benchmarks.agent import OURS, running, until
from benchmarks.measure import ACCELSCOPE, MIB, busy_machine, report, side_by_side

CARDS, PROCESSES, YEAR, MONTH = 8, 32, 365, 30
_MEAN_JOB_HOURS, _PROCESSES_PER_USER = 4, 3
_ROUNDS, _QUIET_SECONDS = 5, 25
# The agent's own arithmetic also runs with --no-history, for its counters, so that is left out too.
_WITHOUT_ANY = """
from accelscope.history.recorder import HistoryRecorder
HistoryRecorder.add = lambda self, snapshot: snapshot
from accelscope.cli.main import main
raise SystemExit(main())
"""


def run() -> Iterator[bool]:
    yield from _agent_cpu(PROCESSES, 1.2)
    yield from _agent_cpu(10 * PROCESSES, None)
    start = floor(int(time.time() * 1000), DAY) - DAY
    with tempfile.TemporaryDirectory() as folder:
        day = _Day(f"{folder}/ordinary", start, PROCESSES)
        yield from _history(day, YEAR)
        # Growth is measured on a month: a year at the large size takes minutes to write.
        ordinary = yield from _history(day, MONTH)
        large = yield from _history(_Day(f"{folder}/large", start, 10 * PROCESSES), MONTH)
    for what in ordinary:
        detail = f"{large[what]:.3g} and {ordinary[what]:.3g}"
        ratio = large[what] / ordinary[what]
        yield report(f"{what} at ten times the processes, of that before", ratio, 10, detail)


def _agent_cpu(processes: int, target: float | None) -> Iterator[bool]:
    python = os.path.join(os.path.dirname(ACCELSCOPE), "python")
    with (
        busy_machine(processes) as (_, env),
        running(OURS, env) as keeping,
        running([*OURS, "--no-history"], env) as not_keeping,
        running([python, "-c", _WITHOUT_ANY, *OURS[1:], "--no-history"], env) as bare,
    ):
        agents = (keeping, not_keeping, bare)
        for agent in agents:
            until(lambda a=agent: sum(a.values("accelscope_workload_processes")) == processes)
        before = [_cpu(agent.members()) for agent in agents]
        time.sleep(_QUIET_SECONDS)
        on, off, none = (
            (_cpu(agent.members()) - start) / _QUIET_SECONDS * 1000
            for agent, start in zip(agents, before, strict=True)
        )
    detail = f"{on:.1f} ms a second; {off:.1f} with --no-history; {none:.1f} with no accounting"
    what = f"The agent's CPU at {processes} processes, of that with --no-history"
    yield report(what, on / off, target, detail)


def _cpu(pids: list[int]) -> float:
    """From the scheduler's own count, since clock ticks are too coarse for this difference."""
    files = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


class _Day:
    """Yesterday's history, as the agent's own code writes it."""

    def __init__(self, path: str, start: int, processes: int) -> None:
        self.path, self.start, self.processes = path, start, processes
        with _recorder(path) as recorder:
            for number, snapshot in enumerate(_day(start, processes)):
                # Sums of 10 seconds take most of the time, and only the last hours' are kept.
                is_kept = DAY - number * MINUTE <= schema.SUMS_KEPT_FOR[FINEST] + QUARTER
                recorder._accountant.period_ms = FINEST if is_kept else MINUTE
                recorder.add(snapshot)
                recorder.take_increments()
                if number % 30 == 0:
                    recorder.flush(None)
            recorder.flush(None)
        self._last = snapshot

    def repeated(self, days: int) -> str:
        """Copies the day to those before it, in a new file, and returns that file's path.

        Each copy has its own jobs, pods and containers, and the detail that is kept at its age.
        """
        path = shutil.copy(self.path, f"{self.path}-{days}")
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA journal_mode = OFF")  # A log would double the disk space.
            _copy_day(database, self.start, days)
            database.commit()
        with _recorder(path) as recorder:
            recorder.add(replace(self._last, timestamp=utc_text((self.start + DAY) / 1000)))
            recorder.flush(None)  # This rolls up.
        return path


def _recorder(path: str) -> HistoryRecorder:
    return HistoryRecorder(MINUTE / 1000, Storage(path, 400 * 86_400), print, lambda: None)


def _history(day: _Day, days: int):
    """Reports on a history of so many days, and returns its figures by name."""
    path, has_targets = day.repeated(days), days == YEAR
    of = f"of {days} days at {day.processes} processes"
    size = os.path.getsize(path) / MIB
    yield report(f"MiB for a history {of}", size, 500 if has_targets else None, f"{CARDS} cards")
    figures = {"The MiB": size}
    questions = [(f"{span}d", by) for span in sorted({MONTH, days}) for by in ("user", "job")]
    usage = [ACCELSCOPE, "usage", "--history", path, "--json"]
    commands = [[*usage, "--since", since, "--by", by] for since, by in questions]
    with busy_machine(day.processes) as (_, env):
        pairs = [(each, env) for each in ([ACCELSCOPE, "--json"], *commands)]
        one_shot, *costs = side_by_side(pairs, _ROUNDS)
    for (since, by), cost in zip(questions, costs, strict=True):
        what = f"CPU of usage for {since} by {by} in a history {of}, of accelscope --json's"
        # A year by job prints 80,000 rows. docs/benchmarks.md says that it takes longer.
        target = 3 if has_targets and (since, by) != (f"{YEAR}d", "job") else None
        yield report(what, cost.cpu / one_shot.cpu, target, f"{cost}; the reading {one_shot}")
        figures[f"The seconds of usage by {by}"] = cost.cpu
    os.remove(path)
    return figures


def _copy_day(database: sqlite3.Connection, start: int, days: int) -> None:
    execute = database.execute
    for table in ("sums", "figures", "readings", "accounts"):
        execute(f"CREATE TEMP TABLE day_{table} AS SELECT * FROM {table}")
        execute(f"DELETE FROM {table}")
    (most,) = execute("SELECT max(id) FROM day_accounts").fetchone()
    is_new = f"(kind IN {tuple(KINDS.index(kind) for kind in ('job', 'pod', 'container'))})"
    for age in range(days - 1, -1, -1):
        back, offset = age * DAY, (days - 1 - age) * most
        # The roll-up at the end removes the rest.
        shortest = min(
            (p for p, kept in schema.SUMS_KEPT_FOR.items() if back < kept), default=QUARTER
        )
        detail = min(
            (p for p, kept in schema.READINGS_KEPT_FOR.items() if back < kept), default=HOUR
        )
        execute(
            f"INSERT OR IGNORE INTO accounts SELECT id + {offset} * {is_new}, kind, "
            f"iif({is_new}, name || '-{age}', name), seen FROM day_accounts"
        )
        for table, changed in (("sums", f"kind, account + {offset} * {is_new}"), ("figures", "")):
            columns = [row[1] for row in execute(f"PRAGMA table_info({table})")]
            others = ", ".join([changed, *columns[4:]] if changed else columns[2:])
            execute(
                f"INSERT INTO {table} SELECT period, start - {back}, {others} FROM day_{table} "
                f"WHERE period >= {shortest} AND start < {start + DAY}"
            )
        for later in range(0, MINUTE if age == 0 else 1, FINEST):
            execute(
                f"INSERT INTO readings SELECT time - {back} + {later}, "
                f"{FINEST if later else 'period'}, body FROM day_readings "
                f"WHERE period >= {detail} AND time < {start + DAY}"
            )
    execute(f"UPDATE runs SET first = first - {(days - 1) * DAY}")
    execute("DELETE FROM facts WHERE name = 'complete_from'")


def _day(start: int, processes: int) -> Iterator[Snapshot]:
    """A reading for each minute. Each process is a job in a pod, and a third of them idle."""
    with demo() as recording:
        model = next(iter(recording))
    chance, card = random.Random(1), model.accelerators[0]
    users = [f"user{number}" for number in range(processes // _PROCESSES_PER_USER)]

    def new(now: int) -> Process:
        job, uid, container = (f"{chance.getrandbits(bits):x}" for bits in (24, 128, 256))
        owner = Owner(
            "containerd", container, uid, "ml", f"t-{job}", "main", job, None, job, "slurm"
        )
        return replace(
            card.processes[0],
            pid=chance.randrange(1 << 22),
            user=chance.choice(users),
            owner=owner,
            start_time=utc_text(now / 1000),
            memory_used_bytes=chance.randrange(1 << 14) * MIB,
        )

    def varied(process: Process) -> Process:
        load = chance.randrange(1, 100 * CARDS // processes + 1) if process.pid % 3 else 0
        host = {
            "cpu_percent": chance.randrange(4000) / 10,
            "host_memory_bytes": chance.getrandbits(34),
        }
        return replace(process, cores_utilization_percent=load, **host)

    present = [new(start) for _ in range(processes)]
    for now in range(start, start + DAY, MINUTE):
        stamp = utc_text(now / 1000)
        present = [new(now) if chance.random() < 1 / 60 / _MEAN_JOB_HOURS else p for p in present]
        cards = (
            replace(
                card,
                id=f"GPU-{random.Random(index).getrandbits(128):x}",
                index=index,
                timestamp=stamp,
                processes=tuple(map(varied, present[index::CARDS])),
                cores_utilization_percent=chance.randrange(100),
                memory_used_bytes=chance.getrandbits(36),
                power_usage_watts=chance.randrange(700_000) / 1000,
                temperature_celsius=chance.randrange(30, 80),
                energy_joules=(now - start) * 0.4 + chance.randrange(10_000) / 1000,
            )
            for index in range(CARDS)
        )
        yield replace(model, timestamp=stamp, accelerators=tuple(cards))

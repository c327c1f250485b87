"""Implements `accelscope.measure`, and the measuring of `accelscope run`."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from accelscope.host.procfs import nearest_ancestor
from accelscope.model.absent import Absent, Reason
from accelscope.model.encode import encode
from accelscope.model.snapshot import SCHEMA_VERSION, Accelerator, Process
from accelscope.running.job_totals import CardTally, CardUsage
from accelscope.sampling.monitor import Path, settings_from
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import Settings

# The pause between readings is a tenth of the job's age, within these limits.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0


class Measurement:
    """What a tree of processes has used of each card.

    While the job runs, the figures are those so far.
    """

    def __init__(self, settings: Settings, cards: Sequence[Accelerator] = ()) -> None:
        """Takes the first reading. The given `cards` are reported even if they go unused."""
        self.incomplete: Absent | None = None  # Why a card may be missing from `accelerators`.
        self._places = set(map(_place, cards))
        self._sampler = Sampler(settings._replace(long_running=True, fork=False))
        self._lock = threading.Lock()
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._run, name="accelscope-meter", daemon=True)
        self._tallies: dict[tuple[object, int], CardTally] = {}
        self._roots: frozenset[int] = frozenset()
        self._members: set[tuple[int, str]] = set()
        self._error: Exception | None = None
        self._reads_job_at_end = False
        try:
            self._read(is_running=False)
        except BaseException:
            self._sampler.close()
            raise
        self._began = time.monotonic()
        self._ended: float | None = None

    def __repr__(self) -> str:
        return f"Measurement(seconds={self.seconds}, accelerators={self.accelerators})"

    @property
    def seconds(self) -> float:
        """How long the job has run."""
        return round((self._ended or time.monotonic()) - self._began, 3)

    @property
    def accelerators(self) -> tuple[CardUsage, ...]:
        """The cards that the job was or may have been on. If there is none, every card."""
        with self._lock:
            every = [
                (key, tally, tally.usage(self.seconds)) for key, tally in self._tallies.items()
            ]
        if self._places:
            used = [u for key, tally, u in every if key[0] in self._places or tally.has_seen_job]
        else:
            used = [u for _, tally, u in every if tally.has_seen_job or tally.why_hidden]
        return tuple(used or (usage for _, _, usage in every))

    def to_dict(self) -> dict[str, Any]:
        """Returns the figures as `accelscope run --report` writes them, without the exit status."""
        cards = [encode(usage) for usage in self.accelerators]
        why = self.incomplete and {
            "reason": self.incomplete.reason.value,
            "detail": self.incomplete.detail,
        }
        return {
            "schema": SCHEMA_VERSION,
            "seconds": self.seconds,
            "accelerators": cards,
            "incomplete": why,
        }

    def start(self, *roots: int) -> None:
        """Starts to measure these processes and their descendants, in a thread."""
        self._roots, self._began = frozenset(roots), time.monotonic()
        self._thread.start()

    def stop(self, is_running: bool) -> None:
        """Takes the last reading, and closes the drivers. `is_running` is said of the processes."""
        self._ended, self._reads_job_at_end = time.monotonic(), is_running
        self._is_over.set()
        if self._thread.ident is None:
            self._sampler.close()
            return
        self._thread.join()
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            while not self._is_over.wait(
                min(max(self.seconds / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            ):
                self._read(is_running=True)
            self._read(self._reads_job_at_end)
        except Exception as error:
            self._error = error
        finally:
            self._sampler.close()

    def _read(self, is_running: bool) -> None:
        snapshot, now = self._sampler.sample(), time.monotonic()
        cards = snapshot.accelerators
        if self._is_over.is_set():  # The job may have ended before the driver was asked.
            is_running = self._reads_job_at_end
        rows = (row for c in cards if not isinstance(c.processes, Absent) for row in c.processes)
        placed = {_key(row): self._is_own(row) for row in rows} if is_running else {}
        # A process whose parent has ended is adopted by init, and is then known only from here.
        self._members = {key for key, is_own in placed.items() if is_own is True}
        with self._lock:
            unread = dict(self._tallies)
            for card, key in zip(cards, _keys_of(cards), strict=True):
                if tally := unread.pop(key, None):
                    tally.add(card, now, lambda row: placed[_key(row)], is_running)
                else:
                    self._tallies[key] = CardTally(card, now)
            for tally in unread.values():
                tally.miss(now)
            for backend in (each for each in snapshot.backends if each.reason):
                why = Absent(backend.reason or Reason.DRIVER_ERROR, str(backend.detail))
                self.incomplete = self.incomplete or why

    def _is_own(self, process: Process) -> bool | Absent:
        if isinstance(process.uid, Absent):  # In this namespace the pid may be another process.
            return process.uid
        if _key(process) in self._members:
            return True
        root = nearest_ancestor(self._sampler.host, process.pid, self._roots)
        return root if isinstance(root, Absent) else root is not None


@contextlib.contextmanager
def measure(
    *, host_root: Path | None = None, timeout: float | None = None
) -> Iterator[Measurement]:
    """Measures what this process and its descendants use of each card while the block runs.

    It claims no card and sets no cap. The arguments are those of `Monitor`.
    """
    pid, run = os.getpid(), Measurement(settings_from(host_root, timeout, slow_figures=False))
    run.start(pid)
    try:
        yield run
    finally:
        if os.getpid() == pid:  # A forked child has neither the thread nor the workers.
            run.stop(is_running=True)


def _key(process: Process) -> tuple[int, str]:
    return process.pid, str(process.start_time)


def _keys_of(cards: Sequence[Accelerator]) -> list[tuple[object, int]]:
    """Returns each card's place, numbered in case several chips share one bus address."""
    places = list(map(_place, cards))
    return [(place, places[:at].count(place)) for at, place in enumerate(places)]


def _place(card: Accelerator) -> object:
    """Identifies a card across readings. Its id would not do: a sleeping card may lack one."""
    return card.manufacturer, card.bus_address if isinstance(card.bus_address, str) else card.index

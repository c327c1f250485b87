"""Starts a test workload on each card, and checks that its memory shows under its pid.

Each workload allocates a known amount, so accelscope's value can be checked against a known one.
"""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.attribution.namespaces import Numbering
from accelscope.crosscheck.compare_processes import NOT_LISTED, memory_of
from accelscope.crosscheck.platform import Platform
from accelscope.crosscheck.readings import Readings
from accelscope.crosscheck.verdicts import (
    ABSENT,
    AGREES,
    DISAGREES,
    NO_SECOND_SOURCE,
    USED,
    WORKLOAD,
    ComparisonRow,
    in_unit,
    processes_of,
    same_card,
    subject_of,
    without_ours,
)
from accelscope.host.procfs import runs_in_initial_namespace, shows_initial_namespace
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.model.units import MIB
from accelscope.probe.client import Probe, ProbeError, on_host
from accelscope.sampling.namespaces import numbering_of
from accelscope.selection.candidates import candidates_of
from accelscope.selection.visible_devices import DeviceNumbering
from accelscope.vendors.catalog import VENDORS, VISIBLE_DEVICES

# Each card gets another amount, so that rows that are put on the wrong card cannot agree.
_LEAST_BYTES, _STEP_BYTES = 256 * MIB, 16 * MIB
_FIRST_BYTES = 2 * MIB  # Some runtimes make their context at the first allocation.
_PADDING_BYTES = 8 * MIB  # What an allocator may add.
_CONTEXT_BYTES = 2048 * MIB  # No context is known to cost more.
_TIMEOUTS_TO_START = 12
_UNFOUND = Absent(
    Reason.OTHER_NAMESPACE, "the driver uses other pids, and no single new pid appeared"
)


class KnownWorkload(NamedTuple):
    """A probe process that holds memory on one card, with the row that judges that memory."""

    card: Accelerator
    probe: Probe
    settings: dict[str, str]  # The variables that chose the card.
    pid: int | Absent  # As the driver numbers it.
    row: ComparisonRow


class KnownWorkloads(contextlib.ExitStack):
    """The running workloads. They hold their memory until this context exits."""

    def __init__(self, readings: Readings, platform: Platform | None) -> None:
        super().__init__()
        self.running: list[KnownWorkload] = []
        self._readings = readings
        self._platform = platform
        self._hung: dict[str, str] = {}

    def start(self, card: Accelerator) -> str | None:
        """Starts a workload on the card. Returns None, or why the card did not get one."""
        size = _LEAST_BYTES + _STEP_BYTES * len(self.running)
        free = card.memory_free_bytes
        if isinstance(free, int) and free < size + _CONTEXT_BYTES // 2:
            return f"only {free // MIB} MiB are free, and others may need them"
        if card.manufacturer in self._hung:
            return self._hung[card.manufacturer]
        earlier = self._readings.snapshots[-1]
        settings = self._settings(card, earlier)
        if isinstance(settings, str):
            return settings
        try:
            with contextlib.ExitStack() as on_failure:
                timeout = _TIMEOUTS_TO_START * self._readings.timeout
                probe = on_host(card.manufacturer, settings, timeout)
                on_failure.callback(_end, probe)
                probe.open(0)
                probe.allocate(_FIRST_BYTES)
                self.running.append(self._loaded(card, probe, settings, size, earlier))
                self.push(on_failure.pop_all())
        except ProbeError as error:
            if error.kind == "timed_out":
                self._hung[card.manufacturer] = str(error)
            return str(error)
        landed = self.running[-1].card
        is_here = same_card(earlier, landed) == same_card(earlier, card)
        return None if is_here else f"the runtime put it on {landed.id}"

    def corrected(self, row: ComparisonRow) -> ComparisonRow:
        """Withdraws the agreement of two empty process lists on a card that has a workload.

        In a container the tool may miss processes just as accelscope does.
        """
        is_ours = any(each.card.id == row.accelerator for each in self.running)
        if is_ours and (row.figure, row.verdict) == ("processes", AGREES):
            detail = f"{row.detail}, though the test workload holds some"
            return row._replace(verdict=NO_SECOND_SOURCE, detail=detail)
        return row

    def _settings(self, card: Accelerator, snapshot: Snapshot) -> dict[str, str] | str:
        """Returns the environment variables that select the card, or why it cannot be selected."""
        if card.manufacturer not in VISIBLE_DEVICES:
            return f"no compute runtime is known for {card.manufacturer}"
        cards = [each for each in snapshot.accelerators if each.manufacturer == card.manufacturer]
        runtime = DeviceNumbering(
            VISIBLE_DEVICES[card.manufacturer], cards, self._readings.host, os.environ, False
        )
        refusals = []
        for candidate in candidates_of(same_card(snapshot, card) or card):
            if not (refusal := runtime.why_not(candidate, 1)):
                return runtime.environment_for([candidate])
            refusals.append(refusal[0])
        return refusals[0] if refusals else "it has no partition to run in"

    def _loaded(
        self,
        card: Accelerator,
        probe: Probe,
        settings: dict[str, str],
        size: int,
        earlier: Snapshot,
    ) -> KnownWorkload:
        """Allocates `size` bytes, and waits for them to show under the workload's pid."""
        opened = self._readings.read()
        probe.allocate(size)

        def seen_in(loaded: Snapshot) -> KnownWorkload:
            here = _card_that_grew(card, probe.pid, size, opened, loaded)
            pid = self._pid(probe.pid, size, here, same_card(earlier, here))
            row = _row(pid, size, same_card(opened, here), here)
            return KnownWorkload(here, probe, settings, pid, row)

        def shows(loaded: Snapshot) -> bool:
            return seen_in(loaded).row.verdict == AGREES

        workload = seen_in(self._readings.read_until(shows, self._readings.timeout / 2))
        if workload.row.verdict == AGREES and _grew(workload.card, size, opened):
            assert isinstance(workload.pid, int)
            self._readings.workloads[workload.card.id] = workload.pid
        return workload._replace(row=self._allowing_for_platform(workload.row))

    def _allowing_for_platform(self, row: ComparisonRow) -> ComparisonRow:
        """Counts a missing figure as absent under gVisor or WSL, which may withhold it."""
        if self._platform and row.verdict == DISAGREES and row.ours is None:
            detail = f"{self._platform.name} may withhold it; {row.detail}"
            return row._replace(verdict=ABSENT, detail=detail)
        return row

    def _pid(
        self, own: int, size: int, card: Accelerator, earlier: Accelerator | None
    ) -> int | Absent:
        """Returns the workload's pid as the driver numbers it.

        In a container or a sandbox, that is the one new pid that appeared on the card.
        """
        new = {row.pid for row in processes_of(card)} - {row.pid for row in processes_of(earlier)}
        host = self._readings.host
        vendor = next((each for each in VENDORS if each.name == card.manufacturer), None)
        local = numbering_of(vendor, card.driver_version, host) is Numbering.CALLERS
        is_on_host = runs_in_initial_namespace(host) and shows_initial_namespace(host)
        # Behind gVisor or WSL, the driver's caller is the whole sandbox.
        if own in new or (not self._platform and (local or is_on_host)):
            return own
        if len(new) > 1:
            sizes = {pid: memory_of([card], pid) for pid in new}
            new = {pid for pid, held in sizes.items() if isinstance(held, int) and held >= size}
        if isinstance(card.processes, Absent):
            return card.processes
        if not card.processes:  # An empty list lacks the pid in any numbering.
            return card.processes_incomplete or NOT_LISTED
        return new.pop() if len(new) == 1 else _UNFOUND


def no_workload(card: Accelerator, why: str) -> ComparisonRow:
    """Builds the row for a card on which no workload could be started."""
    count = len({row.pid for row in processes_of(card)})
    used = f"the processes already there ({count})"
    detail = f"no test workload ({why}), so only {used} are compared"
    return subject_of(card, WORKLOAD).about(USED).row(NO_SECOND_SOURCE, detail)


def _card_that_grew(
    card: Accelerator, pid: int, size: int, before: Snapshot, after: Snapshot
) -> Accelerator:
    """Finds the card that the workload landed on, since a runtime may number cards differently.

    The card's used memory must have grown too, because the process list is what is being tested.
    """

    def grew(each: Accelerator) -> bool:
        return _grew(each, size, before)

    asked = same_card(after, card) or card
    others: Sequence[Accelerator] = () if grew(asked) else after.accelerators
    holders = (each for each in others if any(row.pid == pid for row in processes_of(each)))
    return next(filter(grew, holders), asked)


def _grew(card: Accelerator, size: int, before: Snapshot) -> bool:
    old = same_card(before, card)
    then, now = old and old.memory_used_bytes, card.memory_used_bytes
    return isinstance(then, int) and isinstance(now, int) and now >= then + size - MIB


def _row(
    pid: int | Absent, size: int, before: Accelerator | None, after: Accelerator
) -> ComparisonRow:
    """Judges whether the pid's memory rose by the size that the workload allocated."""
    subject = subject_of(after, WORKLOAD).about(USED, None if isinstance(pid, Absent) else pid)
    if isinstance(pid, Absent):
        return without_ours(subject, pid, size)
    held = memory_of([after], pid)
    if isinstance(held, Absent):
        return without_ours(subject, held, size)
    start = memory_of([before], pid) if before else NOT_LISTED
    rise = int(held - (0 if isinstance(start, Absent) else start))
    detail = f"it rose by {in_unit(rise, MIB)} when the workload allocated {in_unit(size, MIB)}"
    if size - MIB <= rise <= size + _PADDING_BYTES:  # One driver counts in whole MiB.
        return subject.row(AGREES, detail, rise, size)
    if size < rise <= size + _CONTEXT_BYTES:
        return subject.row(NO_SECOND_SOURCE, f"{detail}; the rest may be a context", rise, size)
    return subject.row(DISAGREES, detail, rise, size)


def _end(probe: Probe) -> None:
    """Kills the probe. While it computes it reads no input, so closing its pipe is not enough."""
    with contextlib.suppress(ChildProcessError, ProcessLookupError, PermissionError):
        os.waitid(os.P_PID, probe.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # Not yet reaped.
        os.killpg(probe.pid, signal.SIGKILL)
    probe.close()

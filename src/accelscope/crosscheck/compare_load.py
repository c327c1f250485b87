"""Checks that utilization rises when a test workload goes from holding memory to computing."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from accelscope.crosscheck.compare_processes import NOT_LISTED
from accelscope.crosscheck.readings import Readings
from accelscope.crosscheck.redaction import WORKLOAD_FAILED
from accelscope.crosscheck.verdicts import (
    AGREES,
    CORES,
    DISAGREES,
    NO_SECOND_SOURCE,
    WORKLOAD,
    ComparedSubject,
    ComparisonRow,
    processes_of,
    same_card,
    subject_of,
    without_ours,
)
from accelscope.crosscheck.workloads import KnownWorkload, KnownWorkloads
from accelscope.host.children import drain, tied_child
from accelscope.host.files import as_text
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.probe.client import Probe, ProbeError

_TIMEOUTS_OF_WORK = 12  # Ends the work if accelscope is killed before it can.
_REPEAT_SCRIPT = """\
while said=$(/bin/sh -c {command} 2>&1); do sleep 0.05; done
printf '%s\\n' "$said" | tail -n 1 | cut -c 1-200
"""
Percent = float | Absent
_IDLE_PERCENT = 5  # Drivers smooth the figure, and an allocation is work too.
_BUSY_PERCENT = 20
_FIRST_SAMPLE_SECONDS = 2.0


def compare_load(
    readings: Readings, cards: Sequence[Accelerator], workloads: KnownWorkloads, command: str | None
) -> list[ComparisonRow]:
    """Reads utilization at rest and under load, and judges the rise. The load is left running."""
    running = workloads.running
    held = readings.read_until(
        lambda now: all(_is_at_rest(each, now) for each in running), readings.timeout
    )
    computing = LoadCommands(workloads, command) if command else Kernels(running, readings.timeout)
    peaks: dict[Probe, _Peak] = {}
    deadline = time.monotonic() + _FIRST_SAMPLE_SECONDS

    def working() -> list[KnownWorkload]:
        return [each for each in running if computing.why_not(each) is None]

    def all_have_risen(now: Snapshot) -> bool:
        for each in running:
            whole = _card_load(each, now)
            seen = _Peak(
                whole, *_process_load(each, held if command else now, now), _or_lowest(whole) > 0
            )
            peaks[each.probe] = peaks.get(each.probe, seen).raised_by(seen)
        return all(peaks[each.probe].has_risen(time.monotonic() > deadline) for each in working())

    busy = readings.read_until(all_have_risen, 2 * readings.timeout)
    worked = working()
    theirs = readings.loads([same_card(busy, card) or card for card in cards])
    rows = [
        row for each in worked for row in _judge_workload(each, held, peaks[each.probe], theirs)
    ]
    for card in (same_card(busy, card) or card for card in cards):
        here = [each for each in running if each.card.id == card.id]
        if not any(each in worked for each in here):
            why = computing.why_not(here[0]) if here else None
            rows.append(
                _judge_without_workload(
                    readings, card, theirs[card.id], why or "it has none on this card"
                )
            )
    return rows


class Kernels:
    """Makes each workload compute with the probe's own kernel.

    The probes prepare in parallel, because importing PyTorch takes seconds.
    """

    def __init__(self, workloads: Sequence[KnownWorkload], timeout: float) -> None:
        self._refusals: dict[Probe, str] = {}
        steps: tuple[Callable[[Probe], object], ...] = (
            lambda probe: probe.start_computing(0),
            lambda probe: probe.rate(),
            lambda probe: probe.start_computing(_TIMEOUTS_OF_WORK * timeout),
        )
        for step in steps:
            for probe in (each.probe for each in workloads if each.probe not in self._refusals):
                try:
                    step(probe)
                except ProbeError as error:
                    self._refusals[probe] = f"{error}; --workload names a command that computes"
                    if error.kind == "timed_out":  # The others would each take as long.
                        self._refusals |= {each.probe: str(error) for each in workloads}

    def why_not(self, workload: KnownWorkload) -> str | None:
        return self._refusals.get(workload.probe)


class LoadCommands:
    """Repeats the --workload command on each card, until it fails or the workloads end."""

    def __init__(self, workloads: KnownWorkloads, command: str) -> None:
        loop = ["/bin/sh", "-c", _REPEAT_SCRIPT.format(command=shlex.quote(command))]
        self._refusals: dict[Probe, str] = {}
        self._loops = {
            each.probe: workloads.enter_context(tied_child(loop, os.environ | each.settings))
            for each in workloads.running
        }

    def why_not(self, workload: KnownWorkload) -> str | None:
        process, pipes = self._loops[workload.probe]
        if workload.probe not in self._refusals and process.poll() is not None:
            said = as_text(drain(pipes[:1], time.monotonic() + 1)[0]).strip()
            self._refusals[workload.probe] = WORKLOAD_FAILED + (said or "it said nothing")
        return self._refusals.get(workload.probe)


class _Peak(NamedTuple):
    """The highest utilization so far, of the card and of the workload's process.

    The peak is kept because an instantaneous figure may fall back to 0.
    """

    whole: Percent
    pid: int | None
    own: Percent
    card_was_working: bool  # In the reading that gave `own`.

    def raised_by(self, now: _Peak) -> _Peak:
        best = max(now, self, key=_Peak._rank)
        return best._replace(whole=max(now.whole, self.whole, key=_or_lowest))

    def _rank(self) -> tuple[float, bool, bool]:
        """Orders readings by the process's load, then prefers one in which the card was working.

        On an idle card every process reads 0, even if the driver cannot measure a process's load.
        """
        return max(_or_lowest(self.own), 0), self.card_was_working, not isinstance(self.own, Absent)

    def has_risen(self, has_waited: bool) -> bool:
        """Whether both figures show load.

        An absent one counts after the wait for a first sample.
        """
        loads = (self.own, self.whole)
        return all(has_waited if isinstance(load, Absent) else _is_busy(load) for load in loads)


def _process_load(
    workload: KnownWorkload, earlier: Snapshot, now: Snapshot
) -> tuple[int | None, Percent]:
    """Returns the pid and utilization of the workload's busiest process.

    That is the probe, or any process that appeared after `earlier`, as those of --workload do.
    """
    card = same_card(now, workload.card) or workload.card
    if isinstance(workload.pid, Absent):
        return None, workload.pid
    if isinstance(card.processes, Absent):
        return workload.pid, card.processes
    others = {row.pid for row in processes_of(same_card(earlier, card))} - {workload.pid}
    loads = [(r.pid, r.cores_utilization_percent) for r in card.processes if r.pid not in others]
    unlisted = (workload.pid, card.processes_incomplete or NOT_LISTED)
    return max(loads, key=lambda one: _or_lowest(one[1]), default=unlisted)


def _card_load(workload: KnownWorkload, now: Snapshot) -> Percent:
    return (same_card(now, workload.card) or workload.card).cores_utilization_percent


def _or_lowest(percent: Percent) -> float:
    """Returns the percentage, or -1 if it is absent, so that it can be ordered."""
    return -1 if isinstance(percent, Absent) else percent


def _is_busy(percent: Percent) -> bool:
    return _or_lowest(percent) > _IDLE_PERCENT


def _has_other_processes(workload: KnownWorkload, now: Snapshot) -> bool:
    return any(row.pid != workload.pid for row in processes_of(same_card(now, workload.card)))


def _is_at_rest(workload: KnownWorkload, now: Snapshot) -> bool:
    own, whole = _process_load(workload, now, now)[1], _card_load(workload, now)
    return not _is_busy(own) and (_has_other_processes(workload, now) or not _is_busy(whole))


def _judge_workload(
    workload: KnownWorkload, held: Snapshot, peak: _Peak, theirs: dict[str, Percent]
) -> Iterator[ComparisonRow]:
    """Judges the card's and the process's utilization, for a workload that computed.

    Two zeros only disagree if another figure confirms the load; else the workload may not have run.
    """
    subject = subject_of(workload.card, WORKLOAD)
    idle, (loaded, pid, own, _) = _card_load(workload, held), peak
    tool = theirs.get(workload.card.id, NOT_LISTED)
    yield judge_rise(subject.about(CORES), idle, loaded, tool, _is_busy(tool) or _is_busy(own))
    alone = not _is_busy(idle) and not _has_other_processes(workload, held)
    confirmed = (alone and _is_busy(tool)) or (not _is_busy(idle) and _is_busy(loaded))
    yield judge_rise(
        subject.about(CORES, pid), _process_load(workload, held, held)[1], own, None, confirmed
    )


def judge_rise(
    subject: ComparedSubject,
    idle: Percent,
    loaded: Percent,
    theirs: Percent | None,
    is_confirmed: bool,
) -> ComparisonRow:
    """Judges one figure's change from rest to load. `is_confirmed`: another figure saw the load."""
    if isinstance(loaded, Absent):
        return without_ours(subject, loaded, theirs)
    first = f"absent ({idle.reason})" if isinstance(idle, Absent) else f"{idle:g}%"
    if _is_busy(idle) and subject.pid:
        verdict, remark = DISAGREES, ": that load is not its own"
    elif _is_busy(idle):
        verdict, remark = NO_SECOND_SOURCE, "; it was busy already"
    elif _is_busy(loaded):
        verdict, remark = AGREES, ""
    elif loaded == 0 and is_confirmed:
        verdict, remark = DISAGREES, ": the call measures nothing"
    elif theirs is not None and _or_lowest(theirs) >= _BUSY_PERCENT:
        verdict, remark = DISAGREES, f", where the vendor's tool has {theirs:g}%"
    elif loaded:
        verdict, remark = NO_SECOND_SOURCE, "; that is too little to tell apart from an idle card"
    else:
        verdict, remark = NO_SECOND_SOURCE, "; nothing else saw it compute either"
    detail = f"{first} while the workload only held memory, and {loaded:g}% while it computed"
    return subject.row(verdict, detail + remark, loaded, theirs)


def _judge_without_workload(
    readings: Readings, card: Accelerator, theirs: Percent, why: str
) -> ComparisonRow:
    """Judges a card on which no test workload computed.

    The only fault that can show there is a figure that stays at 0 while the tool finds the card
    busy.
    """
    subject = subject_of(card, WORKLOAD).about(CORES)
    ours = card.cores_utilization_percent
    if isinstance(ours, Absent):
        return without_ours(subject, ours, theirs)
    if ours == 0 and _or_lowest(theirs) >= _BUSY_PERCENT:

        def load_in(now: Snapshot) -> float:
            return _or_lowest((same_card(now, card) or card).cores_utilization_percent)

        stays = load_in(readings.read_until(lambda now: load_in(now) != 0, readings.timeout)) == 0
        if stays and _or_lowest(readings.loads([card])[card.id]) >= _BUSY_PERCENT:
            detail = "it stays at 0 while the vendor's tool finds the card busy"
            return subject.row(DISAGREES, detail, ours, theirs)
    return subject.row(NO_SECOND_SOURCE, f"the test workload did not compute: {why}", ours, theirs)

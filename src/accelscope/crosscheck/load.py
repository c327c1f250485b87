"""Compute, read while the workload only holds memory and again while it computes."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelscope.crosscheck.bench import Bench
from accelscope.crosscheck.computing import Commands, Kernels
from accelscope.crosscheck.processes import NOT_LISTED
from accelscope.crosscheck.rows import (
    AGREES,
    CORES,
    DISAGREES,
    NO_SECOND_SOURCE,
    WORKLOAD,
    Row,
    Subject,
    processes_of,
    same_card,
    subject_of,
)
from accelscope.crosscheck.weighing import without_ours
from accelscope.crosscheck.workloads import Workload, Workloads
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.probe.session import Probe

Percent = float | Absent
_IDLE_PERCENT = 5  # Drivers smooth the figure, and an allocation is work too.
_BUSY_PERCENT = 20
_FIRST_SAMPLE_SECONDS = 2.0


class _Peak(NamedTuple):
    """The highest of each figure so far: one of an instant may fall back to 0."""

    whole: Percent
    pid: int | None
    own: Percent
    card_was_working: bool  # In the reading that gave `own`.

    def raised_by(self, now: _Peak) -> _Peak:
        best = max(now, self, key=_Peak._rank)
        return best._replace(whole=max(now.whole, self.whole, key=_or_less))

    def _rank(self) -> tuple[float, bool, bool]:
        """Orders readings by the process's load, then prefers one in which the card was working.

        On an idle card every process reads 0, even if the driver cannot measure a process's load.
        """
        return max(_or_less(self.own), 0), self.card_was_working, not isinstance(self.own, Absent)

    def has_risen(self, has_waited: bool) -> bool:
        """Some drivers have no figure until their first sample."""
        loads = (self.own, self.whole)
        return all(has_waited if isinstance(load, Absent) else _is_busy(load) for load in loads)


def compare_load(
    bench: Bench, cards: Sequence[Accelerator], workloads: Workloads, command: str | None
) -> list[Row]:
    """The workloads are left computing."""
    running = workloads.running
    held = bench.read_until(lambda now: all(_rests(each, now) for each in running), bench.timeout)
    computing = Commands(workloads, command) if command else Kernels(running, bench.timeout)
    peaks: dict[Probe, _Peak] = {}
    patience = time.monotonic() + _FIRST_SAMPLE_SECONDS

    def working() -> list[Workload]:
        return [each for each in running if computing.why_not(each) is None]

    def all_have_risen(now: Snapshot) -> bool:
        for each in running:
            whole = _whole(each, now)
            seen = _Peak(whole, *_own(each, held if command else now, now), _or_less(whole) > 0)
            peaks[each.probe] = peaks.get(each.probe, seen).raised_by(seen)
        return all(peaks[each.probe].has_risen(time.monotonic() > patience) for each in working())

    busy = bench.read_until(all_have_risen, 2 * bench.timeout)
    worked = working()
    theirs = bench.loads([same_card(busy, card) or card for card in cards])
    rows = [row for each in worked for row in _worked(each, held, peaks[each.probe], theirs)]
    for card in (same_card(busy, card) or card for card in cards):
        here = [each for each in running if each.card.id == card.id]
        if not any(each in worked for each in here):
            why = computing.why_not(here[0]) if here else None
            rows.append(_watched(bench, card, theirs[card.id], why or "it has none on this card"))
    return rows


def _own(workload: Workload, earlier: Snapshot, now: Snapshot) -> tuple[int | None, Percent]:
    """The busiest of the probe and the processes that came since, as a --workload's do."""
    card = same_card(now, workload.card) or workload.card
    if isinstance(workload.pid, Absent):
        return None, workload.pid
    if isinstance(card.processes, Absent):
        return workload.pid, card.processes
    others = {row.pid for row in processes_of(same_card(earlier, card))} - {workload.pid}
    loads = [(r.pid, r.cores_utilization_percent) for r in card.processes if r.pid not in others]
    unlisted = (workload.pid, card.processes_incomplete or NOT_LISTED)
    return max(loads, key=lambda one: _or_less(one[1]), default=unlisted)


def _whole(workload: Workload, now: Snapshot) -> Percent:
    return (same_card(now, workload.card) or workload.card).cores_utilization_percent


def _or_less(percent: Percent) -> float:
    return -1 if isinstance(percent, Absent) else percent


def _is_busy(percent: Percent) -> bool:
    return _or_less(percent) > _IDLE_PERCENT


def _others(workload: Workload, now: Snapshot) -> bool:
    return any(row.pid != workload.pid for row in processes_of(same_card(now, workload.card)))


def _rests(workload: Workload, now: Snapshot) -> bool:
    own, whole = _own(workload, now, now)[1], _whole(workload, now)
    return not _is_busy(own) and (_others(workload, now) or not _is_busy(whole))


def _worked(
    workload: Workload, held: Snapshot, peak: _Peak, theirs: dict[str, Percent]
) -> Iterator[Row]:
    """Without a witness, two zeros may be a workload that does not run."""
    subject = subject_of(workload.card, WORKLOAD)
    idle, (loaded, pid, own, _) = _whole(workload, held), peak
    tool = theirs.get(workload.card.id, NOT_LISTED)
    yield judge_rise(subject.about(CORES), idle, loaded, tool, _is_busy(tool) or _is_busy(own))
    alone = not _is_busy(idle) and not _others(workload, held)
    witnessed = (alone and _is_busy(tool)) or (not _is_busy(idle) and _is_busy(loaded))
    yield judge_rise(subject.about(CORES, pid), _own(workload, held, held)[1], own, None, witnessed)


def judge_rise(
    subject: Subject, idle: Percent, loaded: Percent, theirs: Percent | None, is_witnessed: bool
) -> Row:
    if isinstance(loaded, Absent):
        return without_ours(subject, loaded, theirs)
    first = f"absent ({idle.reason})" if isinstance(idle, Absent) else f"{idle:g}%"
    if _is_busy(idle) and subject.pid:
        verdict, remark = DISAGREES, ": that load is not its own"
    elif _is_busy(idle):
        verdict, remark = NO_SECOND_SOURCE, "; it was busy already"
    elif _is_busy(loaded):
        verdict, remark = AGREES, ""
    elif loaded == 0 and is_witnessed:
        verdict, remark = DISAGREES, ": the call measures nothing"
    elif theirs is not None and _or_less(theirs) >= _BUSY_PERCENT:
        verdict, remark = DISAGREES, f", where the vendor's tool has {theirs:g}%"
    elif loaded:
        verdict, remark = NO_SECOND_SOURCE, "; that is too little to tell from rest"
    else:
        verdict, remark = NO_SECOND_SOURCE, "; nothing else saw it compute either"
    detail = f"{first} while the workload only held memory, and {loaded:g}% while it computed"
    return subject.row(verdict, detail + remark, loaded, theirs)


def _watched(bench: Bench, card: Accelerator, theirs: Percent, why: str) -> Row:
    """Others' work shows only a call that stays at 0 on a card that the tool finds busy."""
    subject = subject_of(card, WORKLOAD).about(CORES)
    ours = card.cores_utilization_percent
    if isinstance(ours, Absent):
        return without_ours(subject, ours, theirs)
    if ours == 0 and _or_less(theirs) >= _BUSY_PERCENT:

        def load_in(now: Snapshot) -> float:
            return _or_less((same_card(now, card) or card).cores_utilization_percent)

        stays = load_in(bench.read_until(lambda now: load_in(now) != 0, bench.timeout)) == 0
        if stays and _or_less(bench.loads([card])[card.id]) >= _BUSY_PERCENT:
            detail = "it stays at 0 while the vendor's tool finds the card busy"
            return subject.row(DISAGREES, detail, ours, theirs)
    return subject.row(NO_SECOND_SOURCE, f"our workload did not compute: {why}", ours, theirs)

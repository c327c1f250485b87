"""Compute, read while the workload only holds memory and again while it computes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accelscope.crosscheck.bench import Bench
from accelscope.crosscheck.processes import NOT_LISTED
from accelscope.crosscheck.rows import (
    ABSENT,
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
    why_text,
)
from accelscope.crosscheck.workloads import Workload
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.probe.session import ProbeError

Percent = float | Absent
_IDLE_PERCENT = 5  # Drivers smooth the figure, and an allocation is work too.
_BUSY_PERCENT = 20
# It is stopped sooner. This bounds it if we are killed.
_TIMEOUTS_OF_WORK = 12


def compare_load(
    bench: Bench, cards: Sequence[Accelerator], workloads: Sequence[Workload], command: str | None
) -> list[Row]:
    """The workloads are left computing."""
    held = bench.read_until(
        lambda now: not any(_is_busy(_own(each, now, now)[1]) for each in workloads), bench.timeout
    )
    refusals = _start(workloads, command, _TIMEOUTS_OF_WORK * bench.timeout)
    working = [each for each in workloads if each.probe.pid not in refusals]
    busy = bench.read_until(
        lambda now: all(_has_risen(each, held, now) for each in working), 2 * bench.timeout
    )
    theirs = bench.loads([same_card(busy, card) or card for card in cards])
    rows = [row for each in working for row in _worked(each, held, busy, theirs)]
    for card in (same_card(busy, card) or card for card in cards):
        here = [each for each in workloads if each.card.id == card.id]
        if not any(each in working for each in here):
            why = refusals[here[0].probe.pid] if here else "it has none on this card"
            rows.append(_watched(bench, card, theirs[card.id], why))
    return rows


def _start(workloads: Sequence[Workload], command: str | None, seconds: float) -> dict[int, str]:
    """By each probe's pid, why it does not compute. All get ready at once: that takes seconds."""
    refusals: dict[int, str] = {}
    for step in ("prepare", "wait", "compute") if command is None else ("command",):
        for probe in (each.probe for each in workloads if each.probe.pid not in refusals):
            try:
                if step == "command":
                    loop = f'while [ "$(date +%s)" -lt $end ]; do (\n{command}\n) || exit; done'
                    probe.start_workload(f"end=$(($(date +%s) + {round(seconds)})); {loop}")
                elif step == "wait":
                    probe.rate()
                else:
                    probe.start_computing(seconds if step == "compute" else 0)
            except ProbeError as error:
                refusals[probe.pid] = f"{error}; --workload names a command that computes"
    return refusals


def _own(workload: Workload, held: Snapshot, now: Snapshot) -> tuple[int | None, Percent]:
    """The busiest of the probe and the processes that came later, as a --workload's do."""
    card = same_card(now, workload.card) or workload.card
    if isinstance(workload.pid, Absent):
        return None, workload.pid
    if isinstance(card.processes, Absent):
        return workload.pid, card.processes
    others = {row.pid for row in processes_of(same_card(held, card))} - {workload.pid}
    loads = [(r.pid, r.cores_utilization_percent) for r in card.processes if r.pid not in others]
    unlisted = (workload.pid, card.processes_incomplete or NOT_LISTED)
    return max(loads, key=lambda one: _or_less(one[1]), default=unlisted)


def _whole(workload: Workload, now: Snapshot) -> Percent:
    return (same_card(now, workload.card) or workload.card).cores_utilization_percent


def _or_less(percent: Percent) -> float:
    return -1 if isinstance(percent, Absent) else percent


def _is_busy(percent: Percent) -> bool:
    return _or_less(percent) > _IDLE_PERCENT


def _has_risen(workload: Workload, held: Snapshot, now: Snapshot) -> bool:
    """A process's figure that is absent may come with its first sample, if the card's has not."""
    own, whole = _own(workload, held, now)[1], _whole(workload, now)
    return (_is_busy(own) or isinstance(own, Absent)) and _is_busy(whole)


def _worked(
    workload: Workload, held: Snapshot, busy: Snapshot, theirs: dict[str, Percent]
) -> Iterator[Row]:
    subject = subject_of(workload.card, WORKLOAD)
    idle, loaded = _whole(workload, held), _whole(workload, busy)
    tool = theirs.get(workload.card.id, NOT_LISTED)
    pid, own = _own(workload, held, busy)
    # Without a witness, two zeros may be a workload that does not run.
    witnessed = _is_busy(tool) or _is_busy(own)
    row = _rise(subject.about(CORES), idle, loaded, tool, witnessed)
    others = {each.pid for each in processes_of(same_card(held, workload.card))} - {workload.pid}
    if row.verdict == DISAGREES and _is_busy(idle) and others:
        row = row._replace(verdict=NO_SECOND_SOURCE, detail=f"others keep it busy: {row.detail}")
    yield row
    witnessed = not others and (_is_busy(tool) or _is_busy(loaded))
    witnessed |= not _is_busy(idle) and _is_busy(loaded)
    yield _rise(subject.about(CORES, pid), _own(workload, held, held)[1], own, None, witnessed)


def _rise(
    subject: Subject, idle: Percent, loaded: Percent, theirs: Percent | None, is_witnessed: bool
) -> Row:
    if isinstance(loaded, Absent):
        return subject.row(ABSENT, why_text(loaded), None, theirs)
    first = f"absent ({idle.reason})" if isinstance(idle, Absent) else f"{idle:g}%"
    detail = f"{first} while the workload only held memory, and {loaded:g}% while it computed"
    if loaded > max(_or_less(idle), 0) and not (subject.pid and _is_busy(idle)):
        return subject.row(AGREES, detail, loaded, theirs)
    if is_witnessed or _is_busy(idle):
        return subject.row(DISAGREES, f"{detail}: the call measures nothing", loaded, theirs)
    unseen = "nothing else saw it compute either"
    return subject.row(NO_SECOND_SOURCE, f"{detail}; {unseen}", loaded, theirs)


def _watched(bench: Bench, card: Accelerator, theirs: Percent, why: str) -> Row:
    """Others' work shows only a call that stays at 0 on a card that the tool finds busy."""
    subject = subject_of(card, WORKLOAD).about(CORES)
    ours = card.cores_utilization_percent
    if isinstance(ours, Absent):
        return subject.row(ABSENT, why_text(ours), None, theirs)
    if ours == 0 and _or_less(theirs) >= _BUSY_PERCENT:

        def load_in(now: Snapshot) -> float:
            return _or_less((same_card(now, card) or card).cores_utilization_percent)

        stays = load_in(bench.read_until(lambda now: load_in(now) != 0, bench.timeout)) == 0
        if stays and _or_less(bench.loads([card])[card.id]) >= _BUSY_PERCENT:
            detail = "it stays at 0 while the vendor's tool finds the card busy"
            return subject.row(DISAGREES, detail, ours, theirs)
    return subject.row(NO_SECOND_SOURCE, f"our workload did not compute: {why}", ours, theirs)

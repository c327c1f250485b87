"""Compares a vendor tool's process list with accelscope's, pid by pid.

Both lists use the driver's pids.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelscope.crosscheck.verdicts import (
    AGREES,
    DISAGREES,
    NO_SECOND_SOURCE,
    USED,
    ComparedSubject,
    ComparisonFinding,
    compare_sizes,
    downgraded,
    processes_of,
    subject_of,
    without_ours,
    without_theirs,
)
from accelscope.model.absent import Absent, Reason
from accelscope.model.instances import whole_sum
from accelscope.model.snapshot import Accelerator, Process
from accelscope.vendors.common.listing import ListedCard, ListedProcess, Processes, Tool, added

NOT_LISTED = Absent(Reason.INVALID_DATA, "accelscope's process list lacks the pid")
OUR_SOURCE = Absent(
    Reason.UNSUPPORTED, "accelscope's value comes from this tool, so it is no second source"
)


class Pair(NamedTuple):
    """One card as read before and after the tool ran, with the tool's entry for it."""

    before: Accelerator
    after: Accelerator
    listed: ListedCard | Absent


def memory_of(cards: Sequence[Accelerator], pid: int) -> float | Absent:
    """Sums a process's memory over these cards and their partitions."""
    for card in cards:
        if isinstance(card.processes, Absent):
            return card.processes
    rows = [row for card in cards for row in processes_of(card) if row.pid == pid]
    incomplete = (card.processes_incomplete for card in cards if card.processes_incomplete)
    return (
        whole_sum(row.memory_used_bytes for row in rows) if rows else next(incomplete, NOT_LISTED)
    )


def judge_processes(
    tool: Tool, theirs: Processes | Absent, pairs: Sequence[Pair]
) -> Iterator[ComparisonFinding]:
    """Compares the memory of each process that either side lists."""
    if tool.is_process_source:
        theirs = OUR_SOURCE
    strays = [] if isinstance(theirs, Absent) else list(_on_no_card(tool, theirs, pairs))
    for pair in pairs:
        subject = subject_of(pair.after, tool.name)
        pids = {row.pid for card in pair[:2] for row in processes_of(card)}
        if isinstance(theirs, Absent):
            yield from _without_tool(subject, pair, pids, theirs)
        elif isinstance(pair.listed, Absent):
            yield from _without_tool(subject, pair, pids, pair.listed)
        else:
            pids |= {row.pid for row in theirs.rows if pair.listed.key in row.cards}
            found = [
                _process(subject.about(USED, p), tool, theirs, pair, pairs) for p in sorted(pids)
            ]
            yield from filter(None, found)
            if theirs.incomplete or not any([*found, *strays]):
                yield _whole_list(subject.about("processes"), pair.after, theirs)
    yield from strays


def _without_tool(
    subject: ComparedSubject, pair: Pair, pids: set[int], why: Absent
) -> Iterator[ComparisonFinding]:
    """Reports a card's processes when the tool has no list to compare them with."""
    for pid in sorted(pids):
        sizes = memory_of([pair.before], pid), memory_of([pair.after], pid)
        yield compare_sizes(subject.about(USED, pid), *sizes, why)
    if isinstance(pair.after.processes, Absent):
        yield ComparisonFinding(
            without_ours(subject.about("processes"), pair.after.processes, None)
        )
    elif not pids:
        yield ComparisonFinding(without_theirs(subject.about("processes"), 0, why))


def _whole_list(
    subject: ComparedSubject, card: Accelerator, theirs: Processes
) -> ComparisonFinding:
    """Judges the list as a whole, when it has no process to compare or may be incomplete."""
    if isinstance(card.processes, Absent):
        return ComparisonFinding(without_ours(subject, card.processes, None))
    if theirs.incomplete:
        return ComparisonFinding(without_theirs(subject, len(card.processes), theirs.incomplete))
    return ComparisonFinding(subject.row(AGREES, "neither lists a process that holds memory", 0, 0))


def _process(
    subject: ComparedSubject, tool: Tool, theirs: Processes, pair: Pair, pairs: Sequence[Pair]
) -> ComparisonFinding | None:
    """Compares one process. Returns None if one side omits it and the other shows no memory."""
    assert subject.pid is not None and not isinstance(pair.listed, Absent)
    pid, key = subject.pid, pair.listed.key
    own = [row for card in pair[:2] for row in processes_of(card) if row.pid == pid]
    listed = [row for row in theirs.rows if row.pid == pid]
    here = [row for row in listed if key in row.cards or not row.cards]
    caveat = _caveat(tool, theirs, own, here)
    if not here:
        return _ours_only(subject, pair, bool(listed), caveat)
    size = added(row.memory_used for row in here)
    if not own and not isinstance(size, Absent) and size.shown_bytes == 0:
        return None
    scope = pairs if tool.sums_over_cards and own else [pair]
    before = memory_of([each.before for each in scope], pid)
    after = memory_of([each.after for each in scope], pid)
    finding = downgraded(compare_sizes(subject, before, after, size), caveat)
    count = sum(any(row.pid == pid for row in processes_of(each.after)) for each in scope)
    if count > 1:
        detail = f"summed over {count} cards, {finding.row.detail}"
        return finding._replace(row=finding.row._replace(detail=detail))
    return finding


def _ours_only(
    subject: ComparedSubject, pair: Pair, is_elsewhere: bool, caveat: str | None
) -> ComparisonFinding | None:
    """Judges a process that the tool does not list on this card."""
    assert subject.pid is not None
    before, after = memory_of([pair.before], subject.pid), memory_of([pair.after], subject.pid)
    if before == after == 0:
        return None
    if not all(any(row.pid == subject.pid for row in processes_of(card)) for card in pair[:2]):
        return ComparisonFinding(
            subject.row(NO_SECOND_SOURCE, "it began or ended meanwhile", after), True
        )
    where = "lists it only on another card" if is_elsewhere else "does not list it"
    return downgraded(
        ComparisonFinding(subject.row(DISAGREES, f"{subject.source} {where}", after)), caveat
    )


def _caveat(
    tool: Tool, theirs: Processes, own: Sequence[Process], here: Sequence[ListedProcess]
) -> str | None:
    """Returns a known reason why the tool's figure may differ without either side being wrong."""
    kinds = {kind for row in own for kind in row.kinds or ()}
    if theirs.incomplete:
        return f"{tool.name}: {theirs.incomplete.detail}"
    if kinds - {"compute"} and not tool.lists_graphics:
        return f"{tool.name} counts only a compute process's memory"
    names = [row.name for row in own if isinstance(row.name, Absent)]
    if not here and any(name.reason is Reason.OTHER_NAMESPACE for name in names):
        return f"the pid is of another namespace, where {tool.name} may not look"
    if len(here) > 1 and len({row.memory_used for row in here}) == 1:
        size, ours = here[0].memory_used, {row.memory_used_bytes for row in own}
        if not isinstance(size, Absent) and any(
            isinstance(o, int) and size.covers(o) for o in ours
        ):
            return f"{tool.name} gives the pid {len(here)} equal rows, as parts or as repeats"
    return None


def _on_no_card(
    tool: Tool, theirs: Processes, pairs: Sequence[Pair]
) -> Iterator[ComparisonFinding]:
    """Judges the tool's processes that name no card, and that accelscope lists on no card."""
    placed = {row.pid for pair in pairs for card in pair[:2] for row in processes_of(card)}
    for row in theirs.rows if pairs else ():
        size = row.memory_used
        if row.cards or row.pid in placed or isinstance(size, Absent) or not size.shown_bytes:
            continue
        card = pairs[0].after
        only = card.id if len(pairs) == 1 else None
        subject = ComparedSubject(card.manufacturer, only, tool.name, USED, row.pid)
        ours = memory_of([pair.after for pair in pairs], row.pid)
        yield downgraded(compare_sizes(subject, ours, ours, size), _caveat(tool, theirs, (), [row]))

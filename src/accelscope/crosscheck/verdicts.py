"""Defines a cross-check's result rows, and the rules for whether two figures agree.

accelscope's figure is read before and after the second source's, so that a figure that is changing
can be told from one that is wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.snapshot import Accelerator, Process, Snapshot
from accelscope.model.units import KIB, MIB
from accelscope.vendors.common.listing import Size

AGREES, DISAGREES, NO_SECOND_SOURCE, ABSENT = "agrees", "disagrees", "no_second_source", "absent"
VERDICTS = (AGREES, DISAGREES, NO_SECOND_SOURCE, ABSENT)
# The second sources other than a vendor's tool.
WORKLOAD, AGENT, PREFLIGHT = "workload", "agent", "preflight"
TOTAL, USED, CORES = "memoryTotalBytes", "memoryUsedBytes", "coresUtilizationPercent"

Value = float | str | bool | None
MAX_READINGS = 3
# These reasons claim that the driver does not give a figure. A source that has the figure disproves
# that.
_DENIALS = (
    *(*NOT_OFFERED, Reason.DRIVER_ERROR),
    *(Reason.INVALID_DATA, Reason.CRASHED),
)
_UNITS = {1: "B", KIB: "KiB", MIB: "MiB"}


class CrosscheckError(Exception):
    """The cross-check cannot go on. The message tells the user why."""


class ComparisonRow(NamedTuple):
    """One figure, its value from the second source, and the verdict."""

    manufacturer: str
    accelerator: str | None  # None for what only the second source lists.
    figure: str
    pid: int | None
    ours: Value
    theirs: Value
    source: str
    verdict: str
    detail: str


class ComparisonFinding(NamedTuple):
    """A row from one reading. `settled` combines several readings into the reported row."""

    row: ComparisonRow
    is_moving: bool = False
    part: str = ""  # Tells apart rows that are otherwise about the same thing.


class ComparedSubject(NamedTuple):
    """The card, source, figure and process that a row is about."""

    manufacturer: str
    accelerator: str | None
    source: str
    figure: str = ""
    pid: int | None = None

    def about(self, figure: str, pid: int | None = None) -> ComparedSubject:
        return self._replace(figure=figure, pid=pid)

    def row(
        self, verdict: str, detail: str, ours: Value | Absent = None, theirs: Value | Absent = None
    ) -> ComparisonRow:
        figures = (None if isinstance(value, Absent) else value for value in (ours, theirs))
        mine, other = figures
        place = (self.manufacturer, self.accelerator, self.figure, self.pid)
        return ComparisonRow(*place, mine, other, self.source, verdict, detail)


def subject_of(card: Accelerator, source: str) -> ComparedSubject:
    return ComparedSubject(card.manufacturer, card.id, source)


def same_card(snapshot: Snapshot, card: Accelerator) -> Accelerator | None:
    """Finds the card in another snapshot, by id or else by address.

    While a card is suspended or failing, its id is only its address.
    """
    cards = [each for each in snapshot.accelerators if each.manufacturer == card.manufacturer]
    found = [each for each in cards if each.id == card.id]
    if not found and isinstance(card.bus_address, str):
        found = [each for each in cards if each.bus_address == card.bus_address]
    return found[0] if len(found) == 1 else None


def processes_of(card: Accelerator | None) -> Sequence[Process]:
    return () if card is None or isinstance(card.processes, Absent) else card.processes


def why_text(why: Absent) -> str:
    return f"{why.reason}: {why.detail}"


def compare_sizes(
    subject: ComparedSubject, before: float | Absent, after: float | Absent, theirs: Size | Absent
) -> ComparisonFinding:
    """Compares the source's size with accelscope's sizes from before and after it."""
    shown = theirs if isinstance(theirs, Absent) else theirs.shown_bytes
    if isinstance(before, Absent) and isinstance(after, Absent):
        return ComparisonFinding(without_ours(subject, after, shown))
    known = [int(size) for size in (after, before) if not isinstance(size, Absent)]
    if isinstance(theirs, Absent):
        return ComparisonFinding(without_theirs(subject, known[0], theirs))
    said = f"{subject.source} {in_unit(theirs.shown_bytes, theirs.unit)}"
    for size in known:
        if theirs.covers(size):
            detail = f"accelscope read {in_unit(size, theirs.unit)}, and {said}"
            return ComparisonFinding(subject.row(AGREES, detail, size, shown))
    if before != after:
        ends = (size if isinstance(size, Absent) else int(size) for size in (before, after))
        first, last = ("none" if isinstance(e, Absent) else in_unit(e, theirs.unit) for e in ends)
        detail = f"the value is changing: accelscope read {first}, then {said}, then it read {last}"
        return ComparisonFinding(
            subject.row(NO_SECOND_SOURCE, detail, known[0], shown), is_moving=True
        )
    detail = f"accelscope read {in_unit(known[0], theirs.unit)} before and after, and {said}"
    return ComparisonFinding(subject.row(DISAGREES, detail, known[0], shown))


def without_ours(subject: ComparedSubject, why: Absent, theirs: Value | Absent) -> ComparisonRow:
    """Builds the row for a figure that accelscope lacks."""
    if why.reason in _DENIALS and theirs is not None and not isinstance(theirs, Absent):
        detail = f"{subject.source} has it, and accelscope does not ({why_text(why)})"
        return subject.row(DISAGREES, detail, None, theirs)
    return subject.row(ABSENT, why_text(why), None, theirs)


def without_theirs(subject: ComparedSubject, ours: Value, why: Absent) -> ComparisonRow:
    """Builds the row for a figure that the second source lacks."""
    return subject.row(NO_SECOND_SOURCE, f"{subject.source}: {why.detail}", ours)


def downgraded(finding: ComparisonFinding, why: str | None) -> ComparisonFinding:
    """Turns a disagreement into "no second source", if `why` explains the difference."""
    if why is None or finding.row.verdict != DISAGREES:
        return finding
    detail = f"{why}; {finding.row.detail}"
    return finding._replace(row=finding.row._replace(verdict=NO_SECOND_SOURCE, detail=detail))


def in_unit(size_bytes: int, unit: int) -> str:
    amount = f"{size_bytes // unit}" if size_bytes % unit == 0 else f"{size_bytes / unit:.3f}"
    return f"{amount} {_UNITS[unit]}"


def read_until_settled(read: Callable[[], list[ComparisonFinding]]) -> list[ComparisonRow]:
    """Repeats a comparison while a figure moves or disagrees, up to `MAX_READINGS` times."""
    readings = [read()]
    while len(readings) < MAX_READINGS and not _is_settled(readings):
        readings.append(read())
    return settled(readings)


def settled(readings: Sequence[Sequence[ComparisonFinding]]) -> list[ComparisonRow]:
    """Combines the readings into one row for each subject. It disagrees only if all of them do.

    A figure can change and change back between two reads, so one difference proves nothing.
    """
    rows = []
    for findings in _by_subject(readings):
        agreeing = [each.row for each in findings if each.row.verdict == AGREES]
        differing = [each.row for each in findings if each.row.verdict == DISAGREES]
        row = (agreeing or differing or [findings[-1].row])[-1]
        if differing and len(differing) < len(readings):
            detail = f"{row.detail}; they differed in {len(differing)} of {len(readings)} readings"
            row = row._replace(verdict=AGREES if agreeing else NO_SECOND_SOURCE, detail=detail)
        rows.append(row)
    return rows


def _is_settled(readings: Sequence[Sequence[ComparisonFinding]]) -> bool:
    return all(
        any(each.row.verdict == AGREES for each in findings)
        or not (findings[-1].is_moving or findings[-1].row.verdict == DISAGREES)
        for findings in _by_subject(readings)
    )


def _by_subject(readings: Sequence[Sequence[ComparisonFinding]]) -> list[list[ComparisonFinding]]:
    grouped: dict[object, list[ComparisonFinding]] = {}
    for finding in (finding for reading in readings for finding in reading):
        grouped.setdefault((finding.row[:4], finding.row.source, finding.part), []).append(finding)
    return list(grouped.values())

"""One figure beside its second source, and the verdict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, Process, Snapshot

AGREES, DISAGREES, NO_SECOND_SOURCE, ABSENT = "agrees", "disagrees", "no_second_source", "absent"
VERDICTS = (AGREES, DISAGREES, NO_SECOND_SOURCE, ABSENT)
# The sources that are no vendor's tool.
WORKLOAD, AGENT, PREFLIGHT = "workload", "agent", "preflight"
TOTAL, USED, CORES = "memoryTotalBytes", "memoryUsedBytes", "coresUtilizationPercent"

Value = float | str | bool | None


class CrosscheckError(Exception):
    """The text tells a person why."""


class Row(NamedTuple):
    manufacturer: str
    accelerator: str | None  # None for what only the second source lists.
    figure: str
    pid: int | None
    ours: Value
    theirs: Value
    source: str
    verdict: str
    detail: str


class Finding(NamedTuple):
    """A row of one reading. Several readings settle into the row that is reported."""

    row: Row
    is_moving: bool = False
    part: str = ""  # Tells apart rows that are otherwise about the same thing.


class Subject(NamedTuple):
    """What a row is about."""

    manufacturer: str
    accelerator: str | None
    source: str
    figure: str = ""
    pid: int | None = None

    def about(self, figure: str, pid: int | None = None) -> Subject:
        return self._replace(figure=figure, pid=pid)

    def row(
        self, verdict: str, detail: str, ours: Value | Absent = None, theirs: Value | Absent = None
    ) -> Row:
        figures = (None if isinstance(value, Absent) else value for value in (ours, theirs))
        mine, other = figures
        place = (self.manufacturer, self.accelerator, self.figure, self.pid)
        return Row(*place, mine, other, self.source, verdict, detail)


def subject_of(card: Accelerator, source: str) -> Subject:
    return Subject(card.manufacturer, card.id, source)


def same_card(snapshot: Snapshot, card: Accelerator) -> Accelerator | None:
    """A card that slept or failed had only its address for an id."""
    cards = [each for each in snapshot.accelerators if each.manufacturer == card.manufacturer]
    found = [each for each in cards if each.id == card.id]
    if not found and isinstance(card.bus_address, str):
        found = [each for each in cards if each.bus_address == card.bus_address]
    return found[0] if len(found) == 1 else None


def processes_of(card: Accelerator | None) -> Sequence[Process]:
    return () if card is None or isinstance(card.processes, Absent) else card.processes


def why_text(why: Absent) -> str:
    return f"{why.reason}: {why.detail}"

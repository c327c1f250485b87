"""Parses a query's fields and format, and turns each snapshot into lines of output."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent
from accelscope.model.filters import cards_named
from accelscope.model.reading import CardReading
from accelscope.model.snapshot import Accelerator, Process, Snapshot
from accelscope.model.text import inert
from accelscope.model.units import epoch_seconds
from accelscope.query.cells import AppRow, CardRow, Field, marker, one_cell
from accelscope.query.errors import (
    BAD_ARGUMENT,
    QueryError,
    QueryWarning,
    cannot_start,
    card_problem,
    is_not_set_up,
    nothing_found,
    process_list_problem,
)
from accelscope.query.fields import APPS, PROCESS_NAME, FieldSet
from accelscope.query.programs import Programs

MAX_FIELDS = 1000
_SEPARATOR = ", "


class Style(NamedTuple):
    """The options of --format."""

    header: bool = True
    units: bool = True


class Answer(NamedTuple):
    """The output for one snapshot: lines for stdout, and problems for stderr."""

    lines: list[str]
    problems: list[QueryWarning]


def parse_style(text: str) -> Style:
    words = [word.strip().lower() for word in text.split(",")]
    for word in words:
        if word not in ("csv", "noheader", "nounits"):
            raise ValueError(f"{word!r} is not one of csv, noheader, nounits")
    if "csv" not in words:
        raise ValueError("csv is mandatory, as in csv,noheader,nounits")
    return Style("noheader" not in words, "nounits" not in words)


def parse_fields(subject: FieldSet, text: str) -> tuple[list[Field], list[str]]:
    """Returns a field for each name, and a warning for each unknown name.

    An unknown name most likely comes from a newer driver, so it gets a column of [N/A] and the
    query still runs.
    """
    if text.count(",") >= MAX_FIELDS:
        raise QueryError(f"A query takes at most {MAX_FIELDS} fields.", BAD_ARGUMENT)
    names = [name.strip() for name in text.split(",")]
    found = {name: subject.find(name) for name in names}
    if "" in found or not any(found.values()):
        name = "" if "" in found else names[0]
        raise QueryError(f'Field "{name}" is not a valid field to query.', BAD_ARGUMENT)
    warnings = [
        f'Field "{name}" is not a valid field to query, so its column is [N/A].'
        for name, field in found.items()
        if field is None
    ]
    return [found[name] or _unknown(name) for name in names], warnings


def _unknown(name: str) -> Field:
    return Field(one_cell(name).replace(" ", "\\x20"), "", lambda _: None)


class Query:
    """A parsed query, which can answer many snapshots. A `subject` of None means -L."""

    def __init__(
        self,
        subject: FieldSet | None,
        fields: Sequence[Field],
        style: Style,
        ids: Sequence[str],
        host: Host,
    ) -> None:
        self._subject = subject
        self._fields = fields
        self._style = style
        self._ids = ids
        self._host = host
        self._programs = Programs(host)
        self._is_first = True

    def answer(self, snapshot: Snapshot, readings: Sequence[CardReading]) -> Answer:
        """Formats one snapshot. `readings` holds the driver's raw reading for each of its cards.

        Only the first call raises `QueryError`. A loop continues through later faults, and prints
        markers.
        """
        cards = snapshot.accelerators
        named = [_numbers_for(name, cards) for name in self._ids]
        numbers = list(dict.fromkeys(n for found in named or [range(len(cards))] for n in found))
        unread = {number: fault for number in numbers if (fault := readings[number].fault)}
        lines = []
        if self._is_first:
            if not cards or not all(named):
                raise nothing_found(() if cards else snapshot.backends)
            if len(unread) == len(numbers) and all(map(is_not_set_up, unread.values())):
                raise cannot_start(cards[numbers[0]].manufacturer, unread[numbers[0]])
            if self._subject and self._style.header:
                lines.append(_SEPARATOR.join(field.heading for field in self._fields))
            self._is_first = False

        if self._subject is APPS:
            rows, problems = self._apps(cards, numbers)
            return Answer(lines + rows, problems)
        if self._subject:
            lines += (self._line(self._row(cards, n, readings[n])) for n in numbers)
        else:
            lines += [line for number in numbers for line in _listing(number, cards[number])]
        return Answer(lines, [card_problem(*pair) for pair in unread.items()])

    def _row(self, cards: Sequence[Accelerator], number: int, reading: CardReading) -> CardRow:
        card, extra = cards[number], reading.extra_figures or {}
        return CardRow(
            card, number, len(cards), _local_time(card), reading.fault, extra, self._host
        )

    def _apps(self, cards: Sequence[Accelerator], numbers: list[int]) -> Answer:
        listed = {number: _compute_apps(cards[number]) for number in numbers}
        pairs = [(cards[number], process) for number, apps in listed.items() for process in apps]
        programs = [process.name for _, process in pairs]
        if PROCESS_NAME in self._fields:
            programs = self._programs.of([process for _, process in pairs])
        named = zip(pairs, programs, strict=True)
        rows = (
            AppRow(card, process, program, _local_time(card)) for (card, process), program in named
        )
        problems = (process_list_problem(n, cards[n], bool(apps)) for n, apps in listed.items())
        return Answer(
            [self._line(row) for row in rows], [problem for problem in problems if problem]
        )

    def _line(self, row: CardRow | AppRow) -> str:
        return _SEPARATOR.join(field.cell(row, self._style.units) for field in self._fields)


def _numbers_for(name: str, cards: Sequence[Accelerator]) -> Sequence[int]:
    """Resolves one value of --id to the node-wide numbers of the cards that it names."""
    if name.isascii() and name.isdecimal():
        if len(name) < 9 and int(name) < len(cards):
            return [int(name)]
        found = []  # Not a node-wide index. It may be a serial, but never a vendor's own index.
    else:
        found = cards_named(normal_address(name) or name, cards)
    return [n for n, card in enumerate(cards) if card in found or card.serial == name]


def _compute_apps(card: Accelerator) -> list[Process]:
    """Lists the card's processes, except those that the driver says do only graphics."""
    if isinstance(card.processes, Absent):
        return []
    return [process for process in card.processes if process.kinds != ("graphics",)]


def _listing(number: int, card: Accelerator) -> Iterator[str]:
    """Yields the lines of -L for one card and its partitions."""
    yield f"GPU {number}: {_text(card.name)} (UUID: {inert(card.id)})"
    if not isinstance(card.partitions, Absent):
        kind = "MIG" if card.mig_mode is True else "Partition"
        for position, partition in enumerate(card.partitions):
            profile = _text(partition.profile)
            yield f"  {kind} {profile:<11} Device {position:>2}: (UUID: {inert(partition.id)})"


def _text(figure: str | Absent) -> str:
    return marker(figure) if isinstance(figure, Absent) else inert(figure)


def _local_time(card: Accelerator) -> str:
    """Formats the time of the card's own reading, since a slow card may repeat its last one."""
    when = time.strftime("%Y/%m/%d %H:%M:%S", time.localtime(epoch_seconds(card.timestamp)))
    return when + card.timestamp[19:23]

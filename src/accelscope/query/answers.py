"""One round of a query: its lines, and what there is to complain of.

What went wrong, as nvidia-smi's exit codes.

A process's program as it was started. A snapshot's command line does not show where it ends.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelscope.attribution.process import strings
from accelscope.attribution.timed_reads import TimedReader
from accelscope.host.files import Host
from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent, Reason
from accelscope.model.filters import cards_named
from accelscope.model.reading import CardReading, names_code
from accelscope.model.snapshot import Accelerator, Backend, BackendState, Process, Snapshot
from accelscope.model.text import inert
from accelscope.model.units import epoch_seconds
from accelscope.model.usage import is_too_empty_for_a_process
from accelscope.query.cells import AppRow, CardRow, Field, marker, one_cell
from accelscope.query.fields import APPS, PROCESS_NAME, Subject

BAD_ARGUMENT, NOT_AVAILABLE, NO_PERMISSION, NOT_FOUND, OTHER = 2, 3, 4, 6, 255
NO_DEVICES = "No devices were found"
_DRIVER_NOT_LOADED = 9
_BY_REASON = {
    Reason.UNSUPPORTED: NOT_AVAILABLE,
    Reason.SUSPENDED: NOT_AVAILABLE,
    Reason.PERMISSION: NO_PERMISSION,
    Reason.NO_LIBRARY: 12,
    Reason.NO_SYMBOL: 13,
    Reason.DEVICE_LOST: 15,
}
# All of these are a driver_error, whose detail names the library's code.
_BY_CODE_NAME = {
    "INSUFFICIENT_POWER": 8,
    "DRIVER_NOT_LOADED": _DRIVER_NOT_LOADED,
    "IRQ_ISSUE": 10,
    "CORRUPTED_INFOROM": 14,
}
_NOT_SET_UP = (Reason.NO_LIBRARY, Reason.NO_SYMBOL, Reason.VERSION_MISMATCH, Reason.PERMISSION)


class QueryError(Exception):
    """The message goes to stdout, in place of any rows."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Complaint(NamedTuple):
    """The message goes to stderr, beside the rows."""

    message: str
    status: int


def status_for(why: Absent) -> int:
    named = (status for name, status in _BY_CODE_NAME.items() if names_code(why, name))
    return next(named, _BY_REASON.get(why.reason, OTHER))


def is_not_set_up(why: Absent) -> bool:
    """The software is at fault, and not the card."""
    return why.reason in _NOT_SET_UP or status_for(why) == _DRIVER_NOT_LOADED


def cannot_start(manufacturer: str, why: Absent) -> QueryError:
    library = "NVML" if manufacturer == "nvidia" else f"the {manufacturer} backend"
    return QueryError(f"Failed to initialize {library}: {why.detail}", status_for(why))


def nothing_found(backends: Sequence[Backend]) -> QueryError:
    """A backend that failed may hide cards, so that is not "no devices"."""
    for backend in backends:
        if backend.state is BackendState.FAILED and backend.reason and backend.detail:
            return cannot_start(backend.name, Absent(backend.reason, backend.detail))
    return QueryError(NO_DEVICES, NOT_FOUND)


def about_card(number: int, fault: Absent) -> Complaint:
    """A sleeping card, or one whose software is not installed, must not fail the others' query."""
    is_harmless = fault.reason is Reason.SUSPENDED or is_not_set_up(fault)
    message = f"GPU {number} could not be read ({fault.reason}: {fault.detail})"
    return Complaint(message, 0 if is_harmless else status_for(fault))


def about_processes(number: int, card: Accelerator, has_rows: bool) -> Complaint | None:
    """CSV has no way to say that rows are missing, so no row and status 0 must mean no process."""
    if isinstance(card.processes, Absent):
        why, problem = card.processes, "could not be listed"
        if why.reason is Reason.OTHER_NAMESPACE and is_too_empty_for_a_process(card):
            return None
    elif card.processes_incomplete:
        why, problem = card.processes_incomplete, "could be listed only in part"
    else:
        return None
    message = f"the processes of GPU {number} {problem} ({why.reason}: {why.detail})"
    return Complaint(message, 0 if has_rows else status_for(why))


_TIMEOUT_SECONDS = 1.0


class Programs:
    def __init__(self, host: Host) -> None:
        self._asker: TimedReader[int, list[str]] = TimedReader(
            "a command line", lambda pid: strings(host, pid, "cmdline"), _TIMEOUT_SECONDS
        )

    def of(self, processes: Sequence[Process]) -> list[str | Absent]:
        unclear = (p.pid for p in processes if isinstance(p.command, str) and " " in p.command)
        arguments = self._asker.ask(unclear)
        return [_program(process, arguments.get(process.pid)) for process in processes]


def _program(process: Process, arguments: list[str] | Absent | None) -> str | Absent:
    command = process.command
    if isinstance(command, Absent):
        return process.name
    first = arguments[0].strip(" ") if isinstance(arguments, list) and arguments else ""
    # The pid may be another process's by now.
    return first if first and command.startswith(first) else command.partition(" ")[0]


MAX_FIELDS = 1000
_SEPARATOR = ", "


class Style(NamedTuple):
    header: bool = True
    units: bool = True


class Answer(NamedTuple):
    lines: list[str]
    complaints: list[Complaint]


def parse_style(text: str) -> Style:
    words = [word.strip().lower() for word in text.split(",")]
    for word in words:
        if word not in ("csv", "noheader", "nounits"):
            raise ValueError(f"{word!r} is not one of csv, noheader, nounits")
    if "csv" not in words:
        raise ValueError("csv is mandatory, as in csv,noheader,nounits")
    return Style("noheader" not in words, "nounits" not in words)


def parse_fields(subject: Subject, text: str) -> tuple[list[Field], list[str]]:
    """A field for each name, and a warning for each name that is unknown.

    An unknown name is most likely a newer driver's, so it keeps its column and the row stands.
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
    """With no subject, it is the listing of -L."""

    def __init__(
        self,
        subject: Subject | None,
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
        """`readings` has the driver's own answer for each card of the snapshot.

        Only the first round raises: a log goes on through a fault, with markers.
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
            rows, complaints = self._apps(cards, numbers)
            return Answer(lines + rows, complaints)
        if self._subject:
            lines += (self._line(self._row(cards, n, readings[n])) for n in numbers)
        else:
            lines += [line for number in numbers for line in _listing(number, cards[number])]
        return Answer(lines, [about_card(*pair) for pair in unread.items()])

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
        gaps = (about_processes(n, cards[n], bool(apps)) for n, apps in listed.items())
        return Answer([self._line(row) for row in rows], [gap for gap in gaps if gap])

    def _line(self, row: CardRow | AppRow) -> str:
        return _SEPARATOR.join(field.cell(row, self._style.units) for field in self._fields)


def _numbers_for(name: str, cards: Sequence[Accelerator]) -> Sequence[int]:
    if name.isascii() and name.isdecimal():
        if len(name) < 9 and int(name) < len(cards):
            return [int(name)]
        found = []  # It is no index across the node, and must not be taken for a maker's own.
    else:
        found = cards_named(normal_address(name) or name, cards)
    return [n for n, card in enumerate(cards) if card in found or card.serial == name]


def _compute_apps(card: Accelerator) -> list[Process]:
    """Where a driver does not tell the kinds apart, any process may be computing."""
    if isinstance(card.processes, Absent):
        return []
    return [process for process in card.processes if process.kinds != ("graphics",)]


def _listing(number: int, card: Accelerator) -> Iterator[str]:
    yield f"GPU {number}: {_text(card.name)} (UUID: {inert(card.id)})"
    if not isinstance(card.partitions, Absent):
        kind = "MIG" if card.mig_mode is True else "Partition"
        for position, partition in enumerate(card.partitions):
            profile = _text(partition.profile)
            yield f"  {kind} {profile:<11} Device {position:>2}: (UUID: {inert(partition.id)})"


def _text(figure: str | Absent) -> str:
    return marker(figure) if isinstance(figure, Absent) else inert(figure)


def _local_time(card: Accelerator) -> str:
    """A slow card's row may repeat its last reading, and must not pass that off as a new one."""
    when = time.strftime("%Y/%m/%d %H:%M:%S", time.localtime(epoch_seconds(card.timestamp)))
    return when + card.timestamp[19:23]

"""Formats each metric as a table cell.

An absent metric is never shown as a number. Its cell carries the footnote mark of its reason.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Partition, Process, label_of
from accelscope.model.units import epoch_seconds
from accelscope.model.usage import Usage, is_idle
from accelscope.views.layout import Cell, Terminal, text_cell
from accelscope.views.wording import (
    command_text,
    duration_text,
    owner_text,
    percent_text,
    share_text,
    size_text,
)

FAULTS = {
    Reason.DEVICE_LOST: "lost",
    Reason.TIMED_OUT: "timed out",
    Reason.CRASHED: "crashed",
    Reason.NO_LIBRARY: "no library",
    Reason.STALE: "stale",
    Reason.SUSPENDED: "asleep",
}
LONG_IDLE_SECONDS = 300  # The shortest stretch that `usage` counts as idle.
_WARM, _HOT = 80, 90
_INVALID_TIME = Absent(Reason.INVALID_DATA, "the start time or the snapshot's time is not a date")

# Like the cached cells below, this saves work that the live screen would repeat in every frame.
_start_seconds = lru_cache(maxsize=1024)(epoch_seconds)


def card_labels(cards: Sequence[Accelerator]) -> list[str]:
    """Returns each card's index, or VENDOR:INDEX if vendors are mixed. `--device` takes both."""
    is_mixed = len({card.manufacturer for card in cards}) > 1
    return [label_of(c) if is_mixed else str(c.index) for c in cards]


def partitions_of(card: Accelerator) -> tuple[Partition, ...]:
    return () if type(card.partitions) is Absent else card.partitions


def card_and_partition(process: Process, card: Accelerator, label: str) -> str:
    """Returns the card's label, with `/N` added if the process runs on partition N."""
    for number, partition in enumerate(partitions_of(card)) if process.partition else ():
        if partition.id == process.partition:
            return f"{label}/{number}"
    return label


def age_of(process: Process, now: float | None) -> float | Absent:
    """Returns the seconds from the process's start to `now`, the time of its snapshot."""
    if type(process.start_time) is Absent:
        return process.start_time
    began = _start_seconds(process.start_time)
    return _INVALID_TIME if began is None or now is None else now - began


def has_idle_times(cards: Iterable[Accelerator]) -> bool:
    """Whether a history has timed any process. Otherwise tables have no column for idle times."""
    lists = (card.processes for card in cards if type(card.processes) is not Absent)
    return any(type(p.idle_seconds) is not Absent for listed in lists for p in listed)


def has_long_idler(cards: Iterable[Accelerator]) -> bool:
    """Whether some process has been idle for longer than a pause in its work."""
    lists = (card.processes for card in cards if type(card.processes) is not Absent)
    return any(
        type(p.idle_seconds) is not Absent and p.idle_seconds >= LONG_IDLE_SECONDS
        for listed in lists
        for p in listed
    )


@lru_cache(maxsize=256)
def _size_cell(size: int) -> Cell:
    return Cell(size_text(size))


@lru_cache(maxsize=256)
def _percent_cell(percent: float, style: str | None = None) -> Cell:
    return Cell(percent_text(percent), style)


@lru_cache(maxsize=128)
def _memory_cells(used: int, total: int) -> tuple[Cell, Cell]:
    fraction = used / total
    style = "red" if fraction >= 0.9 else "yellow" if fraction >= 0.6 else "green"
    return Cell(style=style, fraction=fraction), Cell(share_text(used, total))


@lru_cache(maxsize=128)
def _temperature_cell(celsius: float, terminal: Terminal) -> Cell:
    style = "red" if celsius >= _HOT else "yellow" if celsius >= _WARM else None
    return Cell(f"{celsius:.0f}{terminal.glyph('°C', 'C')}", style)


class Cells:
    """Makes the cells of one table. `mark` returns the footnote mark for an absent value."""

    def __init__(self, terminal: Terminal, mark: Callable[[Absent], str]) -> None:
        self.terminal = terminal
        self.mark = mark

    def absent(self, why: Absent) -> Cell:
        return text_cell("n/a", "dim", self.mark(why))

    def text(self, text: str | Absent) -> Cell:
        return self.absent(text) if type(text) is Absent else text_cell(text)

    def size(self, size: int | Absent) -> Cell:
        return self.absent(size) if type(size) is Absent else _size_cell(size)

    def percent(self, percent: float | Absent) -> Cell:
        return self.absent(percent) if type(percent) is Absent else _percent_cell(percent)

    def duration(self, seconds: float | Absent) -> Cell:
        return self.absent(seconds) if type(seconds) is Absent else Cell(duration_text(seconds))

    def memory(self, holder: Accelerator | Partition) -> tuple[Cell, Cell]:
        """Returns a bar and a used/total cell, which names the fault of an unreadable card."""
        used, total = holder.memory_used_bytes, holder.memory_total_bytes
        if type(used) is Absent:
            if isinstance(total, int):
                return Cell(), Cell(f"?/{size_text(total)}", "dim", self.mark(used))
            if used.reason in FAULTS:
                style = "dim" if used.reason is Reason.SUSPENDED else "red"
                return Cell(), Cell(FAULTS[used.reason], style, self.mark(used))
            is_shared = isinstance(holder, Accelerator) and holder.memory_kind == "unified"
            return Cell(), Cell("unified" if is_shared else "n/a", "dim", self.mark(used))
        if type(total) is Absent:
            return Cell(), Cell(f"{size_text(used)}/?", None, self.mark(total))
        return _memory_cells(used, total)

    def temperature(self, celsius: float | Absent) -> Cell:
        if type(celsius) is Absent:
            return self.absent(celsius)
        return _temperature_cell(celsius, self.terminal)

    def power(self, card: Accelerator, with_limit: bool = True) -> Cell:
        watts, limit = card.power_usage_watts, card.power_limit_watts
        if type(watts) is Absent:
            return self.absent(watts)
        drawn = f"{watts:.1f}" if watts < 9.95 else f"{watts:.0f}"
        if type(limit) is Absent or not with_limit:
            return Cell(f"{drawn} W")
        return Cell(f"{drawn}/{limit:.0f} W")

    def process_utilization(self, process: Process) -> Cell:
        """Returns the process's utilization, in yellow if the process is idle."""
        if type(percent := process.cores_utilization_percent) is Absent:
            return self.absent(percent)
        return _percent_cell(percent, "yellow" if is_idle(process) else None)

    def idle_time(self, seconds: float | Absent) -> Cell:
        """Returns how long something has been idle, in yellow once it is more than a pause."""
        if type(seconds) is Absent:
            return self.absent(seconds)
        if seconds == 0:
            return text_cell("-", "dim")
        return Cell(duration_text(seconds), "yellow" if seconds >= LONG_IDLE_SECONDS else None)

    def owner(self, process: Process) -> Cell:
        owner = process.owner
        if type(owner) is Absent:
            return self.absent(owner)
        if owner is None:
            return text_cell(owner_text(owner), "dim")
        names = (owner.job, owner.pod if owner.pod_uid else owner.container)
        marks = [self.mark(name) for name in names if type(name) is Absent]
        return Cell(owner_text(owner), None, marks[0] if marks else "")

    def command(self, process: Process) -> Cell:
        return self.text(command_text(process, brief=self.terminal.width is not None))

    def group_name(self, usage: Usage, by: str) -> Cell:
        return Cell(f"(no {by})", "dim") if usage.name is None else self.text(usage.name)

    def users(self, usage: Usage) -> Cell:
        users = usage.users
        return self.absent(users) if type(users) is Absent else Cell(",".join(users))

    def sums(self, usage: Usage) -> list[Cell]:
        """Returns a group's memory, utilization and idle memory. A partial sum is shown with ≥."""
        idle = self.size(usage.idle_memory_bytes)
        if usage.idle_memory_bytes == 0:
            idle = Cell("none", "dim")
        elif not idle.mark:
            incomplete = usage.cores_incomplete or usage.memory_incomplete
            idle = self.at_least(idle._replace(style="yellow"), incomplete)
        return [
            self.at_least(self.size(usage.memory_used_bytes), usage.memory_incomplete),
            self.at_least(self.percent(usage.cores_utilization_percent), usage.cores_incomplete),
            idle,
        ]

    def incomplete_list_note(self, card: Accelerator, label: str) -> Cell | None:
        """Returns a note if the card's process list is absent or incomplete."""
        if type(card.processes) is Absent:
            text, why = f"The processes of card {label} could not be read", card.processes
        elif card.processes_incomplete:
            text, why = f"Card {label} may have more processes", card.processes_incomplete
        else:
            return None
        return Cell(text, "dim", self.mark(why))

    def at_least(self, cell: Cell, incomplete: Absent | None) -> Cell:
        if incomplete is None:
            return cell
        return Cell(self.terminal.glyph("≥", ">=") + cell.text, cell.style, self.mark(incomplete))

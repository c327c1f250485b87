"""A snapshot as `status` shows it to people."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.cli.layout import Cell, Column, Note, Page, Row
from accelscope.cli.terminal import Terminal
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, BackendState, Partition, Process, Snapshot
from accelscope.model.usage import Usage, is_idle, usage_by
from accelscope.model.wording import (
    command_text,
    owner_text,
    percent_text,
    share_text,
    size_text,
    troubles,
)

_CARD_COLUMNS = (
    Column("CARD"),
    Column("NAME", least=12),
    Column("MEMORY", least=6, drop=3, bar=12),
    Column("USED/TOTAL", right=True),
    Column("", least=4, drop=4, bar=10),
    Column("BUSY", right=True),
    Column("TEMP", right=True, drop=1),
    Column("POWER", right=True, drop=2),
)
_PROCESS_COLUMNS = (
    Column("CARD"),
    Column("PID", right=True),
    Column("USER", least=10, drop=1),
    Column("MEMORY", right=True),
    Column("BUSY", right=True),
    Column("OWNER", least=18, drop=2),
    Column("COMMAND", least=14),
)
_FAULTS = {
    Reason.DEVICE_LOST: "lost",
    Reason.TIMED_OUT: "timed out",
    Reason.CRASHED: "crashed",
    Reason.NO_LIBRARY: "no library",
    Reason.STALE: "stale",
    Reason.SUSPENDED: "asleep",
}
_WARM, _HOT = 80, 90


def status_text(
    snapshot: Snapshot, terminal: Terminal, by: str | None, banner: str | None, is_narrowed: bool
) -> str:
    page = Page(terminal)
    if banner:
        page.say(banner, "yellow")
    page.say(_heading(snapshot, terminal), "bold")
    page.gap()
    cards = snapshot.accelerators
    if not cards:
        _explain_no_card(page, snapshot, is_narrowed)
        return page.text()
    labels = _labels(cards)
    page.table(_CARD_COLUMNS, [row for card in cards for row in _card_rows(page, card, labels)])
    page.gap()
    if by:
        columns, rows = _usage_columns(by), _usage_rows(page, by, cards, labels)
        rows += [row for card in cards for row in _gap_rows(page, card, labels)]
    else:
        columns = _PROCESS_COLUMNS
        rows = [row for card in cards for row in _process_rows(page, card, labels)]
    if rows:
        page.table(columns, rows)
    else:
        subject = "No matching process" if is_narrowed else "No process"
        page.say(f"{subject} is using {'this card' if len(cards) == 1 else 'these cards'}.", "dim")
    return page.text()


def _heading(snapshot: Snapshot, terminal: Terminal) -> str:
    versions = dict.fromkeys(
        f"{c.driver if isinstance(c.driver, str) else c.manufacturer} {c.driver_version}"
        for c in snapshot.accelerators
        if isinstance(c.driver_version, str)
    )
    when = f"{snapshot.timestamp[:19].replace('T', ' ')} UTC"
    return terminal.glyph(" · ", " | ").join([snapshot.node, when, *versions])


def _explain_no_card(page: Page, snapshot: Snapshot, is_narrowed: bool) -> None:
    failed = [backend for backend in snapshot.backends if backend.state is BackendState.FAILED]
    if failed:
        page.say("No accelerator could be read.")
    else:
        page.say(f"No {'matching ' if is_narrowed else ''}accelerator was found on this machine.")
    for backend in failed:
        page.say(f"{backend.name} failed ({backend.reason}): {backend.detail}", "red")
    page.say("`accelscope doctor` shows where it looked, and `--demo` shows an example.", "dim")


def _labels(cards: Sequence[Accelerator]) -> dict[str, str]:
    """Each is a name that --device takes."""
    is_mixed = len({card.manufacturer for card in cards}) > 1
    return {c.id: f"{c.manufacturer}:{c.index}" if is_mixed else str(c.index) for c in cards}


def _card_rows(page: Page, card: Accelerator, labels: dict[str, str]) -> list[Row]:
    load = card.cores_utilization_percent
    rows: list[Row] = [
        [
            Cell(labels[card.id], "cyan"),
            _words(page, card.name),
            *_memory(page, card),
            Cell() if isinstance(load, Absent) else Cell(style="cyan", fraction=load / 100),
            _percent(page, load),
            _temperature(page, card.temperature_celsius),
            _power(page, card),
        ]
    ]
    for number, partition in enumerate(_partitions(card)):
        label = Cell(f"{labels[card.id]}/{number}", "dim")
        rows.append(
            [label, _words(page, partition.profile), *_memory(page, partition), *[Cell()] * 4]
        )
    return rows + [
        Note(Cell(f"! {trouble}", "red"), is_indented=True) for trouble in troubles(card)
    ]


def _partitions(card: Accelerator) -> tuple[Partition, ...]:
    return () if isinstance(card.partitions, Absent) else card.partitions


def _memory(page: Page, holder: Accelerator | Partition) -> tuple[Cell, Cell]:
    used, total = holder.memory_used_bytes, holder.memory_total_bytes
    if isinstance(used, Absent):
        if isinstance(total, int):
            return Cell(), Cell(f"?/{size_text(total)}", "dim", page.mark(used))
        if used.reason in _FAULTS:
            style = "dim" if used.reason is Reason.SUSPENDED else "red"
            return Cell(), Cell(_FAULTS[used.reason], style, page.mark(used))
        is_shared = isinstance(holder, Accelerator) and holder.memory_kind == "unified"
        return Cell(), Cell("unified" if is_shared else "n/a", "dim", page.mark(used))
    if isinstance(total, Absent):
        return Cell(), Cell(f"{size_text(used)}/?", None, page.mark(total))
    fraction = used / total
    style = "red" if fraction >= 0.9 else "yellow" if fraction >= 0.6 else "green"
    return Cell(style=style, fraction=fraction), Cell(share_text(used, total))


def _temperature(page: Page, celsius: float | Absent) -> Cell:
    if isinstance(celsius, Absent):
        return page.absent(celsius)
    style = "red" if celsius >= _HOT else "yellow" if celsius >= _WARM else None
    return Cell(f"{celsius:.0f}{page.terminal.glyph('°C', 'C')}", style)


def _power(page: Page, card: Accelerator) -> Cell:
    watts, limit = card.power_usage_watts, card.power_limit_watts
    if isinstance(watts, Absent):
        return page.absent(watts)
    drawn = f"{watts:.1f}" if watts < 9.95 else f"{watts:.0f}"
    return Cell(f"{drawn} W" if isinstance(limit, Absent) else f"{drawn}/{limit:.0f} W")


def _process_rows(page: Page, card: Accelerator, labels: dict[str, str]) -> list[Row]:
    places = {p.id: f"{labels[card.id]}/{number}" for number, p in enumerate(_partitions(card))}
    rows: list[Row] = []
    for process in () if isinstance(card.processes, Absent) else sorted(card.processes, key=_held):
        place = places.get(process.partition) if isinstance(process.partition, str) else None
        rows.append(
            [
                Cell(place or labels[card.id], "cyan"),
                Cell(str(process.pid)),
                _words(page, process.user),
                _size(page, process.memory_used_bytes),
                _process_load(page, process),
                _owner(page, process),
                _words(page, command_text(process, brief=page.terminal.width is not None)),
            ]
        )
    return rows + _gap_rows(page, card, labels)


def _held(process: Process) -> int:
    return 1 if isinstance(process.memory_used_bytes, Absent) else -process.memory_used_bytes


def _process_load(page: Page, process: Process) -> Cell:
    cell = _percent(page, process.cores_utilization_percent)
    return cell._replace(style="yellow") if is_idle(process) is True else cell


def _owner(page: Page, process: Process) -> Cell:
    owner = process.owner
    if isinstance(owner, Absent):
        return page.absent(owner)
    if owner is None:
        return Cell(owner_text(owner), "dim")
    names = (owner.slurm_job, owner.pod if owner.pod_uid else owner.container)
    marks = [page.mark(name) for name in names if isinstance(name, Absent)]
    return Cell(owner_text(owner), None, marks[0] if marks else "")


def _gap_rows(page: Page, card: Accelerator, labels: dict[str, str]) -> list[Row]:
    label = labels[card.id]
    if isinstance(card.processes, Absent):
        text, why = f"The processes of card {label} could not be read", card.processes
    elif card.processes_incomplete:
        text, why = f"Card {label} may have more processes", card.processes_incomplete
    else:
        return []
    return [Note(Cell(text, "dim", page.mark(why)))]


def _usage_columns(by: str) -> tuple[Column, ...]:
    return (
        Column(by.upper(), least=16),
        Column("CARDS", least=8, drop=2),
        Column("PROCESSES", right=True, drop=3),
        Column("MEMORY", right=True),
        Column("BUSY", right=True),
        Column("HELD IDLE", right=True, drop=1),
    )


def _usage_rows(
    page: Page, by: str, cards: Sequence[Accelerator], labels: dict[str, str]
) -> list[Row]:
    return [
        [
            Cell(f"(no {by})", "dim") if usage.name is None else _words(page, usage.name),
            Cell(",".join(labels[card] for card in usage.accelerators), "cyan"),
            Cell(str(len(usage.pids))),
            _at_least(page, _size(page, usage.memory_used_bytes), usage.memory_incomplete),
            _at_least(
                page, _percent(page, usage.cores_utilization_percent), usage.cores_incomplete
            ),
            _held_idle(page, usage),
        ]
        for usage in usage_by(by, cards)
    ]


def _held_idle(page: Page, usage: Usage) -> Cell:
    if usage.idle_memory_bytes == 0:
        return Cell("none", "dim")
    cell = _size(page, usage.idle_memory_bytes)
    if cell.mark:
        return cell
    gap = usage.cores_incomplete or usage.memory_incomplete
    return _at_least(page, cell._replace(style="yellow"), gap)


def _at_least(page: Page, cell: Cell, gap: Absent | None) -> Cell:
    if gap is None:
        return cell
    return Cell(page.terminal.glyph("≥", ">=") + cell.text, cell.style, page.mark(gap))


def _words(page: Page, text: str | Absent) -> Cell:
    return page.absent(text) if isinstance(text, Absent) else Cell(text)


def _size(page: Page, size: int | Absent) -> Cell:
    return page.absent(size) if isinstance(size, Absent) else Cell(size_text(size))


def _percent(page: Page, percent: float | Absent) -> Cell:
    return page.absent(percent) if isinstance(percent, Absent) else Cell(percent_text(percent))

"""Formats a snapshot as the tables that `accelscope status` prints."""

from __future__ import annotations

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, BackendState, Process, Snapshot
from accelscope.model.units import epoch_seconds
from accelscope.model.usage import usage_by
from accelscope.views.cells import (
    Cells,
    age_of,
    card_and_partition,
    card_labels,
    has_idle_times,
    partitions_of,
)
from accelscope.views.layout import Cell, Column, Note, Page, Row, Terminal
from accelscope.views.wording import claim_texts, troubles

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
    Column("USER", least=8, drop=1),
    Column("MEMORY", right=True),
    Column("BUSY", right=True),
    Column("IDLE", right=True),
    Column("TIME", right=True, drop=2),
    Column("OWNER", least=10, drop=3),
    Column("COMMAND", least=7),
)


def status_text(
    snapshot: Snapshot,
    terminal: Terminal,
    by: str | None,
    banner: str | None,
    is_filtered: bool,
    idle: float | None = None,
) -> str:
    """Returns the tables of cards, slices and processes. `by` sums the processes per owner.

    `is_filtered` says that a filter was applied, which changes the message for an empty table. With
    `idle`, the seconds of `--idle`, the rows are ranked by how long they have been idle.
    """
    page = Page(terminal)
    if banner:
        page.say(banner, "yellow")
    page.say(_heading(snapshot, terminal), "bold")
    page.gap()
    if not snapshot.accelerators:
        _explain_no_card(page, snapshot, is_filtered)
        return page.text()
    show = Cells(terminal, page.mark)
    cards = list(zip(snapshot.accelerators, card_labels(snapshot.accelerators), strict=True))
    page.table(_CARD_COLUMNS, [row for card in cards for row in _card_rows(show, *card)])
    page.gap()
    if rows := [row for card in cards for row in _slice_rows(show, *card)]:
        from accelscope.views.slices import SLICE_COLUMNS

        page.table((Column("CARD"), *SLICE_COLUMNS), rows)
        page.gap()
    has_times = has_idle_times(snapshot.accelerators)
    rows = _usage_rows(show, by, cards, has_times, bool(idle)) if by else []
    # The column of idle times takes room from the commands, so it is left out if nobody is idle.
    has_idlers = any(_by_idle_time(p.idle_seconds) < 0 for card, _ in cards for p in _listed(card))
    now, ranked = epoch_seconds(snapshot.timestamp), []
    for card, label in cards:
        for process in () if by else sorted(_listed(card), key=_by_memory):
            rows.append(_process_row(show, card, label, process, now, has_idlers))
            ranked.append((_by_idle_time(process.idle_seconds), rows[-1]))
        if incomplete := show.incomplete_list_note(card, label):
            rows.append(Note(incomplete))
    if idle and not by:
        notes = [row for row in rows if isinstance(row, Note)]
        rows = [*(row for _, row in sorted(ranked, key=lambda pair: pair[0])), *notes]
    if rows:
        columns = [c for c in _PROCESS_COLUMNS if has_idlers or c.title != "IDLE"]
        page.table(_usage_columns(by, has_times) if by else columns, rows)
    elif idle:
        page.say("No matching process has been idle for that long.", "dim")
    elif not is_filtered and any(map(_is_busy, snapshot.accelerators)):
        page.say("A card is busy, but its driver lists no process.", "dim")
    else:
        subject = "No matching process" if is_filtered else "No process"
        page.say(f"{subject} is using {'this card' if len(cards) == 1 else 'these cards'}.", "dim")
    return page.text()


def _is_busy(card: Accelerator) -> bool:
    load = card.cores_utilization_percent
    return not isinstance(load, Absent) and load > 0


def _heading(snapshot: Snapshot, terminal: Terminal) -> str:
    versions = dict.fromkeys(
        f"{c.driver if isinstance(c.driver, str) else c.manufacturer} {c.driver_version}"
        for c in snapshot.accelerators
        if isinstance(c.driver_version, str)
    )
    shown = versions if len(versions) == 1 else ()  # Several versions would not fit.
    when = f"{snapshot.timestamp[:19].replace('T', ' ')} UTC"
    return terminal.glyph(" · ", " | ").join([snapshot.node, when, *shown])


def _explain_no_card(page: Page, snapshot: Snapshot, is_filtered: bool) -> None:
    failed = [backend for backend in snapshot.backends if backend.state is BackendState.FAILED]
    if failed:
        page.say("No card could be read.")
    else:
        page.say(f"No {'matching ' if is_filtered else ''}card was found on this machine.")
    for backend in failed:
        page.say(f"{backend.name} failed ({backend.reason}): {backend.detail}", "red")
    page.say("`accelscope doctor` shows where it looked, and `--demo` shows an example.", "dim")


def _card_rows(show: Cells, card: Accelerator, label: str) -> list[Row]:
    load = card.cores_utilization_percent
    rows: list[Row] = [
        [
            Cell(label, "cyan"),
            show.text(card.name),
            *show.memory(card),
            Cell() if isinstance(load, Absent) else Cell(style="cyan", fraction=load / 100),
            show.percent(load),
            show.temperature(card.temperature_celsius),
            show.power(card),
        ]
    ]
    for number, partition in enumerate(partitions_of(card)):
        place = Cell(f"{label}/{number}", "dim")
        rows.append([place, show.text(partition.profile), *show.memory(partition), *[Cell()] * 4])
    alarms = (Cell(f"! {trouble.text}", trouble.style) for trouble in troubles(card))
    claims = (Cell(text, "dim") for text in claim_texts(card))
    return rows + [Note(note, is_indented=True) for note in (*alarms, *claims)]


def _slice_rows(show: Cells, card: Accelerator, label: str) -> list[Row]:
    slices = card.slices
    if isinstance(slices, Absent) and slices.reason in (Reason.PERMISSION, Reason.INVALID_DATA):
        return [
            Note(Cell(f"The slices of card {label} could not be read", "dim", show.mark(slices)))
        ]
    if isinstance(slices, Absent) or not slices:
        return []
    from accelscope.views.slices import slice_cells  # Imported late, to keep start-up fast.

    return [[Cell(label, "cyan"), *slice_cells(show, share)] for share in slices]


def _listed(card: Accelerator) -> tuple[Process, ...]:
    return () if isinstance(card.processes, Absent) else card.processes


def _process_row(
    show: Cells, card: Accelerator, label: str, process: Process, now: float | None, has_idle: bool
) -> Row:
    return [
        Cell(card_and_partition(process, card, label), "cyan"),
        Cell(str(process.pid)),
        show.text(process.user),
        show.size(process.memory_used_bytes),
        show.process_utilization(process),
        *([show.idle_time(process.idle_seconds)] if has_idle else []),
        show.duration(age_of(process, now)),
        show.owner(process),
        show.command(process),
    ]


def _by_idle_time(seconds: float | Absent) -> float:
    """Sorts key: the longest idle first, and an absent time last."""
    return 1 if isinstance(seconds, Absent) else -seconds


def _by_memory(process: Process) -> int:
    """Sorts key: the most memory first, and absent memory last."""
    return 1 if isinstance(process.memory_used_bytes, Absent) else -process.memory_used_bytes


def _usage_columns(by: str, has_times: bool) -> tuple[Column, ...]:
    return (
        Column(by.upper(), least=16),
        *([Column("USER", least=10)] if by == "job" else []),
        Column("CARDS", least=8, drop=2),
        Column("PROCESSES", right=True, drop=3),
        Column("MEMORY", right=True),
        Column("BUSY", right=True),
        Column("IDLE MEMORY", right=True, drop=2 if has_times else 1),
        *([Column("IDLE FOR", right=True, drop=1)] if has_times else []),
    )


def _usage_rows(
    show: Cells, by: str, cards: list[tuple[Accelerator, str]], has_times: bool, is_ranked: bool
) -> list[Row]:
    groups = usage_by(by, (card for card, _ in cards))
    if is_ranked:
        groups.sort(key=lambda usage: _by_idle_time(usage.idle_seconds))
    labels = {card.id: label for card, label in cards}
    return [
        [
            show.group_name(usage, by),
            *([show.users(usage)] if by == "job" else []),
            Cell(",".join(labels[card] for card in usage.accelerators), "cyan"),
            Cell(str(len(usage.pids))),
            *show.sums(usage),
            *([show.idle_time(usage.idle_seconds)] if has_times else []),
        ]
        for usage in groups
    ]

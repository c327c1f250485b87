"""Draws the process table. Only the visible rows are formatted, to save CPU."""

from __future__ import annotations

from operator import itemgetter

from accelscope.model.absent import Absent
from accelscope.tui.lines import ClickTarget, Line, Painter
from accelscope.tui.process_list import AncestorRow, GroupRow, ProcessRow, ProcessTableState, Row
from accelscope.tui.state import ScreenState
from accelscope.views.cells import card_and_partition, has_idle_times, has_long_idler
from accelscope.views.layout import Cell, Column, Grid, text_cell

_MEDIUM_WIDTH = 110
_COLUMNS = (
    Column("CARD", least=16),
    Column("PID", right=True, steady=6),
    Column("USER", least=8, drop=1, steady=6),
    Column("MEMORY", right=True, steady=8),
    Column("BUSY", right=True, steady=5),
    Column("IDLE", right=True, drop=3, steady=6),
    Column("CPU", right=True, drop=5, steady=5),
    Column("HOST MEM", right=True, drop=6, steady=9),
    Column("TIME", right=True, drop=2, steady=6),
    Column("OWNER", least=10, drop=4),
    Column("COMMAND", least=7),
)
# A tree needs room for its prefixes, so it drops OWNER sooner.
_TREE_COLUMNS = (*_COLUMNS[:-2], _COLUMNS[-2]._replace(least=16), Column("COMMAND", least=18))
_PLAIN_LINES = str.maketrans("├│└", "||`")
_HOST_COLUMNS = ("CPU", "HOST MEM")
_GROUP_COLUMNS = (
    Column("NAME", least=16, steady=16),
    Column("PROCESSES", right=True, drop=3),
    Column("MEMORY", right=True, steady=10),
    Column("BUSY", right=True, steady=6),
    Column("IDLE MEMORY", right=True, drop=1),
    Column("IDLE FOR", right=True, drop=1),
    Column("CARDS", least=8, drop=2),
)


def _incomplete_lists(show: Painter, state: ScreenState, listing: ProcessTableState) -> list[Line]:
    """Warns, in at most one line, about cards whose process list is absent or incomplete."""
    found = [
        (card, note)
        for card in state.cards
        if listing.shows(card.key) and (note := show.incomplete_list_note(card.figures, card.label))
    ]
    if len(found) > 1:
        labels = ", ".join(card.label + note.mark for card, note in found)
        return [show.text_line(f" Processes may be missing for {labels}", "yellow")]
    return [show.text_line(f" {note.text}{note.mark}", "yellow") for _, note in found]


def _hidden_columns(width: int, state: ScreenState, listing: ProcessTableState) -> tuple[str, ...]:
    """Returns the titles of the columns that have nothing to show, or too little for their room."""
    cards = (card.figures for card in state.cards)
    if width >= _MEDIUM_WIDTH or listing.grouping:
        return () if has_idle_times(cards) else ("IDLE", "IDLE FOR")
    has_room_for_idle = not listing.is_tree and has_long_idler(cards)
    return _HOST_COLUMNS if has_room_for_idle else (*_HOST_COLUMNS, "IDLE")


def process_table(
    show: Painter, state: ScreenState, listing: ProcessTableState, height: int
) -> list[Line]:
    """Draws the table's heading, its visible rows, and notes about missing processes."""
    notes = _incomplete_lists(show, state, listing) + _unknown_ancestors(show, state, listing)
    visible = listing.visible(max(height - 2 - len(notes), 1))
    rows = [listing.rows[position] for position in visible]
    every: tuple[Column, ...] = _GROUP_COLUMNS if listing.grouping else _COLUMNS
    if listing.is_tree:
        every = _TREE_COLUMNS
    elif listing.grouping == "job":
        every = (every[0], Column("USER", least=8), *every[1:])
    hidden = _hidden_columns(show.width, state, listing)
    kept = [
        position
        for position, column in enumerate(every)
        if column.title not in hidden or column.title == listing.sort_by
    ]
    arrow = (
        show.terminal.glyph("▼", " v") if listing.is_descending else show.terminal.glyph("▲", " ^")
    )
    columns = [
        column._replace(title=column.title + arrow, drop=0)
        if column.title == listing.sort_by
        else column
        for column in (every[position] for position in kept)
    ]
    only_kept, has_idle = itemgetter(*kept), "IDLE" not in hidden or listing.sort_by == "IDLE"
    cells = [only_kept(_cells(show, row, listing.grouping or "", has_idle)) for row in rows]
    grid = Grid(columns, cells, show.terminal._replace(width=max(show.width - 1, 1)))
    targets, start = [], 1
    for position, width in grid.widths.items():
        targets.append(ClickTarget(start, start + width, "sort", every[kept[position]].title))
        start += width + columns[position].gap
    lines = [_heading(show, listing, visible), Line([(" ", None), *grid.header("bold")], targets)]
    for position, row in zip(visible, cells, strict=True):
        style = "cursor" if position == listing.cursor else None
        target = ClickTarget(0, show.width, "row", position)
        tag = _tag(listing, listing.rows[position]) if listing.tags else " "
        lines.append(Line([(tag, "yellow"), *grid.spans(row)], [target], style))
    if not rows and not notes and not state.failures():
        text = (
            "No process matches."
            if listing.active_filters() or listing.flags
            else "No process is using these cards."
        )
        lines.append(show.text_line(f" {text}", "dim"))
    return (lines + notes)[-height:] if height < 4 else lines + notes


def _unknown_ancestors(show: Painter, state: ScreenState, listing: ProcessTableState) -> list[Line]:
    lists = (card.ancestors for card in state.cards if listing.is_tree)
    if why := next((each for each in lists if isinstance(each, Absent)), None):
        return [
            show.text_line(f" Parents that use no card may be missing{show.mark(why)}", "yellow")
        ]
    return []


def _tag(listing: ProcessTableState, row: Row) -> str:
    """Returns * if all of the row's processes are tagged, and + if only some are."""
    tagged = [member.process in listing.tags for member in row.members]
    return "*" if all(tagged) else "+" if any(tagged) else " "


def _heading(show: Painter, listing: ProcessTableState, visible: range) -> Line:
    title = f"Use by {listing.grouping}" if listing.grouping else "Processes"
    title = "Process tree" if listing.is_tree else title
    title += f", {len(listing.tags)} tagged" if listing.tags else ""
    title += f" ({listing.flags})" if listing.flags else ""
    if active_filters := listing.active_filters():
        title += f": {', '.join(active_filters)} (Esc shows all {listing.total})"
    count = len(listing.rows)
    span = f"{visible.start + 1}-{visible.stop} of " if len(visible) < count else ""
    return show.rule(title, f"{span}{count}" if count else "")


def _cells(show: Painter, row: Row, by: str, has_idle: bool) -> list[Cell]:
    if isinstance(row, GroupRow):
        return _group(show, row, by)
    cells = _process(show, row, has_idle) if isinstance(row, ProcessRow) else _ancestor(show, row)
    if row.lead:
        lead = show.terminal.glyph(row.lead, row.lead.translate(_PLAIN_LINES))
        cells[-1] = cells[-1]._replace(text=lead + cells[-1].text)
    return cells


def _ancestor(show: Painter, row: AncestorRow) -> list[Cell]:
    name = show.text(row.ancestor.name)._replace(style="dim")
    return [Cell(), Cell(str(row.ancestor.pid), "dim"), *[Cell()] * (len(_COLUMNS) - 3), name]


def _process(show: Painter, row: ProcessRow, has_idle: bool) -> list[Cell]:
    process = row.process
    return [
        text_cell(card_and_partition(process, row.card.figures, row.card.label), "cyan"),
        text_cell(str(process.pid)),
        show.text(process.user),
        show.size(process.memory_used_bytes),
        show.process_utilization(process),
        show.idle_time(process.idle_seconds) if has_idle else text_cell(),
        show.percent(process.cpu_percent),
        show.size(process.host_memory_bytes),
        show.duration(row.age),
        show.owner(process),
        show.command(process),
    ]


def _group(show: Painter, row: GroupRow, by: str) -> list[Cell]:
    cards = dict.fromkeys(member.card.label for member in row.members)
    return [
        show.group_name(row.usage, by),
        *([show.users(row.usage)] if by == "job" else []),
        Cell(str(row.processes)),
        *show.sums(row.usage),
        show.idle_time(row.usage.idle_seconds),
        Cell(", ".join(cards), "cyan"),
    ]

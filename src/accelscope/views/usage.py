"""Formats the usage of a period as a table, or as CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import re
from collections.abc import Iterator

from accelscope.history.answers import UNUSED, UsageReport, UsageRow
from accelscope.history.merge import FleetUsage, merged_row
from accelscope.model.absent import Absent
from accelscope.model.text import inert
from accelscope.model.times import local_text
from accelscope.model.units import epoch_seconds
from accelscope.views.cells import Cells
from accelscope.views.layout import Cell, Column, Page, Row, Terminal
from accelscope.views.wording import size_text

_HOUR, _KILOWATT_HOUR = 3600, 3_600_000
_TINY = "<0.01"
_COLUMNS_NOTE = (
    "HELD is time with a process on a card, BUSY is that time multiplied by utilization, and IDLE "
    "is time at 0% for 5 minutes or more. So BUSY and IDLE need not add up to HELD."
)
_EDGE_SECONDS = 900  # The edges of an old period are rounded by this much.
# Each figure that can be absent: its JSON key, its field, and the field that says why it is low.
_FIGURES = (
    ("busySeconds", "busy_seconds", "busy_incomplete"),
    ("idleSeconds", "idle_seconds", "idle_incomplete"),
    ("peakMemoryBytes", "peak_memory_bytes", "memory_incomplete"),
    ("energyJoules", "energy_joules", "energy_incomplete"),
)
# A cell starts with a formula's sign. Where lists are separated by semicolons, one starts a cell.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+@\uff1d\uff0b\uff0d\uff20-])""")


def usage_text(usage: FleetUsage, terminal: Terminal, banner: str | None) -> str:
    """Returns the table. Some node must have answered."""
    report, page = usage.report, Page(terminal)
    assert report is not None
    if banner:
        page.say(banner, "yellow")
    page.say(terminal.glyph(" · ", " | ").join([*_places(usage), period_text(report)]), "bold")
    page.gap()
    if report.rows:
        _table(page, usage, report)
    if report.unobserved_seconds:
        unobserved = _amount(report.unobserved_seconds / _HOUR)
        page.say(f"Not observed, and charged to nobody: {unobserved} card-hours.", "yellow")
    for text, style in (*_short_histories(usage, report), *remarks(usage)):
        page.say(text, style)
    return page.text()


def is_simulated(usage: FleetUsage) -> bool:
    """Whether every history that was summed is that of a simulated machine."""
    return all(node.coverage.simulated for node in usage.nodes if node.coverage)


def remarks(usage: FleetUsage) -> Iterator[tuple[str, str]]:
    """Yields what a reader of the sums must know about each node, with a style for each line."""
    for node in usage.nodes:
        coverage, of = node.coverage, f" of {node.name}" if len(usage.nodes) > 1 else ""
        if isinstance(why := node.report, Absent):
            yield f"{node.name} is unreachable and not counted ({why.reason}): {why.detail}", "red"
        elif node.same_as:
            yield f"{node.name} is the same agent as {node.same_as}, and is counted once.", "dim"
        elif coverage:
            if coverage.stopped:
                yield f"The history{of} has stopped: {coverage.stopped}", "red"
            if coverage.simulated and not is_simulated(usage):
                yield f"The history{of} is simulated, and is part of these sums.", "red"
            if why.rows:
                continue
            span = "It has no reading yet."
            if coverage.first is not None and coverage.last is not None:
                span = f"It runs from {local_text(coverage.first)} to {local_text(coverage.last)}."
            yield f"The history{of} has no data in this period. {span}", "yellow"


def _short_histories(usage: FleetUsage, report: UsageReport) -> Iterator[tuple[str, str]]:
    """Yields a line for each history that begins or ends well inside the period."""
    since, until = _period(report)
    for node in usage.nodes:
        if node.same_as or isinstance(node.report, Absent) or not node.report.rows:
            continue
        first, last = (node.coverage.first, node.coverage.last) if node.coverage else (None, None)
        ends = [f"begins at {local_text(first)}"] if first and first > since + _EDGE_SECONDS else []
        if last and last < until - _EDGE_SECONDS:
            ends.append(f"ends at {local_text(last)}")
        if ends:
            of = f" of {node.name}" if len(usage.nodes) > 1 else ""
            yield f"The history{of} {' and '.join(ends)}.", "yellow"


def _period(report: UsageReport) -> tuple[float, float]:
    return epoch_seconds(report.since) or 0, epoch_seconds(report.until) or 0


def period_text(report: UsageReport) -> str:
    since, until = _period(report)
    return f"{local_text(since)} to {local_text(until)}"


def usage_csv(report: UsageReport, incomplete: Absent | None = None) -> str:
    """Returns RFC 4180 text with the JSON's keys and units. An absent figure is an empty cell.

    `incomplete` says why all sums are too low. It goes into each row's notes, so that it stays
    with the numbers wherever the file goes.
    """
    import csv
    import io

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["name", "heldSeconds", *(key for key, _, _ in _FIGURES), "notes"])
    for row in report.rows:
        cells, notes = [_number(row.held_seconds)], [incomplete.detail] if incomplete else []
        for key, field, why_low in _FIGURES:
            value, why = getattr(row, field), getattr(row, why_low)
            if isinstance(value, Absent):
                cells.append("")
                notes.append(f"{key} is absent ({value.reason})")
                continue
            cells.append(_number(value))
            if why:
                notes.append(f"{key} is a lower bound ({why.reason})")
        writer.writerow([spreadsheet_text(row.name), *cells, spreadsheet_text(". ".join(notes))])
    return text.getvalue()


def spreadsheet_text(text: str) -> str:
    """Escapes control characters, and puts an apostrophe before what could run as a formula."""
    text = inert(text)
    is_harmless = not text or (text[0].isalnum() and ";" not in text)
    return text if is_harmless else _FORMULA.sub(r"\1'", text)


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.3f}".rstrip("0").rstrip(".")


def _places(usage: FleetUsage) -> list[str]:
    nodes = [node for node in usage.nodes if not node.same_as]
    if len(nodes) > 1:
        return [f"{sum(isinstance(n.report, UsageReport) for n in nodes)} of {len(nodes)} nodes"]
    return [node.coverage.node for node in nodes if node.coverage and node.coverage.node]


def _table(page: Page, usage: FleetUsage, report: UsageReport) -> None:
    show = Cells(page.terminal, page.mark)
    cards = {
        key: f"{node.coverage.node} {card.label}" if len(usage.nodes) > 1 else card.label
        for node in usage.nodes
        if node.coverage
        for card in node.coverage.cards
        for key in (card.id, f"{node.name}/{card.id}")
    }
    is_by_card = report.by == "card"
    columns = [
        Column(report.by.upper(), least=16),
        *([Column("ID", least=12, drop=3)] if is_by_card else []),
        Column("HELD h", right=True),
        Column("BUSY h", right=True),
        Column("IDLE h", right=True),
        Column("PEAK MEMORY", right=True, drop=2),
        Column("kWh", right=True, drop=1),
    ]
    rows: list[Row] = []
    for row in report.rows:
        names = [Cell(row.name, "dim" if row.name.startswith("(") else None)]
        if is_by_card:
            names.insert(0, Cell(cards.get(row.name, "?"), "cyan"))
        figures = _figures(show, row)
        if row.name == UNUSED and not row.held_seconds:
            figures[:-1] = [Cell("-", "dim")] * 4
        rows.append([*names, *figures])
    if len(report.rows) > 1:
        total = [c._replace(style="bold") for c in _figures(show, merged_row("", report.rows))]
        total[3] = Cell()  # The owners' peaks were at different times.
        rows.append([Cell("total", "bold"), *[Cell()] * is_by_card, *total])
    page.table(columns, rows)
    page.gap()
    unused = _amount(report.unused_seconds / _HOUR)
    page.say(f"Times are in card-hours. The cards stood unused for {unused} card-hours.", "dim")
    page.say(_COLUMNS_NOTE, "dim")


def _figures(show: Cells, row: UsageRow) -> list[Cell]:
    def cell(value: float | Absent, why: Absent | None, unit: int | None) -> Cell:
        if isinstance(value, Absent):
            return show.absent(value)
        shown = _amount(value / unit) if unit else size_text(int(value))
        return show.at_least(Cell("0.00" if shown == _TINY else shown), why) if why else Cell(shown)

    idle = cell(row.idle_seconds, row.idle_incomplete, _HOUR)
    if not isinstance(row.idle_seconds, Absent) and row.idle_seconds > row.held_seconds / 2:
        idle = Cell(idle.text, "yellow", idle.mark)
    return [
        Cell(_amount(row.held_seconds / _HOUR)),
        cell(row.busy_seconds, row.busy_incomplete, _HOUR),
        idle,
        cell(row.peak_memory_bytes, row.memory_incomplete, None),
        cell(row.energy_joules, row.energy_incomplete, _KILOWATT_HOUR),
    ]


def _amount(value: float) -> str:
    """Formats hours or kWh with two decimals. An amount above 0 never rounds to 0."""
    return _TINY if 0 < value < 0.005 else f"{value:,.2f}"

"""Renders card reports, and the ranking of a fleet, as text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.reports import evidence
from accelscope.reports.cards import Card
from accelscope.reports.figures import HEADLINE, ReportFigure, figures, headline
from accelscope.reports.ranking import Fleet
from accelscope.views.layout import Cell, Column, Note, Page, Row, Terminal
from accelscope.views.reports import facts
from accelscope.views.reports.changes import compare

_STYLES = {"good": "green", "doubtful": "yellow", "bad": "red", "better": "green", "worse": "red"}
_FIGURE_COLUMNS = (
    Column("METRIC", least=20),
    Column("MEASURED", right=True),
    Column("SPREAD", right=True, drop=1),
    Column("BURST", right=True, drop=3),
    Column("", drop=2),
)
_CHANGE_COLUMNS = (
    Column("METRIC", least=20),
    Column("BEFORE", right=True),
    Column("NOW", right=True),
    Column("CHANGE", right=True, drop=1),
    Column("", drop=2),
)


def summary_text(overview: facts.ReportOverview, terminal: Terminal, last_words: str = "") -> str:
    """Renders each card's newest report, and what changed since the report before it."""
    parts = [_card(history, terminal) for history in overview.histories]
    closing = Page(terminal)
    if len(parts) > 1:
        _contents(closing, [history[0] for history in overview.histories])
    for message in overview.not_shown:
        closing.say(message, "yellow", "Not shown: ")
    if last_words:
        closing.say(last_words, "yellow")
    return "\n".join(part for part in (*parts, closing.text()) if part.strip())


def _contents(page: Page, cards: Sequence[Card]) -> None:
    drops = dict(zip(HEADLINE, (0, 2, 1, 3), strict=True))
    titles = [Column(title.upper(), right=True, drop=drop) for title, drop in drops.items()]
    rows = [
        [
            Cell(facts.place(card)),
            *(Cell(figure.brief) for figure in headline(card)),
            Cell((verdict := facts.verdict(card)).word, _STYLES[verdict.tone]),
        ]
        for card in cards
    ]
    page.table([Column("CARD", least=20), *titles, Column("REPORT")], rows)


def _card(history: Sequence[Card], terminal: Terminal) -> str:
    card, page = history[0], Page(terminal)
    status = facts.status_of(card.report)
    page.say(f"{facts.model_name(card)}, {facts.place(card)}", "bold")
    page.say(f"Measured {units.when(card.probed_at)}, in {card.path}")
    page.say("; ".join(f"{label} {fact}" for label, fact in facts.environment(card).items()), "dim")
    if health := facts.health(card):
        page.say("; ".join(f"{label}: {fact}" for label, fact in health.items()), "dim")
    if phrase := evidence.challenge(card):
        page.say(phrase, "dim", "Challenge: ")
    page.say(f"{status.word}: {status.detail}", _STYLES[status.tone])
    for failure in evidence.failures(card):
        page.say(failure, "red", "Failed: ")
    for caution in evidence.cautions(card):
        page.say(caution, "yellow", "Note: ")
    page.gap()
    _figures(page, card)
    if len(history) == 1:
        return page.text()
    return f"{page.text()}\n{_changes(history, terminal)}"


def _figures(page: Page, card: Card) -> None:
    def row(figure: ReportFigure) -> list[Cell]:
        why, spread, burst = figure.value, figure.spread, figure.burst
        return [
            Cell(figure.label),
            Cell(figure.text, "dim", page.mark(why))
            if isinstance(why, Absent)
            else Cell(figure.text),
            Cell(
                "" if spread is None else units.percent(spread),
                "yellow" if figure.is_unsteady else None,
            ),
            Cell("" if burst is None else figure.unit(burst), "dim"),
            Cell(", ".join(figure.notes), "dim"),
        ]

    rows = [*map(row, figures(card))]
    used = [n for n in range(len(_FIGURE_COLUMNS)) if any(cells[n].text for cells in rows)]
    page.table([_FIGURE_COLUMNS[n] for n in used], [[cells[n] for n in used] for cells in rows])


def _changes(history: Sequence[Card], terminal: Terminal) -> str:
    page, comparison = Page(terminal), compare(history[1], history[0])
    page.say(f"Changes since {units.when(history[1].probed_at)}", "bold")
    for warning in comparison.warnings:
        page.say(warning, "yellow", "Warning: ")
    rows = [
        [*map(Cell, change[:3]), *(Cell(text, _STYLES.get(change.verdict)) for text in change[3:])]
        for change in comparison.changes
    ]
    page.table(_CHANGE_COLUMNS, rows)
    for sentence in comparison.identity:
        page.say(sentence)
    page.say(comparison.closing(history[1], len(history) - 2), "dim")
    return page.text()


def ranking_text(ranked: Fleet, precision: str, terminal: Terminal) -> str:
    """Renders the ranked cards as a table, followed by what was left out and why."""
    order, left = Page(terminal), Page(terminal)
    _order(order, ranked, precision)
    if ranked.left_out:
        left.say("Left out", "bold")
    for each in ranked.left_out:
        place = " ".join(filter(None, (each.hostname, each.bus_address)))
        left.say(f"{place} ({each.path})" if place else str(each.path))
        left.say(f"{each.reason}: {each.detail}", "dim", "  ")
    return "\n".join(text for text in (order.text(), left.text()) if text.strip())


def _order(page: Page, ranked: Fleet, precision: str) -> None:
    def cell(figure: ReportFigure) -> Cell:
        why = figure.value
        return Cell(figure.brief, mark=page.mark(why) if isinstance(why, Absent) else "")

    paths = (f"throughput.{precision}", "memory.usable_bytes", "memory.bandwidth_read_bps")
    rows: list[Row] = []
    for position, card in enumerate(ranked.cards, 1):
        shown = [figure for figure in figures(card) if figure.path in paths]
        place = (str(position), card.hostname or "?", card.bus_address)
        rest = (f"{card.probed_at:%Y-%m-%d}", card.name or "")
        rows.append([*map(Cell, place), *map(cell, shown), *map(Cell, rest)])
        cautions = evidence.cautions(card)
        if shown[0].is_unsteady:
            cautions.append(f"the rate's spread was {units.percent(shown[0].spread or 0)}")
        rows += [Note(Cell(caution, "yellow"), is_indented=True) for caution in cautions]
    columns = (
        Column("#", right=True),
        Column("HOST", least=12),
        Column("CARD"),
        Column(precision.upper(), right=True),
        Column("USABLE", right=True, drop=1),
        Column("READ", right=True, drop=2),
        Column("MEASURED", drop=3),
        Column("NAME", least=10, drop=4),
    )
    page.table(columns, rows)

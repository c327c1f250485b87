"""Card reports as text for a terminal."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from accelscope.cli.page import Page
from accelscope.model.absent import Absent
from accelscope.reports import evidence, units
from accelscope.reports.cards import Card
from accelscope.reports.showing import facts
from accelscope.reports.showing.changes import compare
from accelscope.reports.showing.figures import HEADLINE, figures, headline
from accelscope.reports.verifying import verify
from accelscope.views.layout import Cell, Column, Terminal

_STYLES = {"good": "green", "doubtful": "yellow", "bad": "red", "better": "green", "worse": "red"}
_FIGURE_COLUMNS = (
    Column("", drop=1),
    Column("FIGURE", least=10),
    Column("MEASURED", right=True),
    Column("", least=12, drop=2),
)
_CHANGE_COLUMNS = (
    Column("FIGURE", least=10),
    Column("BEFORE", right=True, least=16),
    Column("NOW", right=True, least=16),
    Column("CHANGE", right=True, drop=1),
    Column("", drop=2),
)


def print_summary(paths: Sequence[Path], terminal: Terminal, own_key: bytes | None = None) -> None:
    """For a run that has just been written, with the public key that signed it."""
    shown = facts.overview(verify(paths, [own_key] if own_key else None))
    sys.stdout.write(summary_text(shown, terminal))


def summary_text(overview: facts.Overview, terminal: Terminal) -> str:
    parts = [_card(history, terminal) for history in overview.histories]
    closing = Page(terminal)
    if len(parts) > 1:
        _contents(closing, [history[0] for history in overview.histories])
    for gap in overview.gaps:
        closing.say(gap, "yellow", "Not shown: ")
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
    standing = facts.standing(card.report)
    page.say(f"{facts.model_name(card)}, {facts.place(card)}", "bold")
    page.say(f"Measured {units.when(card.probed_at)}, in {card.path}")
    page.say("; ".join(f"{label} {fact}" for label, fact in facts.environment(card).items()), "dim")
    page.say(f"{standing.word}: {standing.detail}", _STYLES[standing.tone])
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
    rows, group = [], ""
    for figure in figures(card):
        value = Cell(figure.text)
        if isinstance(figure.value, Absent):
            value = Cell(figure.text, "dim", page.mark(figure.value))
        remarks = Cell(figure.remarks, "yellow" if figure.is_unsteady else "dim")
        heading = Cell("" if figure.group == group else figure.group, "bold")
        rows.append([heading, Cell(figure.label), value, remarks])
        group = figure.group
    page.table(_FIGURE_COLUMNS, rows)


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
    page.say(comparison.closing(history[1], len(history) - 2), "dim")
    return page.text()

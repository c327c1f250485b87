"""Card reports as text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from accelscope.cli.output import write
from accelscope.cli.page import Page
from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.reports import evidence
from accelscope.reports.cards import Card
from accelscope.reports.showing import facts
from accelscope.reports.showing.changes import compare
from accelscope.reports.showing.figures import HEADLINE, Figure, figures, headline
from accelscope.reports.verifying import verify
from accelscope.views.layout import Cell, Column, Terminal

_STYLES = {"good": "green", "doubtful": "yellow", "bad": "red", "better": "green", "worse": "red"}
_FIGURE_COLUMNS = (
    Column("FIGURE", least=20),
    Column("MEASURED", right=True),
    Column("SPREAD", right=True, drop=1),
    Column("BURST", right=True, drop=3),
    Column("", drop=2),
)
_CHANGE_COLUMNS = (
    Column("FIGURE", least=20),
    Column("BEFORE", right=True),
    Column("NOW", right=True),
    Column("CHANGE", right=True, drop=1),
    Column("", drop=2),
)


def print_summary(paths: Sequence[Path], terminal: Terminal, own_key: bytes | None = None) -> None:
    """For a run that has just been written, with the public key that signed it."""
    shown = facts.overview(verify(paths, [own_key] if own_key else None))
    write(summary_text(shown, terminal))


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
    def row(figure: Figure) -> list[Cell]:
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

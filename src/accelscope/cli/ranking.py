"""A fleet's order as text for a terminal."""

from __future__ import annotations

from accelscope.cli.page import Note, Page, Row
from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.reports import evidence
from accelscope.reports.fleet import Fleet
from accelscope.reports.showing.figures import Figure, figures
from accelscope.views.layout import Cell, Column, Terminal


def ranking_text(ranked: Fleet, precision: str, terminal: Terminal) -> str:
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
    def cell(figure: Figure) -> Cell:
        why = figure.value
        return Cell(figure.text, mark=page.mark(why) if isinstance(why, Absent) else "")

    paths = (f"throughput.{precision}", "memory.usable_bytes", "memory.bandwidth_read_bps")
    rows: list[Row] = []
    for position, card in enumerate(ranked.cards, 1):
        shown = [figure for figure in figures(card) if figure.path in paths]
        place = (str(position), card.hostname or "?", card.bus_address)
        rest = (f"{card.probed_at:%Y-%m-%d}", card.name or "")
        rows.append([*map(Cell, place), *map(cell, shown), *map(Cell, rest)])
        doubts = evidence.cautions(card)
        if shown[0].is_unsteady:
            doubts.append(f"the rate's spread was {units.percent(shown[0].spread or 0)}")
        rows += [Note(Cell(doubt, "yellow"), is_indented=True) for doubt in doubts]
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

"""Draws the list of all cards: one table, or short entries side by side if that is too tall."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.tui.lines import ClickTarget, Line, Painter, fit_spans
from accelscope.tui.state import ScreenCard, ScreenState
from accelscope.views.layout import Cell, Column, Grid, Span, text_cell
from accelscope.views.wording import claim_texts, percent_text, troubles

_MEDIUM_WIDTH, _LARGE_WIDTH = 116, 160
_SHORT_ENTRY = 39
_SHORT_COLUMNS = (
    Column("CARD", least=12),
    Column("", least=4, drop=4, bar=20),
    Column("BUSY", right=True, steady=4),
    Column("", least=4, drop=3, bar=12),
    Column("MEM", right=True),
    Column("TEMP", right=True, drop=1),
    Column("POWER", right=True, drop=2),
)


def card_list(show: Painter, state: ScreenState, height: int) -> list[Line]:
    """Draws the cards in at most `height` lines, followed by node and backend failures."""
    failures = [
        show.text_line(f"! {what} ({why.reason}): {why.detail}", "red")
        for what, why in state.failures()
    ]
    failures = failures[: max(height // 2, 1) if state.cards else height]
    rows = height - len(failures) - 1
    chosen = state.chosen
    if chosen is None or rows < 1:
        return failures
    across = min(-(-len(state.cards) // rows), max(show.width // _SHORT_ENTRY, 1))
    return _side_by_side(show, state.cards, chosen, rows, across) + failures


def clock(show: Painter, megahertz: float | Absent, top: float | Absent | None = None) -> Cell:
    return show.absent(megahertz) if type(megahertz) is Absent else _clock_cell(megahertz, top)


@lru_cache(maxsize=128)
def _clock_cell(megahertz: float, top: float | Absent | None) -> Cell:
    of_top = "" if top is None or isinstance(top, Absent) else f"/{top:.0f}"
    return Cell(f"{megahertz:.0f}{of_top} MHz")


def fan(show: Painter, card: Accelerator) -> Cell:
    if not isinstance(card.fan_percent, Absent):
        return Cell(percent_text(card.fan_percent))
    if isinstance(card.fan_rpm, Absent):
        return show.absent(card.fan_percent)
    return Cell(f"{card.fan_rpm} rpm")


def link(show: Painter, card: Accelerator) -> Cell:
    generation, lanes = card.pcie_generation, card.pcie_width_lanes
    for figure in (generation, lanes):
        if type(figure) is Absent:
            return show.absent(figure)
    return text_cell(f"gen{generation} x{lanes}")


def traffic(show: Painter, rate: int | Absent) -> Cell:
    cell = show.size(rate)
    return cell if cell.mark else text_cell(f"{cell.text}/s")


def condition(show: Painter, card: Accelerator) -> Cell:
    """Summarizes the card for the STATE column: its warnings, its claims or "not throttled"."""
    if found := troubles(card):
        return Cell("; ".join(trouble.brief for trouble in found), found[0].style)
    if card.claims and (claims := claim_texts(card)):
        return Cell("; ".join(claims), "dim")
    reasons = card.throttle_reasons
    return show.absent(reasons) if type(reasons) is Absent else text_cell("not throttled", "dim")


def _side_by_side(
    show: Painter, cards: Sequence[ScreenCard], chosen: ScreenCard, rows: int, across: int
) -> list[Line]:
    """Draws the page of cards that holds the selected card, in `across` tables."""
    rows = min(rows, -(-len(cards) // across))
    page = rows * across
    first = [card.key for card in cards].index(chosen.key) // page * page
    shown = cards[first : first + page]
    width = (show.width - across + 1) // across
    if across == 1:
        columns, cells = _columns(show.width), [_row(show, card) for card in shown]
    else:
        columns, cells = _SHORT_COLUMNS, [_short_row(show, card) for card in shown]
    if len(shown) < len(cards):
        title = f"{first + 1}-{first + len(shown)}/{len(cards)}"
        columns = (columns[0]._replace(title=title), *columns[1:])
    grid = Grid(columns, cells, show.terminal._replace(width=max(width - 1, 1)), "■·")
    divider: Span = (show.terminal.glyph("│", "|"), "dim")
    header = [*fit_spans([(" ", None), *grid.header("bold")], width), divider]
    lines = [Line((header * across)[:-1])]
    for row in range(min(rows, len(shown))):
        spans: list[Span] = []
        targets = []
        for column, position in enumerate(range(row, len(shown), rows)):
            card, start = shown[position], column * (width + 1)
            pointer = show.terminal.glyph("▶", ">") if card is chosen else " "
            entry = [(pointer, "cyan"), *grid.spans(cells[position])]
            spans += *(fit_spans(entry, width) if across > 1 else entry), divider
            targets.append(ClickTarget(start, start + width, "card", card))
        lines.append(Line(spans[:-1], targets))
    return lines


@lru_cache(maxsize=1)
def _columns(width: int) -> tuple[Column, ...]:
    """Returns the columns for this screen width, in the order of `_row`'s cells."""
    columns = (
        Column("CARD", least=20),
        Column("NAME", least=14, drop=3),
        Column("", least=6, drop=5, bar=max(width // 7, 10)),
        Column("BUSY", right=True, steady=4),
        Column("", least=5, drop=4, bar=max(width // 12, 8)),
        Column("MEMORY", right=True),
        Column("TEMP", right=True, drop=1),
        Column("POWER", right=True, drop=2),
        Column("CLOCK", right=True, drop=6, steady=8),
        Column("STATE", least=13, drop=7, steady=13),
        Column("MEM CLOCK", right=True, drop=9),
        Column("PCIE", right=True, drop=8),
        Column("RECEIVE", right=True, drop=10, steady=9),
        Column("TRANSMIT", right=True, drop=11, steady=9),
    )
    return columns[: 8 if width < _MEDIUM_WIDTH else 10 if width < _LARGE_WIDTH else None]


def _row(show: Painter, card: ScreenCard) -> list[Cell]:
    figures = card.figures
    row = [
        _label(card.title, figures),
        show.text(_name(figures, show.width)),
        _trend(card, show.width),
        show.percent(figures.cores_utilization_percent),
        *show.memory(figures),
        show.temperature(figures.temperature_celsius),
        show.power(figures),
    ]
    if show.width >= _MEDIUM_WIDTH:
        row += [clock(show, figures.cores_clock_megahertz), condition(show, figures)]
    if show.width >= _LARGE_WIDTH:
        row += [
            clock(show, figures.memory_clock_megahertz),
            link(show, figures),
            traffic(show, figures.pcie_receive_bytes_per_second),
            traffic(show, figures.pcie_transmit_bytes_per_second),
        ]
    return row


def _short_row(show: Painter, card: ScreenCard) -> list[Cell]:
    figures = card.figures
    bar, memory = show.memory(figures)
    if bar.fraction is not None:
        memory = Cell(percent_text(100 * bar.fraction), bar.style)
    return [
        _label(card.label if ":" in card.label else card.title, figures),
        _trend(card, show.width),
        show.percent(figures.cores_utilization_percent),
        bar,
        memory,
        show.temperature(figures.temperature_celsius),
        show.power(figures, with_limit=False),
    ]


def _name(card: Accelerator, width: int) -> str | Absent:
    """Returns the card's name, without the vendor's name on a narrow screen."""
    if isinstance(card.name, Absent) or width >= _MEDIUM_WIDTH:
        return card.name
    manufacturer, _, model = card.name.partition(" ")
    return model if model and manufacturer.lower() == card.manufacturer else card.name


def _label(text: str, card: Accelerator) -> Cell:
    found = troubles(card)
    return Cell(text, found[0].style, "!") if found else text_cell(text, "cyan")


def _trend(card: ScreenCard, width: int) -> Cell:
    loads = card.history.newest("cores_utilization_percent", max(width // 7, 20))
    return Cell(style="cyan", trend=loads)

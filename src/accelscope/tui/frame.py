"""Lays out the whole screen for any terminal size: title, cards, charts, processes and hints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from accelscope.model.snapshot import Snapshot
from accelscope.model.text import cells
from accelscope.tui import card_detail
from accelscope.tui.card_list import card_list
from accelscope.tui.host_line import host_line
from accelscope.tui.lines import ClickTarget, Line, Painter, fit_spans, width_of
from accelscope.tui.process_list import ProcessTableState
from accelscope.tui.process_table import process_table
from accelscope.tui.state import ScreenState
from accelscope.views.layout import Span
from accelscope.views.wording import device_word

_MIN_TABLE_ROWS = 6
_MIN_CHART_ROWS, _MAX_CHART_ROWS = 3, 13
_PANEL_ROWS = 8
_MIN_ROWS_FOR_HOST_LINE = 14


class Hint(NamedTuple):
    """A key shown on the bottom line, with the action that a click on it runs."""

    key: str
    meaning: str
    action: str


class Status(NamedTuple):
    """What the title and the two bottom lines show besides the snapshots."""

    mode: str  # Such as "LIVE 1s", "REPLAY reading 3" or "PAUSED".
    is_live: bool
    interval: float  # Seconds between two points of a chart.
    message: str
    hints: Sequence[Hint]


def frame(
    show: Painter, state: ScreenState, listing: ProcessTableState, status: Status, height: int
) -> list[Line]:
    """Returns every line of the screen, from top to bottom."""
    available = max(height - 3, 0) if height >= 8 else max(height - 1, 0)
    body = host_line(show, state) if height >= _MIN_ROWS_FOR_HOST_LINE else []
    body = (body + _body(show, state, listing, available - len(body), status.interval))[:available]
    lines = [_title(show, state, status), *body, *[Line()] * (available - len(body))]
    legend = "  ".join(show.legend(body))
    lines.append(
        show.text_line(f" {status.message}", "yellow")
        if status.message
        else show.text_line(f" {legend}", "dim")
    )
    return [*lines, _hints(show.width, tuple(status.hints))][:height]


def _body(
    show: Painter, state: ScreenState, listing: ProcessTableState, height: int, interval: float
) -> list[Line]:
    """Divides the height among the card list, the charts and the process table."""
    if state.chosen is None:
        return card_list(show, state, height) or [Line(), _no_card(show, state, listing)]
    lines = card_list(show, state, max(min(height * 11 // 20, height - _MIN_TABLE_ROWS), 2))
    # With many cards, the table gives up rows so that the charts keep their minimum height.
    table = min(len(listing.rows) + 3, height * 2 // 5, height - len(lines) - 2 - _MIN_CHART_ROWS)
    lines += _panels(show, state, height - len(lines) - max(table, _MIN_TABLE_ROWS), interval)
    rest = height - len(lines)
    return lines + (process_table(show, state, listing, rest) if rest > 0 else [])


def _panels(show: Painter, state: ScreenState, height: int, interval: float) -> list[Line]:
    """Draws the selected card's panel, and on a tall screen the charts of the next cards."""
    cards = state.from_the_chosen()[: max(height // _PANEL_ROWS, 1)]
    if height < 2:
        return []
    facts = card_detail.facts(show, cards[0].figures)
    if height < 2 + _MIN_CHART_ROWS:
        return [card_detail.heading(show, cards[0], None), *facts][:height]
    # Drop the last lines of metrics if the charts need the space.
    facts = facts[: height - len(cards) * (1 + _MIN_CHART_ROWS)]
    each = min((height - len(facts)) // len(cards) - 1, _MAX_CHART_ROWS)
    lines = []
    for card in cards:
        lines += [
            card_detail.heading(show, card, interval),
            *facts,
            *card_detail.charts(show, card, each),
        ]
        facts = []
    return lines


def _no_card(show: Painter, state: ScreenState, listing: ProcessTableState) -> Line:
    if any(content is None for content in state.nodes.values()):
        return show.text_line(" Waiting for the first reading.", "dim")
    if listing.flags:
        return show.text_line(f" No card matches {listing.flags}.")
    return show.text_line(" No card was found. Try `accelscope doctor`, or `top --demo`.")


def _title(show: Painter, state: ScreenState, status: Status) -> Line:
    snapshots = [content for content in state.nodes.values() if isinstance(content, Snapshot)]
    words = Counter(device_word(card.figures) for card in state.cards)
    parts = [snapshot.node for snapshot in snapshots]
    if len(state.nodes) > 1:
        parts = [f"{len(snapshots)} of {len(state.nodes)} nodes"]
    if words:
        parts.append(", ".join(f"{n} {word}{'s' if n > 1 else ''}" for word, n in words.items()))
    newest = max((snapshot.timestamp for snapshot in snapshots), default="")
    when = newest[11:19] if status.is_live or show.width < 100 else newest[:19].replace("T", " ")
    mode = show.terminal.cut(f" {status.mode} ", show.width)
    right: list[Span] = [(mode, "live" if status.is_live else "warning")]
    if newest and show.width - cells(mode) - len(when) >= 40:
        right.insert(0, (show.terminal.cut(f"{when} UTC ", 24), "dim"))
    available = show.width - width_of(right)
    if len(words) > 1 and cells(f" {show.dot.join(parts)}") > available - 13:
        parts[-1] = f"{len(state.cards)} cards"
    subject = show.terminal.cut(f" {show.dot.join(parts)}", available - 13)
    left = [(" accelscope ", "bold"), (subject, None)]
    return Line([*fit_spans(left, available), *right])


@lru_cache(maxsize=1)
def _hints(width: int, hints: tuple[Hint, ...]) -> Line:
    spans: list[Span] = []
    targets, start = [], 0
    for hint in hints:
        more = [(f" {hint.key}", "key"), (f" {hint.meaning} ", None)]
        if (end := start + width_of(more)) <= width:
            spans += more
            targets.append(ClickTarget(start, end, "action", hint.action))
            start = end
    return Line(spans, targets)

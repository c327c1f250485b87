"""The whole screen, at any size."""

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
from accelscope.tui.lines import Line, Painter, Target, exactly, width_of
from accelscope.tui.process_list import Listing
from accelscope.tui.process_table import process_table
from accelscope.tui.state import ScreenState
from accelscope.views.layout import Span
from accelscope.views.wording import device_word

_LEAST_TABLE = 6
_LEAST_CHARTS, _TALLEST_CHARTS = 3, 13
_PANEL = 8
_LEAST_FOR_THE_HOST = 14


class Hint(NamedTuple):
    key: str
    meaning: str
    action: str


class Status(NamedTuple):
    mode: str  # Where the figures come from, and whether they move.
    is_live: bool
    interval: float  # Between two readings of a chart.
    message: str
    hints: Sequence[Hint]


def frame(
    show: Painter, board: ScreenState, listing: Listing, status: Status, height: int
) -> list[Line]:
    room = max(height - 3, 0) if height >= 8 else max(height - 1, 0)
    body = host_line(show, board) if height >= _LEAST_FOR_THE_HOST else []
    body = (body + _body(show, board, listing, room - len(body), status.interval))[:room]
    lines = [_title(show, board, status), *body, *[Line()] * (room - len(body))]
    legend = "  ".join(show.legend(body))
    lines.append(
        show.say(f" {status.message}", "yellow")
        if status.message
        else show.say(f" {legend}", "dim")
    )
    return [*lines, _hints(show.width, tuple(status.hints))][:height]


def _body(
    show: Painter, board: ScreenState, listing: Listing, height: int, interval: float
) -> list[Line]:
    if board.chosen is None:
        return card_list(show, board, height) or [Line(), _no_card(show, board, listing)]
    lines = card_list(show, board, max(min(height * 11 // 20, height - _LEAST_TABLE), 2))
    # With many cards, the table gives up rows so that the charts have their least.
    table = min(len(listing.rows) + 3, height * 2 // 5, height - len(lines) - 2 - _LEAST_CHARTS)
    lines += _panels(show, board, height - len(lines) - max(table, _LEAST_TABLE), interval)
    rest = height - len(lines)
    return lines + (process_table(show, board, listing, rest) if rest > 0 else [])


def _panels(show: Painter, board: ScreenState, height: int, interval: float) -> list[Line]:
    """The chosen card, and on a tall screen the charts of those after it."""
    cards = board.from_the_chosen()[: max(height // _PANEL, 1)]
    if height < 2:
        return []
    facts = card_detail.facts(show, cards[0].figures)
    if height < 2 + _LEAST_CHARTS:
        return [card_detail.heading(show, cards[0], None), *facts][:height]
    # The charts are worth more than the last of the facts.
    facts = facts[: height - len(cards) * (1 + _LEAST_CHARTS)]
    each = min((height - len(facts)) // len(cards) - 1, _TALLEST_CHARTS)
    lines = []
    for card in cards:
        lines += [
            card_detail.heading(show, card, interval),
            *facts,
            *card_detail.charts(show, card, each),
        ]
        facts = []
    return lines


def _no_card(show: Painter, board: ScreenState, listing: Listing) -> Line:
    if any(news is None for news in board.nodes.values()):
        return show.say(" Waiting for the first reading.", "dim")
    if listing.flags:
        return show.say(f" No accelerator matches {listing.flags}.")
    return show.say(" No accelerator was found. Try `accelscope doctor`, or `top --demo`.")


def _title(show: Painter, board: ScreenState, status: Status) -> Line:
    snapshots = [news for news in board.nodes.values() if isinstance(news, Snapshot)]
    words = Counter(device_word(card.figures) for card in board.cards)
    parts = [snapshot.node for snapshot in snapshots]
    if len(board.nodes) > 1:
        parts = [f"{len(snapshots)} of {len(board.nodes)} nodes"]
    if words:
        parts.append(", ".join(f"{n} {word}{'s' if n > 1 else ''}" for word, n in words.items()))
    newest = max((snapshot.timestamp for snapshot in snapshots), default="")
    when = newest[11:19] if status.is_live or show.width < 100 else newest[:19].replace("T", " ")
    mode = show.terminal.cut(f" {status.mode} ", show.width)
    right: list[Span] = [(mode, "live" if status.is_live else "warning")]
    if newest and show.width - cells(mode) - len(when) >= 36:
        right.insert(0, (show.terminal.cut(f"{when} UTC ", 24), "dim"))
    room = show.width - width_of(right)
    left = [
        (" accelscope ", "bold"),
        (show.terminal.cut(f" {show.dot.join(parts)}", room - 13), None),
    ]
    return Line([*exactly(left, room), *right])


@lru_cache(maxsize=1)
def _hints(width: int, hints: tuple[Hint, ...]) -> Line:
    spans: list[Span] = []
    targets, start = [], 0
    for hint in hints:
        more = [(f" {hint.key}", "key"), (f" {hint.meaning} ", None)]
        if (end := start + width_of(more)) <= width:
            spans += more
            targets.append(Target(start, end, "action", hint.action))
            start = end
    return Line(spans, targets)

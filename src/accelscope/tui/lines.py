"""Defines a line of the screen, and the functions that measure, cut and wrap its spans."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.text import cells, head, inert
from accelscope.views.cells import Cells
from accelscope.views.layout import Cell, Span, Terminal

# ASCII, and the signs, lines, blocks and braille that the screen draws with. Each takes one cell.
_has_only_own_glyphs = re.compile("[ -~°·¹─│▁-█■▶▼⠀-⣿]*").fullmatch
_text_of = itemgetter(0)


class ClickTarget(NamedTuple):
    """A clickable range of a line's cells, with the action that a click runs."""

    start: int
    end: int
    action: str
    argument: Any = None


class Line(NamedTuple):
    """One row of the screen: styled spans of text, and its clickable ranges."""

    spans: Sequence[Span] = ()
    targets: Sequence[ClickTarget] = ()
    style: str | None = None  # Covers the whole line, and overrides its spans' colours.

    def styled(self) -> Sequence[Span]:
        return [(text, self.style) for text, _ in self.spans] if self.style else self.spans


class Painter(Cells):
    """Formats the cells and lines of one frame.

    A footnote mark stands for a kind of reason only, since the details dialog has the full text.
    """

    def __init__(self, terminal: Terminal, width: int, numbers: dict[Reason, int]) -> None:
        """Takes footnote `numbers` that outlive the frame, so that a mark keeps its meaning."""
        super().__init__(terminal._replace(width=width), self._mark)
        self.width = width
        self.dot = terminal.glyph(" · ", " | ")
        self._numbers = numbers

    def legend(self, lines: Sequence[Line]) -> list[str]:
        """Explains each footnote mark that appears in these lines."""
        shown = "".join(map(_text_of, chain.from_iterable([line.spans for line in lines])))
        marks = ((self.terminal.footnote_mark(n), reason) for reason, n in self._numbers.items())
        return [f"{mark}{reason}" for mark, reason in marks if mark in shown]

    def span(self, cell: Cell) -> Span:
        return inert(cell.text, self.terminal.ascii_only) + cell.mark, cell.style

    def text_line(self, text: str, style: str | None = None) -> Line:
        return Line([(self.terminal.cut(text, self.width), style)])

    def rule(self, title: str, aside: str = "") -> Line:
        """Draws a horizontal rule with a title, and `aside` at its right end if that fits."""
        dash = self.terminal.glyph("─", "-")
        title = self.terminal.cut(title, self.width - 4)
        aside = inert(f" {aside} {dash}", self.terminal.ascii_only) if aside else ""
        available = self.width - cells(title) - 3
        aside = aside if cells(aside) < available else ""
        rest = f" {dash * (available - cells(aside))}{aside}"
        return Line([(f"{dash} ", "dim"), (title, "bold"), (rest, "dim")])

    def _mark(self, why: Absent) -> str:
        return self.terminal.footnote_mark(
            self._numbers.setdefault(why.reason, len(self._numbers) + 1)
        )


def width_of(spans: Sequence[Span]) -> int:
    text = "".join(map(_text_of, spans))
    return len(text) if text.isascii() or _has_only_own_glyphs(text) else cells(text)


def fit_spans(spans: Sequence[Span], width: int) -> list[Span]:
    """Cuts or pads the spans to exactly `width` cells."""
    if (available := width - width_of(spans)) >= 0:
        return [*spans, (" " * available, None)]
    fitted = []
    for text, style in spans:
        part = head(text, width)
        fitted.append((part, style))
        width -= cells(part)
        if part != text:
            break
    return [*fitted, (" " * width, None)]


def skip_cells(spans: Sequence[Span], skipped: int) -> list[Span]:
    """Drops the first `skipped` cells. Half of a wide character becomes a blank."""
    rest = []
    for text, style in spans:
        part = head(text, skipped) if skipped else ""
        skipped -= cells(part)
        text = text[len(part) :]
        if text and skipped:
            text, skipped = " " + text[1:], 0
        rest.append((text, style))
    return rest


def wrap_phrases(phrases: Sequence[Sequence[Span]], width: int, separator: str) -> list[list[Span]]:
    """Puts as many whole phrases on each line as fit. A phrase wider than a line is dropped."""
    lines: list[list[Span]] = []
    used, gap = 0, cells(separator)
    for phrase in phrases:
        needed = width_of(phrase)
        if lines and used + gap + needed <= width:
            lines[-1] += [(separator, "dim"), *phrase]
            used += gap + needed
        elif needed <= width:
            lines.append(list(phrase))
            used = needed
    return lines

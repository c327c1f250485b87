"""A line of the screen: its spans, and what a click on each part of it does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.text import cells, head, inert
from accelscope.views.cells import Cells
from accelscope.views.layout import Cell, Span, Terminal


class Target(NamedTuple):
    start: int
    end: int
    action: str
    argument: Any = None


class Line(NamedTuple):
    spans: Sequence[Span] = ()
    targets: Sequence[Target] = ()
    style: str | None = None  # Covers the whole line, and overrides its spans' colours.

    def styled(self) -> Sequence[Span]:
        return [(text, self.style) for text, _ in self.spans] if self.style else self.spans


class Painter(Cells):
    """For one frame. A mark stands for a reason; the details are a key press away."""

    def __init__(self, terminal: Terminal, width: int, numbers: dict[Reason, int]) -> None:
        """`numbers` lasts from frame to frame, so that a mark keeps its meaning."""
        super().__init__(terminal._replace(width=width), self._mark)
        self.width = width
        self.dot = terminal.glyph(" · ", " | ")
        self._numbers = numbers

    def legend(self, lines: Sequence[Line]) -> list[str]:
        shown = "".join([text for line in lines for text, _ in line.spans])
        marks = ((self.terminal.footnote_mark(n), reason) for reason, n in self._numbers.items())
        return [f"{mark}{reason}" for mark, reason in marks if mark in shown]

    def span(self, cell: Cell) -> Span:
        return inert(cell.text, self.terminal.ascii_only) + cell.mark, cell.style

    def say(self, text: str, style: str | None = None) -> Line:
        return Line([(self.terminal.cut(text, self.width), style)])

    def rule(self, title: str, aside: str = "") -> Line:
        dash = self.terminal.glyph("─", "-")
        title = self.terminal.cut(title, self.width - 4)
        aside = inert(f" {aside} {dash}", self.terminal.ascii_only) if aside else ""
        room = self.width - cells(title) - 3
        aside = aside if cells(aside) < room else ""
        rest = f" {dash * (room - cells(aside))}{aside}"
        return Line([(f"{dash} ", "dim"), (title, "bold"), (rest, "dim")])

    def _mark(self, why: Absent) -> str:
        return self.terminal.footnote_mark(
            self._numbers.setdefault(why.reason, len(self._numbers) + 1)
        )


def width_of(spans: Sequence[Span]) -> int:
    return cells("".join([text for text, _ in spans]))


def exactly(spans: Sequence[Span], width: int) -> list[Span]:
    """Cut or padded to the width."""
    if (room := width - width_of(spans)) >= 0:
        return [*spans, (" " * room, None)]
    fitted = []
    for text, style in spans:
        part = head(text, width)
        fitted.append((part, style))
        width -= cells(part)
        if part != text:
            break
    return [*fitted, (" " * width, None)]


def after(spans: Sequence[Span], skipped: int) -> list[Span]:
    """What is left past so many cells. Half of a wide character becomes a blank."""
    rest = []
    for text, style in spans:
        part = head(text, skipped) if skipped else ""
        skipped -= cells(part)
        text = text[len(part) :]
        if text and skipped:
            text, skipped = " " + text[1:], 0
        rest.append((text, style))
    return rest


def flowed(phrases: Sequence[Sequence[Span]], width: int, separator: str) -> list[list[Span]]:
    """As many whole phrases to a line as fit."""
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

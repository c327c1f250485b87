"""Lays out tables and paragraphs, with footnotes, for a terminal or a pipe.

To fit a narrow terminal, text is shortened and columns are dropped. A number is never cut.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress

from accelscope.model.absent import Absent
from accelscope.model.text import cells, cut, inert, wrapped
from accelscope.model.tuples import NamedTuple
from accelscope.views.charts import sparkline

USUAL_WIDTH = 80
LEAST_WORDS = 4
# In a pipe, longer text overflows its column, so that the other rows are not padded to its length.
_WIDEST_IN_A_PIPE = 128
Span = tuple[str, str | None]  # Text, and the name of its style.
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


class Terminal(NamedTuple):
    """What the output can show: its width, colors, and non-ASCII characters."""

    width: int | None  # None for a pipe or a file, where nothing is cut.
    colour: bool
    ascii_only: bool

    def glyph(self, unicode: str, plain: str) -> str:
        return plain if self.ascii_only else unicode

    def footnote_mark(self, number: int) -> str:
        return self.glyph(str(number).translate(_SUPERSCRIPTS), f"[{number}]")

    def cut(self, text: str, width: int) -> str:
        """Escapes control characters, and shortens the text to `width` with an ellipsis."""
        return cut(inert(text, self.ascii_only), max(width, 0), self.glyph("…", "~"))


class Cell(NamedTuple):
    """One table cell: text, a bar or a sparkline."""

    text: str = ""
    style: str | None = None
    mark: str = ""  # Refers to a footnote, and is kept when the text is cut.
    fraction: float | None = None  # Drawn as a bar.
    trend: tuple[float | None, ...] | None = None  # Percentages over time, drawn as a small chart.


# Makes a `Cell` more quickly if its text comes again and again.
text_cell = lru_cache(maxsize=512)(Cell)


class Column(NamedTuple):
    """A table column, and how it gives way when the terminal is narrow."""

    title: str
    right: bool = False
    least: int | None = None  # The column may shrink to this width before any is dropped.
    drop: int = 0  # Higher numbers are dropped first, and 0 only as a last resort.
    bar: int = 0  # The width of the column's bars, or 0 for a column of text.
    steady: int = 0  # A minimum width, so that a live table does not jitter.

    @property
    def gap(self) -> int:
        return 1 if self.bar else 2


class Grid:
    """Fits columns to the given rows and terminal, and formats rows at those widths."""

    def __init__(
        self,
        columns: Sequence[Column],
        rows: Sequence[Sequence[Cell]],
        terminal: Terminal,
        bars: str = "█░",
    ) -> None:
        self.columns = columns
        by_column = zip(*rows, strict=True) if rows else [()] * len(columns)
        natural = [
            column.bar or _natural_width(column, own, terminal.ascii_only)
            for column, own in zip(columns, by_column, strict=True)
        ]
        bars = terminal.glyph(bars, "#.")
        widest = _WIDEST_IN_A_PIPE if terminal.width is None else terminal.width + 1
        wanted = tuple([min(width, widest) for width in natural])
        self.widths: Mapping[int, int] = _fitted(tuple(columns), wanted, terminal.width)
        self._is_kept = [position in self.widths for position in range(len(columns))]
        gaps = [*(columns[position].gap for position in self.widths)][:-1]
        self._places = [
            (width, columns[position].right, gap, terminal, bars)
            for (position, width), gap in zip(self.widths.items(), [*gaps, 0], strict=True)
        ]

    def header(self, style: str | None) -> list[Span]:
        return self.spans([text_cell(column.title, style) for column in self.columns])

    def spans(self, row: Sequence[Cell]) -> list[Span]:
        return list(chain.from_iterable(map(_padded, compress(row, self._is_kept), self._places)))


@lru_cache(maxsize=1024)  # Most cells repeat, in a column and from one frame to the next.
def _padded(cell: Cell, place: tuple[int, bool, int, Terminal, str]) -> tuple[Span, ...]:
    """Formats a cell at its column's width, followed by the gap before the next column."""
    text, style, mark, fraction, trend = cell
    width, is_right, gap, terminal, bars = place
    if trend is not None:
        text, padding = sparkline(trend, width, terminal.ascii_only), 0
    elif fraction is not None:
        return *bar(fraction, width, bars, style), (" " * gap, None)
    else:
        padding = width - len(text)
        if mark or padding < 0 or not (text.isascii() and text.isprintable()):
            text, padding = _fit(terminal, text, mark, width)
    before, after = (" " * padding, " " * gap) if is_right else ("", " " * (padding + gap))
    if not style:
        return ((before + text + after, None),)
    spans = (text, style), (after, None)
    return ((before, None), *spans) if before else spans


def _fit(terminal: Terminal, text: str, mark: str, width: int) -> tuple[str, int]:
    """Returns the text as it is shown in a column of this width, and the padding that it needs."""
    if terminal.width is None:
        text = inert(text, terminal.ascii_only) + mark
    else:
        text = terminal.cut(text, width - cells(mark)) + mark
    return text, max(width - cells(text), 0)


def bar(fraction: float, width: int, glyphs: str, style: str | None) -> list[Span]:
    """Draws a bar with a full and an empty glyph. Anything above 0 fills at least one cell."""
    full = min(max(round(fraction * width), fraction > 0), width)
    return [(glyphs[0] * full, style), (glyphs[1] * (width - full), "dim")]


@lru_cache(maxsize=32)  # Many of the live screen's columns stay as they are.
def _natural_width(column: Column, own: tuple[Cell, ...], ascii_only: bool) -> int:
    """Returns the width that the column's title and its widest text need."""
    texts = {cell.text + cell.mark for cell in own}
    if not ((joined := "".join(texts)).isascii() and joined.isprintable()):
        widths = [cells(inert(text, ascii_only)) for text in texts]
    else:
        widths = list(map(len, texts))
    return max(column.steady, cells(column.title), *widths)


@lru_cache(maxsize=16)  # The live screen passes the same arguments for most frames.
def _fitted(
    columns: tuple[Column, ...], natural: tuple[int, ...], limit: int | None
) -> dict[int, int]:
    """Returns the width of each column that is kept. With no `limit`, only bars shrink."""
    kept = list(range(len(columns)))
    while True:
        widths = {position: natural[position] for position in kept}
        excess = sum(widths[p] + columns[p].gap for p in kept) - 2 - (limit or USUAL_WIDTH)
        least = {
            position: floor
            for position in kept
            if (floor := columns[position].least) and (limit or columns[position].bar)
        }
        excess = _shrink(widths, {p: floor for p, floor in least.items() if columns[p].bar}, excess)
        excess = _shrink(widths, least, excess)
        if excess <= 0 or limit is None:
            return widths
        spare = max(kept, key=lambda position: columns[position].drop)
        if not columns[spare].drop:
            if _shrink(widths, dict.fromkeys(least, LEAST_WORDS), excess) <= 0 or len(kept) == 1:
                return widths
            spare = next((p for p in reversed(kept[1:]) if columns[p].least), kept[-1])
        kept.remove(spare)


def _shrink(widths: dict[int, int], least: dict[int, int], excess: int) -> int:
    """Narrows the columns furthest above their minimum, and returns the remaining excess."""
    while excess > 0 and least:
        widest = max(least, key=lambda position: widths[position] / least[position])
        if widths[widest] <= least[widest]:
            break
        widths[widest] -= 1
        excess -= 1
    return excess


class Note(NamedTuple):
    """A row of text that spans the columns."""

    cell: Cell
    is_indented: bool = False  # If true, the text starts under the second column.


Row = Sequence[Cell] | Note


class Page:
    """Collects paragraphs and tables, and appends a footnote for each absent value's reason."""

    def __init__(self, terminal: Terminal) -> None:
        self.terminal = terminal
        self._lines: list[str] = []
        self._footnotes: dict[Absent, str] = {}

    def mark(self, why: Absent) -> str:
        """Returns the reason's footnote mark. Reasons that differ only in a pid share a mark."""
        why = Absent(why.reason, re.sub("/proc/[0-9]+", "/proc/PID", why.detail))
        if why not in self._footnotes:
            self._footnotes[why] = self.terminal.footnote_mark(len(self._footnotes) + 1)
        return self._footnotes[why]

    def gap(self) -> None:
        """Adds a blank line."""
        self._lines.append("")

    def say(self, text: str, style: str | None = None, lead: str = "", mark: str = "") -> None:
        """Adds a wrapped paragraph, whose later lines are indented by the width of `lead`."""
        available = max((self.terminal.width or USUAL_WIDTH) - cells(lead), LEAST_WORDS)
        shown = inert(text, self.terminal.ascii_only) + mark
        for line in wrapped(shown, available, break_words=self.terminal.width is not None):
            self._add([(lead + line, style)])
            lead = " " * cells(lead)

    def table(self, columns: Sequence[Column], rows: Sequence[Row]) -> None:
        cell_rows = [row for row in rows if not isinstance(row, Note)]
        grid = Grid(columns, cell_rows, self.terminal)
        if cell_rows:
            self._add(grid.header("bold"))
        for row in rows:
            if isinstance(row, Note):
                lead = " " * (grid.widths[0] + 2) if row.is_indented else ""
                self.say(row.cell.text, row.cell.style, lead, row.cell.mark)
            else:
                self._add(grid.spans(row))

    def text(self) -> str:
        """Returns the finished page, with the footnotes whose marks appear in it."""
        shown = "\n".join(self._lines)
        notes = {why: mark for why, mark in self._footnotes.items() if mark in shown}
        if notes:
            self.gap()
        for why, mark in notes.items():
            self.say(f"{why.reason}: {why.detail}", "dim", f"{mark} ")
        return "\n".join(self._lines) + "\n"

    def _add(self, spans: list[Span]) -> None:
        if self.terminal.colour:
            texts = [
                f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and text else text
                for text, style in spans
            ]
        else:
            texts = [text for text, _ in spans]
        self._lines.append("".join(texts).rstrip(" "))

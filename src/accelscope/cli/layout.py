"""Rows and columns that fit a terminal. Words are shortened and columns dropped; digits never."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.cli.terminal import USUAL_WIDTH, Terminal
from accelscope.model.absent import Absent
from accelscope.model.text import cells, cut, inert, wrapped

_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_LEAST_WORDS = 4


class Cell(NamedTuple):
    text: str = ""
    style: str | None = None
    mark: str = ""  # Refers to a footnote, and is kept when the text is cut.
    fraction: float | None = None  # Drawn as a bar.


class Column(NamedTuple):
    title: str
    right: bool = False
    least: int | None = None  # It may shrink to this before any column is dropped.
    drop: int = 0  # The highest goes first, and 0 never.
    bar: int = 0  # The width of its bars.


class Note(NamedTuple):
    """A row that runs across the columns."""

    cell: Cell
    is_indented: bool = False  # To the second column.


Row = Sequence[Cell] | Note


class Page:
    """Collects lines, and the footnotes that they refer to."""

    def __init__(self, terminal: Terminal) -> None:
        self.terminal = terminal
        self._lines: list[str] = []
        self._footnotes: dict[Absent, str] = {}

    def mark(self, why: Absent) -> str:
        why = Absent(why.reason, re.sub("/proc/[0-9]+", "/proc/PID", why.detail))
        if why not in self._footnotes:
            number = str(len(self._footnotes) + 1)
            self._footnotes[why] = self.terminal.glyph(number.translate(_RAISED), f"[{number}]")
        return self._footnotes[why]

    def absent(self, why: Absent) -> Cell:
        return Cell("n/a", "dim", self.mark(why))

    def gap(self) -> None:
        self._lines.append("")

    def say(self, text: str, style: str | None = None, lead: str = "", mark: str = "") -> None:
        """A paragraph, with its later lines indented as far as `lead` reaches."""
        room = max((self.terminal.width or USUAL_WIDTH) - cells(lead), _LEAST_WORDS)
        shown = inert(text, self.terminal.ascii_only) + mark
        for line in wrapped(shown, room, break_words=self.terminal.width is not None):
            self._lines.append(self.terminal.paint(lead + line, style))
            lead = " " * cells(lead)

    def table(self, columns: Sequence[Column], rows: Sequence[Row]) -> None:
        rows = [row if isinstance(row, Note) else [*map(self._made_inert, row)] for row in rows]
        header = [Cell(column.title, "bold") for column in columns]
        grid = [header, *(row for row in rows if not isinstance(row, Note))]
        natural = [
            column.bar or max(cells(row[position].text + row[position].mark) for row in grid)
            for position, column in enumerate(columns)
        ]
        widths = _fitted(columns, natural, self.terminal.width)
        for row in (header, *rows) if len(grid) > 1 else rows:
            if isinstance(row, Note):
                lead = " " * (widths[0] + 2) if row.is_indented else ""
                self.say(row.cell.text, row.cell.style, lead, row.cell.mark)
                continue
            line = ""
            for position, width in widths.items():
                column = columns[position]
                line += self._drawn(row[position], column, width) + " " * _gap_after(column)
            self._lines.append(line.rstrip(" "))

    def text(self) -> str:
        shown = "\n".join(self._lines)
        notes = {why: mark for why, mark in self._footnotes.items() if mark in shown}
        if notes:
            self.gap()
        for why, mark in notes.items():
            self.say(f"{why.reason}: {why.detail}", "dim", f"{mark} ")
        return "\n".join(self._lines) + "\n"

    def _made_inert(self, cell: Cell) -> Cell:
        text = inert(cell.text, self.terminal.ascii_only)
        return cell if text is cell.text else cell._replace(text=text)

    def _drawn(self, cell: Cell, column: Column, width: int) -> str:
        terminal = self.terminal
        if cell.fraction is not None:
            full = min(max(round(cell.fraction * width), cell.fraction > 0), width)
            rest = terminal.paint(terminal.glyph("░", ".") * (width - full), "dim")
            return terminal.paint(terminal.glyph("█", "#") * full, cell.style) + rest
        room = max(width - cells(cell.mark), 0)
        text = cut(cell.text, room, terminal.glyph("…", "~")) + cell.mark
        padding, painted = " " * (width - cells(text)), terminal.paint(text, cell.style)
        return padding + painted if column.right else painted + padding


def _gap_after(column: Column) -> int:
    return 1 if column.bar else 2


def _fitted(columns: Sequence[Column], natural: list[int], limit: int | None) -> dict[int, int]:
    """The width of each column that stays. With no limit, only bars give way."""
    kept = list(range(len(columns)))
    while True:
        widths = {position: natural[position] for position in kept}
        excess = sum(widths[p] + _gap_after(columns[p]) for p in kept) - 2 - (limit or USUAL_WIDTH)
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
            _shrink(widths, dict.fromkeys(least, _LEAST_WORDS), excess)
            return widths
        kept.remove(spare)


def _shrink(widths: dict[int, int], least: dict[int, int], excess: int) -> int:
    """Takes from whichever column is furthest above its least, and returns what is still over."""
    while excess > 0 and least:
        widest = max(least, key=lambda position: widths[position] / least[position])
        if widths[widest] <= least[widest]:
            break
        widths[widest] -= 1
        excess -= 1
    return excess

"""Paragraphs and tables, with their footnotes, as text for a terminal or a pipe."""

from __future__ import annotations

import re
from collections.abc import Sequence

from accelscope.model.absent import Absent
from accelscope.model.text import cells, inert, wrapped
from accelscope.model.tuples import NamedTuple
from accelscope.views.layout import LEAST_WORDS, USUAL_WIDTH, Cell, Column, Grid, Span, Terminal

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


class Note(NamedTuple):
    """A row that runs across the columns."""

    cell: Cell
    is_indented: bool = False  # To the second column.


Row = Sequence[Cell] | Note


class Page:
    def __init__(self, terminal: Terminal) -> None:
        self.terminal = terminal
        self._lines: list[str] = []
        self._footnotes: dict[Absent, str] = {}

    def mark(self, why: Absent) -> str:
        why = Absent(why.reason, re.sub("/proc/[0-9]+", "/proc/PID", why.detail))
        if why not in self._footnotes:
            self._footnotes[why] = self.terminal.footnote_mark(len(self._footnotes) + 1)
        return self._footnotes[why]

    def gap(self) -> None:
        self._lines.append("")

    def say(self, text: str, style: str | None = None, lead: str = "", mark: str = "") -> None:
        """A paragraph, with its later lines indented as far as `lead` reaches."""
        room = max((self.terminal.width or USUAL_WIDTH) - cells(lead), LEAST_WORDS)
        shown = inert(text, self.terminal.ascii_only) + mark
        for line in wrapped(shown, room, break_words=self.terminal.width is not None):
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
        shown = "\n".join(self._lines)
        notes = {why: mark for why, mark in self._footnotes.items() if mark in shown}
        if notes:
            self.gap()
        for why, mark in notes.items():
            self.say(f"{why.reason}: {why.detail}", "dim", f"{mark} ")
        return "\n".join(self._lines) + "\n"

    def _add(self, spans: list[Span]) -> None:
        painted = (
            f"\x1b[{_CODES[style]}m{text}\x1b[0m"
            if self.terminal.colour and style and text
            else text
            for text, style in spans
        )
        self._lines.append("".join(painted).rstrip(" "))

"""One widget draws the whole frame, and repaints only the lines that changed."""

from __future__ import annotations

from collections.abc import Callable
from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from accelscope.tui.lines import Line, Target, exactly

# The terminal's own palette, so that the screen suits a light theme as well as a dark one.
_COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan")
_PLAIN = {"bold": "bold", "dim": "dim", "cursor": "reverse", "key": "bold", "warning": "reverse"}
_COLOURED = {
    **{name: name for name in _COLOURS},
    "cursor": "black on cyan",
    "key": "bold cyan",
    "live": "black on green",
    "warning": "black on yellow",
}


class Canvas(Widget):
    ALLOW_SELECT = False

    def __init__(self, colour: bool, clicked: Callable[[Target | None, bool], None]) -> None:
        super().__init__()
        named = _PLAIN | _COLOURED if colour else _PLAIN
        self._palette: dict[str | None, Style] = {n: Style.parse(s) for n, s in named.items()}
        self._clicked = clicked
        self.lines: list[Line] = []

    def show(self, lines: list[Line]) -> None:
        before, self.lines = self.lines, lines
        changed = [
            Region(0, y, self.size.width, 1)
            for y, (old, new) in enumerate(zip_longest(before, lines, fillvalue=Line()))
            if old.spans != new.spans or old.style != new.style
        ]
        if changed:
            self.refresh(*changed)

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else Line()
        plain = Style.null()
        segments = [
            Segment(text, self._palette.get(line.style or style, plain))
            for text, style in exactly(line.spans, self.size.width)
            if text
        ]
        return Strip(Segment.simplify(segments)).adjust_cell_length(self.size.width, plain)

    def on_click(self, event: events.Click) -> None:
        targets = self.lines[event.y].targets if event.y < len(self.lines) else ()
        hit = next((target for target in targets if target.start <= event.x < target.end), None)
        self._clicked(hit, event.chain > 1)

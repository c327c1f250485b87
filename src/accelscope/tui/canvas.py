"""Writes frames to the terminal through a single widget, sending only the lines that changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual._compositor import CompositorUpdate
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from accelscope.tui.lines import ClickTarget, Line, fit_spans
from accelscope.views.layout import Span

# These come from the terminal's palette, so that the screen suits light and dark themes.
_COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan")
_PLAIN = {"bold": "bold", "dim": "dim", "cursor": "reverse", "key": "bold", "warning": "reverse"}
_COLOURED = {
    **{name: name for name in _COLOURS},
    "cursor": "black on cyan",
    "key": "bold cyan",
    "live": "black on green",
    "warning": "black on yellow",
}


class _RawUpdate(CompositorUpdate):
    """Escape sequences that Textual writes to the terminal as they are."""

    def __init__(self, text: str) -> None:
        self._text = text

    def render_segments(self, console: Console) -> str:
        return self._text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Segment(self._text)


class Canvas(Widget):
    """The widget that covers the whole screen.

    Textual paints the whole widget at the start, and after a resize or a suspend. Every other frame
    is written directly, since passing the lines through Textual's compositor costs more CPU than
    making them does.
    """

    ALLOW_SELECT = False

    def __init__(self, colour: bool, clicked: Callable[[ClickTarget | None, bool], None]) -> None:
        super().__init__()
        named = _PLAIN | _COLOURED if colour else _PLAIN
        self._palette: dict[str | None, Style] = {n: Style.parse(s) for n, s in named.items()}
        self._escapes = {
            name: style.render("|", color_system=ColorSystem.STANDARD).partition("|")[0]
            for name, style in self._palette.items()
        }
        self._clicked = clicked
        self._width = 0
        self.lines: list[Line] = []

    def show(self, lines: list[Line], width: int) -> None:
        """Shows a new frame, writing only the lines that differ from the last frame."""
        before, self.lines = self.lines, lines
        if (width, len(lines)) != (self._width, len(before)):
            self._width = width
            self.refresh()
        elif changed := [
            f"\x1b[{row}H{self._escaped(new)}"
            for row, (old, new) in enumerate(zip(before, lines, strict=True), 1)
            if old.spans != new.spans or old.style != new.style
        ]:
            self.app._display(self.screen, _RawUpdate("".join(changed)))

    def render_lines(self, crop: Region) -> list[Strip]:
        """Bypasses Textual's line cache, which does not see the direct writes."""
        return [self.render_line(y).crop(crop.x, crop.right) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else Line()
        plain, width = Style.null(), self.size.width
        segments = [
            Segment(text, self._palette.get(style, plain))
            for text, style in _filled(line, width)
            if text
        ]
        return Strip(Segment.simplify(segments)).adjust_cell_length(width, plain)

    def on_click(self, event: events.Click) -> None:
        targets = self.lines[event.y].targets if event.y < len(self.lines) else ()
        hit = next((target for target in targets if target.start <= event.x < target.end), None)
        self._clicked(hit, event.chain > 1)

    def _escaped(self, line: Line) -> str:
        escapes = self._escapes
        return "".join(
            [
                f"{escapes[style]}{text}\x1b[0m" if style in escapes else text
                for text, style in _filled(line, self._width)
            ]
        )


def _filled(line: Line, width: int) -> Sequence[Span]:
    spans = fit_spans(line.spans, width)
    return [("".join([text for text, _ in spans]), line.style)] if line.style else spans

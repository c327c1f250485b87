"""Draws the dialogs that open over the screen: details, menus, confirmations and prompts.

A dialog takes keys from the moment it is created, so nothing that is typed ahead is lost.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest

from accelscope.model.text import cells, inert, wrapped
from accelscope.tui.details import Entry
from accelscope.tui.lines import ClickTarget, Line, Painter, fit_spans, skip_cells, width_of
from accelscope.views.layout import Span

MAX_TYPED = 200
_WIDEST = 104
_FRAME_ROWS = 2
_MOVES = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10, "home": -(10**6), "end": 10**6}


class Dialog:
    """A box in the middle of the screen. Subclasses supply its content."""

    keys = "Esc closes"

    def __init__(self, heading: str) -> None:
        self.heading = heading
        self.is_open = True

    def press(self, key: str, text: str) -> None:
        """Handles a key. `key` is Textual's name for the key, and `text` is what the key types."""
        self.is_open = key not in ("escape", "q")

    def click(self, target: ClickTarget | None) -> None:
        self.is_open = target is not None

    def content(self, show: Painter, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def over(self, show: Painter, screen: list[Line]) -> list[Line]:
        """Returns the screen's lines with the dialog drawn over them."""
        available = max(min(show.width, _WIDEST) - 4, 1)
        content = self.content(show, available, max(len(screen) - _FRAME_ROWS, 1))
        needed = (
            cells(self.heading) + 2,
            cells(self.keys) + 2,
            *(width_of(c.spans) for c in content),
        )
        width = min(max(needed), available)
        glyphs = show.terminal.glyph("╭╮╰╯─│", "++++-|")

        def edge(left: str, words: str, style: str, right: str) -> Line:
            words = show.terminal.cut(words, width - 2)
            rest = f" {glyphs[4] * (width - cells(words) - 1)}{right}"
            return Line([(f"{left}{glyphs[4]} ", None), (words, style), (rest, None)])

        box = [edge(glyphs[0], self.heading, "bold", glyphs[1])]
        for line in content:
            inside = fit_spans(line.styled(), width)
            box.append(
                Line([(f"{glyphs[5]} ", None), *inside, (f" {glyphs[5]}", None)], line.targets)
            )
        box.append(edge(glyphs[2], self.keys, "dim", glyphs[3]))
        left, top = max((show.width - width - 4) // 2, 0), max((len(screen) - len(box)) // 2, 0)
        covered = [Line(line.spans, (), line.style) for line in screen]
        for y, line in zip(range(top, len(screen)), box, strict=False):
            behind, right = (
                screen[y]._replace(spans=fit_spans(screen[y].spans, show.width)).styled(),
                left + width + 4,
            )
            target = line.targets[0] if line.targets else ClickTarget(0, 0, "nothing")
            spans = [*fit_spans(behind, left), *line.spans, *skip_cells(behind, right)]
            covered[y] = Line(spans, [target._replace(start=left, end=right)])
        return covered


class Sheet(Dialog):
    """A scrollable, read-only list of names and values."""

    def __init__(self, heading: str, entries: Sequence[Entry]) -> None:
        super().__init__(heading)
        self._entries = entries
        self._top = 0

    def press(self, key: str, text: str) -> None:
        if key in _MOVES:
            self._top += _MOVES[key]
        self.is_open = key not in ("escape", "q", "enter", "c", "h", "question_mark", "f1")

    def content(self, show: Painter, width: int, height: int) -> list[Line]:
        names = max(min(max(len(name) for name, _, _ in self._entries), width * 2 // 5), 1)
        lines, plain = [], show.terminal.ascii_only
        for name, value, style in self._entries:
            text = inert(value.replace("°C", show.terminal.glyph("°C", "C")), plain)
            parts = wrapped(text, max(width - names - 2, 1))
            for lead, part in zip_longest(wrapped(name, names), parts, fillvalue=""):
                lines.append(Line([(lead.ljust(names + 2), "cyan"), (part, style)]))
        self._top = max(min(self._top, len(lines) - height), 0)
        shown = lines[self._top : self._top + height]
        more = f"{self._top + 1}-{self._top + len(shown)} of {len(lines)}; arrows scroll, "
        self.keys = f"{more if len(shown) < len(lines) else ''}Esc closes"
        widest = max(width_of(line.spans) for line in lines)
        return [Line(fit_spans(line.spans, widest)) for line in shown]


class Menu(Dialog):
    """A list of choices. Calls `chosen` with the index of the user's choice."""

    keys = "Enter chooses, Esc cancels"

    def __init__(
        self, heading: str, choices: Sequence[str], chosen: Callable[[int], None], at: int = 0
    ) -> None:
        super().__init__(heading)
        self._choices = choices
        self._chosen = chosen
        self._at = at

    def press(self, key: str, text: str) -> None:
        if key in _MOVES:
            self._at = max(min(self._at + _MOVES[key], len(self._choices) - 1), 0)
        self.is_open = key not in ("escape", "q", "enter")
        if key == "enter":
            self._chosen(self._at)

    def click(self, target: ClickTarget | None) -> None:
        self.is_open = target is not None and target.action != "choice"
        if target is not None and target.action == "choice":
            self._chosen(target.argument)

    def content(self, show: Painter, width: int, height: int) -> list[Line]:
        first = max(self._at - height + 1, 0)
        texts = [show.terminal.cut(choice, width) for choice in self._choices]
        widest = max(len(self.keys) + 2, *map(cells, texts))
        return [
            Line(
                fit_spans([(text, None)], min(widest, width)),
                [ClickTarget(0, 0, "choice", position)],
                "cursor" if position == self._at else None,
            )
            for position, text in enumerate(texts[first : first + height], first)
        ]


class Confirmation(Dialog):
    """A yes-or-no question. Any key but y cancels, so a held-down Enter cannot confirm."""

    keys = "y sends it, any other key cancels"

    def __init__(
        self, heading: str, subjects: Sequence[str], confirmed: Callable[[], None]
    ) -> None:
        super().__init__(heading)
        self._subjects = subjects
        self._confirmed = confirmed

    def press(self, key: str, text: str) -> None:
        self.is_open = False
        if key in ("y", "Y"):
            self._confirmed()

    def content(self, show: Painter, width: int, height: int) -> list[Line]:
        if len(self._subjects) == 1:
            parts = wrapped(inert(self._subjects[0], show.terminal.ascii_only), width)
        else:
            parts = [show.terminal.cut(subject, width) for subject in self._subjects[:height]]
            if len(self._subjects) > height:
                parts[-1] = f"and {len(self._subjects) - height + 1} more"
        return [Line([(part, None)]) for part in parts[:height]]


class Prompt(Dialog):
    """A text input on the bottom line, which calls `changed` after every edit."""

    def __init__(self, heading: str, value: str, changed: Callable[[str], None]) -> None:
        super().__init__(heading)
        self._value = value
        self._changed = changed

    def press(self, key: str, text: str) -> None:
        self.is_open = key not in ("escape", "enter")
        edits = {"escape": "", "ctrl+u": "", "backspace": self._value[:-1]}
        value = edits.get(key, self._value + text if text.isprintable() else self._value)
        if value != self._value:
            self._value = value[:MAX_TYPED]
            self._changed(self._value.strip())

    def over(self, show: Painter, screen: list[Line]) -> list[Line]:
        value = inert(self._value, show.terminal.ascii_only)
        spans: list[Span] = [(f" {self.heading}: ", "bold"), (value, None), (" ", "cursor")]
        spans = skip_cells(spans, max(width_of(spans) - show.width, 0))
        return [*screen[:-1], Line([*spans, ("  Enter keeps it, Esc clears it", "dim")])][
            : len(screen)
        ]

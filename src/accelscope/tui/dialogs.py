"""What opens over the screen. Text goes in as text, never as markup."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Label, OptionList, Static

from accelscope.model.text import inert
from accelscope.tui.details import Entry
from accelscope.views.layout import Terminal

T = TypeVar("T")

CSS = """
Dialog { align: center middle; background: transparent; }
Dialog > Vertical {
    width: 56; max-width: 100%; height: auto; max-height: 100%;
    border: round ansi_default; padding: 0 1; background: ansi_default;
}
Sheet > Vertical { width: 100; }
Dialog VerticalScroll { height: auto; max-height: 75vh; scrollbar-size-vertical: 1; }
Dialog OptionList, Dialog OptionList:focus {
    border: none; padding: 0; height: auto; max-height: 70vh; scrollbar-size-vertical: 1;
    background: ansi_default; background-tint: transparent;
}
Dialog OptionList > .option-list--option-highlighted,
Dialog OptionList:focus > .option-list--option-highlighted {
    color: ansi_default; background: ansi_default; text-style: reverse;
}
Dialog Label { width: 100%; }
Prompt { align: left bottom; }
Prompt > Horizontal { height: 1; background: ansi_default; }
Prompt Label { width: auto; }
Prompt Input, Prompt Input:focus { border: none; height: 1; padding: 0; width: 1fr; }
.-plain Dialog > Vertical { border: ascii ansi_default; }
.-plain Dialog VerticalScroll, .-plain Dialog OptionList { scrollbar-size-vertical: 0; }
"""


class Dialog(ModalScreen[T | None]):
    BINDINGS = [Binding("escape,q", "dismiss(None)")]

    def __init__(self, terminal: Terminal, heading: str) -> None:
        super().__init__()
        self._terminal = terminal
        self._heading = heading

    def text(self, words: str, style: str | None = None) -> Text:
        return Text(inert(words, self._terminal.ascii_only), style or "", overflow="fold")

    def framed(self, body: Any, keys: str) -> ComposeResult:
        yield Vertical(Label(self.text(self._heading, "bold")), body, Label(self.text(keys, "dim")))

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.dismiss(None)


class Sheet(Dialog[None]):
    """Names and values, to read."""

    BINDINGS = [Binding("enter,c,h,question_mark,f1", "dismiss(None)")]

    def __init__(self, terminal: Terminal, heading: str, entries: Sequence[Entry]) -> None:
        super().__init__(terminal, heading)
        self._entries = entries

    def compose(self) -> ComposeResult:
        table = Table.grid(padding=(0, 2))
        table.add_column(overflow="fold")
        table.add_column(overflow="fold")
        colour = "cyan" if self._terminal.colour else None
        for name, value, style in self._entries:
            table.add_row(self.text(name, colour), self.text(value, style))
        yield from self.framed(VerticalScroll(Static(table)), "Arrows scroll, Esc closes")


class Menu(Dialog[int]):
    """Gives the position of the choice."""

    def __init__(
        self, terminal: Terminal, heading: str, choices: Sequence[str], at: int = 0
    ) -> None:
        super().__init__(terminal, heading)
        self._choices = choices
        self._at = at

    def compose(self) -> ComposeResult:
        options = OptionList(*map(self.text, self._choices))
        options.highlighted = self._at
        yield from self.framed(options, "Enter chooses, Esc cancels")

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)


class Confirmation(Dialog[bool]):
    """Enter is a no, so that a key which repeats cannot say yes."""

    BINDINGS = [Binding("y,Y", "dismiss(True)"), Binding("n,N,enter", "dismiss(None)")]

    def __init__(self, terminal: Terminal, heading: str, subject: str) -> None:
        super().__init__(terminal, heading)
        self._subject = subject

    def compose(self) -> ComposeResult:
        yield from self.framed(Label(self.text(self._subject)), "y sends it, n or Esc cancels")


class Prompt(Dialog[str]):
    """A line to type in, which takes effect as it is typed."""

    def __init__(
        self, terminal: Terminal, heading: str, value: str, changed: Callable[[str], None]
    ) -> None:
        super().__init__(terminal, heading)
        self._value = value
        self._changed = changed

    def compose(self) -> ComposeResult:
        field = Input(self._value, max_length=200, select_on_focus=False)
        field.cursor_blink = False
        yield Horizontal(Label(self.text(f" {self._heading}: ", "bold")), field)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._changed(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)

"""Defines the Textual app of `top`, and what each key and click does."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import signal
import time
from collections.abc import Callable
from functools import partial

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.screen import Screen

from accelscope.history.answers import HistoryError
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Process
from accelscope.sampling.recording import RecordingError
from accelscope.tui import dialogs, keys
from accelscope.tui.canvas import Canvas
from accelscope.tui.details import entries, process_entries
from accelscope.tui.frame import Status, frame
from accelscope.tui.lines import ClickTarget, Painter
from accelscope.tui.past import Past
from accelscope.tui.process_list import AncestorRow, GroupRow, ProcessRow, ProcessTableState
from accelscope.tui.signals import SIGNALS, send, try_to_send
from accelscope.tui.sources import Live, RecordingPlayer
from accelscope.tui.state import ScreenCard, ScreenState
from accelscope.views.layout import Terminal
from accelscope.views.wording import command_text, owner_text

_MESSAGE_SECONDS = 5.0
_SILENCE_SECONDS = 1.2  # Over the default interval, so that no timer fires between readings.
_WHEEL_ROWS = 3


class Top(App[Exception | None], inherit_bindings=False):
    """The Textual app. Its result is the error that ended the app, or None."""

    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process", priority=True),
    ]

    def __init__(
        self,
        source: Live | RecordingPlayer | Past,
        terminal: Terminal,
        why_no_signals: str | None,
        listing: ProcessTableState,
    ) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.main = MainScreen(source, terminal, why_no_signals, listing)

    def get_default_screen(self) -> Screen[None]:
        return self.main

    def _handle_exception(self, error: Exception) -> None:
        """Exits with the error, since Textual would print a traceback with every local's value."""
        self.exit(error)


class MainScreen(Screen[None]):
    """Applies new snapshots and the user's input to the state, and redraws after each.

    `keys.ACTIONS` maps each key to an `action_` method.
    """

    def __init__(
        self,
        source: Live | RecordingPlayer | Past,
        terminal: Terminal,
        why_no_signals: str | None,
        listing: ProcessTableState,
    ) -> None:
        super().__init__()
        self.state = ScreenState(source.names)
        self.listing = listing
        self._source = source
        self._terminal = terminal
        self._why_no_signals = why_no_signals
        is_demo = isinstance(source, RecordingPlayer) and source.is_simulated
        self._why_no_tags = None if is_demo else why_no_signals  # The demo is for trying keys.
        self._canvas = Canvas(terminal.colour, self._clicked)
        self._footnotes: dict[Reason, int] = {}
        self._is_paused, self._toggled_at = isinstance(source, Past), 0.0
        self._message, self._message_until = "", 0.0
        self._search_text = ""
        self._dialog: dialogs.Dialog | None = None

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        self.app.app_resume_signal.subscribe(self, lambda _: self.action_redraw())
        if isinstance(self._source, Live):
            self._follow(self._source)
        elif isinstance(self._source, Past):
            self._show_the_past(self._source, is_whole=True)
        elif self._source.is_simulated:  # Fill the demo's charts before the first frame.
            for update in self._source.all_updates():
                self.state.update(*update)
        if not isinstance(self._source, Live):
            self.set_interval(self._source.interval, self._tick)
        self._tick()

    def _follow(self, source: Live) -> None:
        """Ticks whenever the source has news, and also when it is silent, to detect stale data."""
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        if_silent: asyncio.TimerHandle

        def tick() -> None:
            nonlocal if_silent
            if_silent.cancel()
            if_silent = loop.call_later(_SILENCE_SECONDS, tick)
            self._tick()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The screen has closed.
                loop.call_soon_threadsafe(tick, context=context)

        if_silent = loop.call_later(_SILENCE_SECONDS, tick)
        source.wake = wake

    def on_resize(self) -> None:
        self._draw()

    async def on_key(self, event: events.Key) -> None:
        """Handles keys in the order typed. Textual's bindings could run a later key first."""
        event.stop()
        event.prevent_default()
        await self._press(event.key, event.character or "")

    async def on_paste(self, event: events.Paste) -> None:
        if isinstance(self._dialog, dialogs.Prompt) and self._dialog.is_open:
            await self._press("", event.text.strip())

    async def on_mouse_scroll_down(self, _: events.MouseScrollDown) -> None:
        for _row in range(_WHEEL_ROWS):
            await self._press("down", "")

    async def on_mouse_scroll_up(self, _: events.MouseScrollUp) -> None:
        for _row in range(_WHEEL_ROWS):
            await self._press("up", "")

    def action_quit(self) -> None:
        self.app.exit()

    def action_move(self, rows: int) -> None:
        self.listing.move_to(self.listing.cursor + rows)
        self._draw()

    def action_page(self, pages: int) -> None:
        rows = sum(target.action == "row" for line in self._canvas.lines for target in line.targets)
        self.action_move(pages * max(rows, 1))

    def action_jump(self, position: int) -> None:
        self.listing.move_to(position if position >= 0 else len(self.listing.rows))
        self._draw()

    def action_card(self, step: int) -> None:
        self.state.choose_next(step)
        self._follow_the_chosen_card()

    def action_only_card(self) -> None:
        self.listing.only_card = None if self.listing.only_card else self.state.chosen
        self._rebuild()

    def action_clear_filters(self) -> None:
        self.listing.clear_filters()
        self._rebuild()

    def action_group(self) -> None:
        self.listing.next_grouping()
        self._rebuild()

    def action_tree(self) -> None:
        self.listing.toggle_tree()
        self._rebuild()

    def action_tag(self) -> None:
        if self._why_no_tags:
            self._show_message(self._why_no_tags)
        elif row := self.listing.current:
            self.listing.tags.toggle([member.process for member in row.members])
            self.action_move(1)

    def action_tag_all(self) -> None:
        if not self._why_no_tags:
            self.listing.tags.add(
                member.process for row in self.listing.rows for member in row.members
            )
        self._show_message(self._why_no_tags or "")

    def action_untag_all(self) -> None:
        self.listing.tags.clear()
        self._draw()

    def action_sort(self, title: str) -> None:
        self.listing.sort(title)
        self._rebuild()

    def action_invert(self) -> None:
        self.listing.invert()
        self._rebuild()

    def action_sort_menu(self) -> None:
        titles = list(self.listing.orders)
        at = titles.index(self.listing.sort_by)
        self._open(
            dialogs.Menu("Sort by", titles, lambda choice: self.action_sort(titles[choice]), at)
        )

    def action_user(self) -> None:
        lists = (card.figures.processes for card in self.state.cards)
        users = {p.user for rows in lists if not isinstance(rows, Absent) for p in rows}
        names = sorted(user for user in users if isinstance(user, str))

        def chosen(choice: int) -> None:
            name = names[choice - 1] if choice else None
            self.listing.only_owner = None if name is None else ("user", name, name)
            self._rebuild()

        self._open(dialogs.Menu("Show the processes of", ["All users", *names], chosen))

    def action_filter(self) -> None:
        def typed(words: str) -> None:
            self.listing.words = words
            self._rebuild()

        self._open(dialogs.Prompt("Filter", self.listing.words, typed))

    def action_search(self) -> None:
        def typed(words: str) -> None:
            self._search_text = words
            self.action_find_next(skip=0)

        self._open(dialogs.Prompt("Search", "", typed))

    def action_find_next(self, skip: int = 1) -> None:
        is_found = not self._search_text or self.listing.find(self._search_text, skip)
        self._show_message("" if is_found else f'Nothing matches "{self._search_text}".')

    def action_open(self) -> None:
        row, listing = self.listing.current, self.listing
        if isinstance(row, ProcessRow):
            heading = f"Process {row.process.pid} on {row.card.title}, {_as_of(row.card)}"
            found = process_entries(row.process, row.card.ancestors, row.age)
            self._open(dialogs.Sheet(heading, found))
        elif isinstance(row, AncestorRow):
            heading = f"Process {row.ancestor.pid}, {_as_of(row.members[0].card)}"
            self._open(dialogs.Sheet(heading, entries(row.ancestor)))
        elif isinstance(row, GroupRow) and listing.grouping:
            name = row.usage.name
            shown = name if isinstance(name, str) else "(none)" if name is None else "(unknown)"
            listing.only_owner = (listing.grouping, row.identity, shown)
            listing.group_by(None)
            self._rebuild()

    def action_card_details(self) -> None:
        if card := self.state.chosen:
            self._open(dialogs.Sheet(f"{card.title}, {_as_of(card)}", entries(card.figures)))

    def action_help(self) -> None:
        rows = [(row.shown, row.meaning, None) for row in keys.KEYS]
        self._open(dialogs.Sheet("Keys", rows))

    def action_signal(self) -> None:
        # Fix the targets now, because the table keeps changing behind the dialogs.
        row, processes, numbers = self.listing.current, self.listing.tags.processes, list(SIGNALS)
        if not processes and isinstance(row, ProcessRow):
            processes = [row.process]
        if self._why_no_signals or not processes:
            self._show_message(
                self._why_no_signals or "Choose a process that uses a card, or tag some with x."
            )
            return
        recipient, subjects = str(processes[0].pid), [_described(processes[0])]
        if len(processes) > 1:
            recipient = f"{len(processes)} tagged processes"
            subjects = [f"{process.pid} {_described(process)}" for process in processes]

        def chosen(choice: int) -> None:
            number = numbers[choice]
            question = f"Send {number.name} to {recipient}?"
            self._open(
                dialogs.Confirmation(question, subjects, lambda: self._send(processes, number))
            )

        choices = [f"{number.name:<8} {meaning}" for number, meaning in SIGNALS.items()]
        self._open(dialogs.Menu(f"Signal for {recipient}", choices, chosen))

    def action_pause(self) -> None:
        self._is_paused = not self._is_paused
        missed = (time.monotonic() - self._toggled_at) / self._source.interval
        self._toggled_at = time.monotonic()
        if isinstance(self._source, Live) and not self._is_paused:
            self.state.add_gap(int(missed))
            self._tick()
        self._draw()

    def action_step(self, step: int) -> None:
        if isinstance(self._source, RecordingPlayer):
            self._is_paused = True
            self._replay(self._source, step)
        elif isinstance(past := self._source, Past):
            self._is_paused = True
            self._move_in_time(past, lambda: past.step(step), step)

    def action_travel(self, seconds: int) -> None:
        if isinstance(past := self._source, Past):
            self._move_in_time(past, lambda: past.jump(seconds), seconds)

    def action_redraw(self) -> None:
        self._canvas.refresh()
        self.refresh(layout=True)

    def _tick(self) -> None:
        """Takes the source's new snapshots, and clears the message once it has expired."""
        if not self._canvas.is_attached:  # A reading may arrive while the screen closes.
            return
        try:
            if self._is_paused:
                pass
            elif isinstance(self._source, RecordingPlayer):
                self._replay(self._source, 1)
            elif isinstance(self._source, Past):
                self._move_in_time(self._source, partial(self._source.step, 1), 1)
            elif arrived := self._source.take():
                for update in arrived:
                    self.state.update(*update)
                self._rebuild()
        except Exception as error:  # A filter that names no card, or a feed that has died.
            self.app.exit(error)
        if self._message and time.monotonic() > self._message_until:
            self._show_message("")

    def _send(self, processes: list[Process], number: signal.Signals) -> None:
        """Sends the signal. If there are several processes, lists those that did not get it."""
        self.listing.tags.clear()
        if len(processes) == 1:
            self._show_message(send(processes[0], number))
            return
        outcomes = [(process.pid, try_to_send(process, number)) for process in processes]
        if failures := [(str(pid), why, "yellow") for pid, why in outcomes if why]:
            sent = f"{len(processes) - len(failures)} of {len(processes)}"
            self._open(dialogs.Sheet(f"Sent {number.name} to {sent} processes", failures))
        else:
            self._show_message(f"Sent {number.name} to {len(processes)} processes.")

    def _replay(self, replay: RecordingPlayer, step: int) -> None:
        """Moves through the recording by `step` readings, and pauses at either end."""
        was_intact = not replay.is_damaged
        try:
            update = replay.step(step)
        except RecordingError as error:
            self._is_paused = True
            self._show_message(str(error))
            return
        if update is None:
            self._is_paused = True
            self._show_message(
                f"This is the recording's {'last' if step > 0 else 'first'} reading."
            )
            return
        if was_intact and replay.is_damaged:
            self.state.add_gap(1)
            self._show_message("A damaged part of the recording was left out.")
        self.state.update(*update)
        self._rebuild()

    def _move_in_time(self, past: Past, move: Callable[[], bool], distance: int) -> None:
        """Moves through the history, and pauses at either end or when it cannot be read."""
        try:
            if move():
                self._message = ""
                self._show_the_past(past, is_whole=distance != 1)
                return
            message = f"This is the history's {'last' if distance > 0 else 'first'} reading."
        except HistoryError as error:
            message = str(error)
        self._is_paused = True
        self._show_message(message)

    def _show_the_past(self, past: Past, is_whole: bool) -> None:
        if is_whole:
            self.state.clear_charts()
        for update in past.updates(is_whole):
            self.state.update(*update)
        self._rebuild()

    def _clicked(self, target: ClickTarget | None, is_double: bool) -> None:
        if self._dialog and self._dialog.is_open:
            self._dialog.click(target)
            self._draw()
            return
        if target is None:
            return
        if target.action == "card":
            self.state.choose(target.argument)
            self._follow_the_chosen_card()
        elif target.action == "row":
            self.action_jump(target.argument)
        elif target.action == "sort" and target.argument == self.listing.sort_by:
            self.action_invert()
        elif target.action == "sort":
            self.action_sort(target.argument)
        else:
            self.call_later(self.run_action, target.argument)
        if is_double and target.action in ("card", "row"):
            self.action_open() if target.action == "row" else self.action_card_details()

    def _follow_the_chosen_card(self) -> None:
        self.listing.only_card = self.listing.only_card and self.state.chosen
        self._rebuild()

    def _open(self, dialog: dialogs.Dialog) -> None:
        self._dialog = dialog
        self._draw()

    async def _press(self, key: str, text: str) -> None:
        if self._dialog and self._dialog.is_open:
            self._dialog.press(key, text)
            self._draw()
        elif key in keys.ACTIONS:
            await self.run_action(keys.ACTIONS[key])

    def _show_message(self, message: str) -> None:
        self._message, self._message_until = message, time.monotonic() + _MESSAGE_SECONDS
        self._draw()

    def _rebuild(self) -> None:
        self.listing.rebuild(self.state.cards)
        self._draw()

    def _draw(self) -> None:
        source, size = self._source, self.app.size
        if isinstance(source, RecordingPlayer):
            kind = "DEMO (simulated)" if source.is_simulated else "REPLAY"
            mode = f"{kind} reading {source.position + 1}{' PAUSED' if self._is_paused else ''}"
        elif isinstance(source, Past):
            kind = "DEMO HISTORY (simulated)" if source.is_simulated else "HISTORY"
            mode = f"{kind}{' PAUSED' if self._is_paused else ''}"
        else:
            kind = "REPLAY" if self.state.has_a_recording else "LIVE"
            mode = "PAUSED" if self._is_paused else f"{kind} {source.interval:g}s"
        is_replay = not isinstance(source, Live)
        hints = keys.hints(self._why_no_signals is None, is_replay, isinstance(source, Past))
        is_live = not (is_replay or self._is_paused or self.state.has_a_recording)
        status = Status(mode, is_live, source.recorded_interval, self._message, hints)
        painter = Painter(self._terminal, max(size.width, 1), self._footnotes)
        lines = frame(painter, self.state, self.listing, status, size.height)
        if self._dialog and self._dialog.is_open:
            lines = self._dialog.over(painter, lines)
        self._canvas.show(lines, painter.width)


def _as_of(card: ScreenCard) -> str:
    """Gives the reading's time for a dialog's heading, since an open dialog is not updated."""
    return f"as of {card.figures.timestamp[11:19]} UTC"


def _described(process: Process) -> str:
    owner = None if isinstance(process.owner, Absent) else owner_text(process.owner)
    parts = (command_text(process, brief=True), process.user, owner)
    return ", ".join(part[:120] for part in parts if isinstance(part, str))

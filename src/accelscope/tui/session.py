"""Runs the Textual app, and ends it on a signal or when the terminal closes."""

from __future__ import annotations

import asyncio
import codecs
import gc
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from textual._xterm_parser import XTermParser
from textual.drivers import linux_driver

from accelscope.tui.app import Top

_ESCAPE_POLL_SECONDS = 0.05
_TYPING_SECONDS = 5.0  # Far longer than Textual waits for the rest of an escape sequence.


class _Driver(linux_driver.LinuxDriver):
    """Textual's terminal driver, changed to write to stdout and to sleep between keys."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._file = sys.__stdout__  # Textual would use stderr, which the user may redirect.
        self._stop_reader, self._stop_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def run_input_thread(self) -> None:
        """Forwards keys and clicks until `disable_input` is called.

        Textual's own loop always wakes ten times a second, and ends at a byte that is not UTF-8,
        which a Latin-1 terminal sends.
        """
        parser = XTermParser()
        decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        typed_at = time.monotonic()
        while not self.exit_event.is_set():
            # Only a pause tells the Escape key from the start of an escape sequence.
            is_typing = time.monotonic() < typed_at + _TYPING_SECONDS
            timeout = _ESCAPE_POLL_SECONDS if is_typing else None
            ready = select.select([self.fileno, self._stop_reader], [], [], timeout)[0]
            if self._stop_reader in ready:
                return
            if ready and (text := decode(os.read(self.fileno, 4096))):
                typed_at = time.monotonic()
                for message in parser.feed(text):
                    self.process_message(message)
            for message in parser.tick():
                self.process_message(message)

    def disable_input(self) -> None:
        os.write(self._stop_writer, b".")
        super().disable_input()  # Waits for the input thread to end.
        os.read(self._stop_reader, 4096)


def run_screen(make_app: Callable[[], Top]) -> None:
    """Creates the app and runs it to its end. Raises the error that ended it, if any."""
    threading.Thread(target=_exit_on_hangup, daemon=True).start()
    for name in ("COLUMNS", "LINES"):  # Textual would prefer these to the terminal's real size.
        os.environ.pop(name, None)
    app = make_app()  # The app reads those variables when it is created.
    app.driver_class = _Driver
    gc.freeze()  # Textual's many objects are never freed, so the collector can skip them.

    async def run() -> Exception | None:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            asyncio.get_running_loop().add_signal_handler(number, app.exit)
        return await app.run_async()

    if error := asyncio.run(run()):
        raise error


def _exit_on_hangup() -> None:
    """Exits the process when the terminal hangs up, since SIGHUP may be ignored or never sent.

    There is no terminal left to restore, and the workers exit with their parent.
    """
    poller = select.poll()
    for descriptor in (0, 1):
        poller.register(descriptor, 0)  # Hang-ups and errors are reported whatever the mask.
    poller.poll()
    os._exit(0)

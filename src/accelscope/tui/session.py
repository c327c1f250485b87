"""Runs the screen, and ends it when asked to or when its terminal goes away."""

from __future__ import annotations

import asyncio
import codecs
import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from textual.drivers import linux_driver

from accelscope.tui.app import Top


class _Driver(linux_driver.LinuxDriver):
    """Draws on stdout, where Textual would use stderr, so that stderr can go to a file."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._file = sys.__stdout__


def run_screen(make_app: Callable[[], Top]) -> None:
    threading.Thread(target=_leave_with_the_terminal, daemon=True).start()
    for name in ("COLUMNS", "LINES"):  # Textual would believe them over the terminal.
        os.environ.pop(name, None)
    app = make_app()  # Only now, since an app notes them as it is made.
    # One byte that is not UTF-8, as a Latin-1 terminal sends, would end Textual's input thread.
    vars(linux_driver)["getincrementaldecoder"] = lambda encoding: partial(
        codecs.getincrementaldecoder(encoding), errors="replace"
    )
    app.driver_class = _Driver

    async def run() -> Exception | None:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            asyncio.get_running_loop().add_signal_handler(number, app.exit)
        return await app.run_async()

    if error := asyncio.run(run()):
        raise error


def _leave_with_the_terminal() -> None:
    """SIGHUP may be ignored or never sent. There is nothing left to restore, and workers follow."""
    poller = select.poll()
    for descriptor in (0, 1):
        poller.register(descriptor, 0)  # Hang-ups and errors are reported whatever the mask.
    poller.poll()
    os._exit(0)

"""Runs the screen, and ends it when asked to or when its terminal goes away."""

from __future__ import annotations

import asyncio
import os
import select
import signal
import sys
import threading

from accelscope.tui.app import Top


def run_screen(app: Top) -> None:
    threading.Thread(target=_leave_with_the_terminal, daemon=True).start()

    async def run() -> Exception | None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, app.exit)
        return await app.run_async()

    if error := asyncio.run(run()):
        raise error


def _leave_with_the_terminal() -> None:
    """SIGHUP may be ignored or never sent. There is nothing left to restore, and workers follow."""
    poller = select.poll()
    for stream in (sys.__stdin__, sys.__stdout__):
        if stream is not None:
            poller.register(stream, 0)  # Hang-ups and errors are reported whatever the mask.
    poller.poll()
    os._exit(0)

"""Drives the real screen with Textual's pilot, and reads what it has drawn."""

import asyncio
import contextlib
import functools
import time

from accelscope.sampling.settings import Settings
from accelscope.tui.app import Top
from accelscope.tui.process_list import ProcessTableState
from accelscope.tui.sources import LOCAL, Live, RecordingPlayer
from accelscope.views.layout import Terminal
from support import PATIENCE


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(test(*arguments, **keywords))

    return run


class Screen:
    def __init__(self, pilot):
        self.pilot = pilot
        self.press = pilot.press

    @property
    def lines(self):
        return [strip.text for strip in self.pilot.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.lines)

    def line_with(self, text):
        return next(line for line in self.lines if text in line)

    def rows(self):
        """The lines of the process table."""
        lines = self.pilot.app.main.query_one("Canvas").lines
        return [
            "".join(text for text, _ in line.spans)
            for line in lines
            if any(target.action == "row" for target in line.targets)
        ]

    async def until(self, wanted):
        deadline = time.monotonic() + PATIENCE
        while not (wanted() if callable(wanted) else wanted in self.text):
            assert time.monotonic() < deadline, self.text
            await self.pilot.pause(0.02)

    async def click(self, text, times=1):
        y = next(y for y, line in enumerate(self.lines) if text in line)
        await self.pilot.click(offset=(self.lines[y].index(text), y), times=times)
        await self.pilot.pause()


@contextlib.asynccontextmanager
async def opened(source, size=(80, 24), ascii_only=False, why_no_signals=None):
    app = Top(source, Terminal(None, True, ascii_only), why_no_signals, ProcessTableState())
    async with app.run_test(size=size) as pilot:
        await pilot.pause()
        yield Screen(pilot)
    if app.return_value is not None:
        raise app.return_value


@contextlib.asynccontextmanager
async def live(machine, timeout=30, interval=30, **options):
    """The machine must be the one that this process has become.

    The interval is long, so that on a busy machine no reading goes stale under an assertion.
    """
    source = Live([LOCAL], interval, lambda snapshot: snapshot)
    with source.reading_this_machine(Settings(str(machine.root), timeout, slow_figures=True)):
        async with opened(source, **options) as screen:
            await screen.until(lambda: "BUSY" in screen.text and "stale" not in screen.text)
            yield screen


def replayed(recording, **options):
    return opened(RecordingPlayer(recording, 3600, lambda snapshot: snapshot), **options)

"""Draws docs/top.png from the real screen of `top --demo`. It needs Chromium and DejaVu's fonts."""

from __future__ import annotations

import asyncio
import html
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from playwright.sync_api import sync_playwright

from accelscope.sampling.recording import demo
from accelscope.tui.app import Top
from accelscope.tui.canvas import Canvas
from accelscope.tui.lines import Line, fit_spans
from accelscope.tui.process_list import ProcessTableState
from accelscope.tui.sources import RecordingPlayer
from accelscope.views.layout import Terminal

TARGET = Path(__file__).parent.parent / "docs/top.png"
COLUMNS, ROWS = 124, 35
READING = 6
# The classes are the screen's own style names. Each character gets a box, as in a terminal.
STYLE = """
main { display: inline-block; padding: 12px; background: #18191e; color: #dcdde1;
       font: 15px/18px "DejaVu Sans Mono", "DejaVu Sans"; white-space: pre }
p { margin: 0; display: flex }
i { width: 9px; height: 18px; font-style: normal }
.bold, .key { font-weight: bold }
.dim { color: #80838c } .red { color: #ee6a6a } .green { color: #7fc779 }
.yellow { color: #e5c463 } .blue { color: #6aa5ee } .magenta { color: #c88ae0 }
.cyan, .key { color: #5bc2ce }
.cursor { background: #5bc2ce; color: #18191e }
.warning { background: #e5c463; color: #18191e }
"""


async def screen_lines() -> Sequence[Line]:
    with demo() as recording:
        replay = RecordingPlayer(recording, 3600, lambda snapshot: snapshot)
        replay.continue_the_demo_history()
        app = Top(replay, Terminal(None, True, False), "It is a recording.", ProcessTableState())
        async with app.run_test(size=(COLUMNS, ROWS)) as pilot:
            await pilot.press(*["full_stop"] * (READING - 1), "space")
            return app.main.query_one(Canvas).lines


def row_html(line: Line) -> str:
    spans = line._replace(spans=fit_spans(line.spans, COLUMNS)).styled()
    boxes = (f'<i class="{style}">{html.escape(c)}</i>' for text, style in spans for c in text)
    return f"<p>{''.join(boxes)}</p>"


if __name__ == "__main__":
    rows = "".join(map(row_html, asyncio.run(screen_lines())))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-lcd-text", "--disable-background-networking", "--no-proxy-server"],
            chromium_sandbox=os.geteuid() != 0,
        )
        page = browser.new_page()
        page.set_content(f"<style>{STYLE}</style><main>{rows}</main>")
        page.locator("main").screenshot(path=TARGET)

"""Runs a blocking call in a thread, so that the event loop can await it."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from accelscope.agent.service import call_from_thread

Given = TypeVar("Given")
Result = TypeVar("Result")


async def in_thread(work: Callable[[Given], Result], argument: Given) -> Result:
    """Awaits `work(argument)` in a daemon thread. asyncio's own threads would delay the exit."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(argument))
        except Exception as error:
            outcome.set_exception(error)
        call_from_thread(loop, done.set)

    threading.Thread(target=run, name="accelscope-plugin", daemon=True).start()
    await done.wait()
    return outcome.result()

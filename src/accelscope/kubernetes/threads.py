"""Runs a blocking call in a thread, once or repeatedly, so that the event loop can await it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeVar

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.service import call_from_thread
from accelscope.host.threads import run_in_thread
from accelscope.model.snapshot import Snapshot

Given = TypeVar("Given")
Result = TypeVar("Result")


async def in_thread(work: Callable[[Given], Result], argument: Given) -> Result:
    """Awaits `work(argument)` in a daemon thread. asyncio's own threads would delay the exit."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    outcome = run_in_thread(work, argument)
    outcome.add_done_callback(lambda _: call_from_thread(loop, done.set))
    await done.wait()
    return outcome.result()


async def repeat_in_thread(
    cache: SnapshotCache, seconds: float, work: Callable[[Snapshot], None]
) -> None:
    """Calls `work` with the latest snapshot until cancelled, and pauses between the calls."""
    while True:
        if snapshot := cache.current().snapshot:
            await in_thread(work, snapshot)
        await asyncio.sleep(seconds)

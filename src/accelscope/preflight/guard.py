"""One run at a time, and nothing left of it however it ends."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import NoReturn

from accelscope.containers.engines import is_same
from accelscope.containers.yard import Yard
from accelscope.model.plan import SliceError
from accelscope.preflight.brief import Brief, PreflightError
from accelscope.slicing.disk import Busy, locked
from accelscope.slicing.orders import PREFLIGHT
from accelscope.slicing.places import DEFAULT_STATE_DIR
from accelscope.slicing.slicer import Slicer

_SWEEP_PATIENCE_SECONDS = 120


def yard_of(brief: Brief) -> Yard:
    state = brief.places.state
    if is_same(state, DEFAULT_STATE_DIR):  # A daemon knows nothing of our host root.
        state = DEFAULT_STATE_DIR
    return Yard(f"{state}/preflight/containers", brief.deadline)


@contextlib.contextmanager
def guarded(brief: Brief) -> Iterator[None]:
    """Forks a process that sweeps if this one is killed. If both are, the next run does."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(f"{brief.places.state}/preflight/running.lock", 0))
        except Busy:
            raise PreflightError("another preflight is running on this node") from None
        # A killed run's sweeper may still hold this one, and is worth waiting for.
        lock = stack.enter_context(locked(brief.places.preflight_lock, _SWEEP_PATIENCE_SECONDS))
        for news in sweep(brief):
            brief.tell(f"left by an earlier run: {news}")
        reader, writer = os.pipe()
        if (sweeper := os.fork()) == 0:
            _sweep_when_orphaned(brief, reader, lock)
        os.close(reader)
        stack.callback(os.close, writer)
        try:
            yield
        except BaseException:
            sweep(brief)
            raise
        with contextlib.suppress(BrokenPipeError):
            os.write(writer, b"done")
        os.waitpid(sweeper, 0)


def sweep(brief: Brief) -> list[str]:
    news = [f"the container {name} was removed" for name in yard_of(brief).sweep()]
    slicer = Slicer(brief.places, brief.settings.timeout)
    with contextlib.suppress(SliceError):  # The rows will tell of a ledger that cannot be read.
        for name in [record.name for record in slicer.records() if record.holder == PREFLIGHT]:
            try:
                slicer.release(name, force=True)
                news.append(f"the slice {name} was released")
            except SliceError as error:
                news.append(str(error))
    return news


def _sweep_when_orphaned(brief: Brief, reader: int, lock: int) -> NoReturn:
    try:
        os.setsid()
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {reader, lock}:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        for _ in range(3):  # Whoever reads our output must not wait for this process.
            os.open(os.devnull, os.O_RDWR)
        if not os.read(reader, 1):
            sweep(brief)
    finally:
        os._exit(0)

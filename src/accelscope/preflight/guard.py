"""One run at a time, and nothing left of it however it ends."""

from __future__ import annotations

import contextlib
import pickle
import subprocess
import sys
from collections.abc import Iterator

from accelscope.containers.engines import is_same
from accelscope.containers.yard import Yard
from accelscope.host.children import python_command
from accelscope.model.plan import SliceError
from accelscope.preflight.brief import Brief, PreflightError
from accelscope.slicing.locks import Busy, locked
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
    """Starts a process that sweeps if this one is killed. If both are, the next run does."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(f"{brief.places.state}/preflight/running.lock", 0))
        except Busy:
            raise PreflightError("another preflight is running on this node") from None
        # A killed run's sweeper may still hold this one, and is worth waiting for.
        lock = stack.enter_context(locked(brief.places.preflight_lock, _SWEEP_PATIENCE_SECONDS))
        for news in sweep(brief):
            brief.tell(f"left by an earlier run: {news}")
        # A fresh interpreter, since the reading may have left threads that a fork must not copy.
        sweeper = subprocess.Popen(
            python_command(__name__, "sweep_when_orphaned"),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # Whoever reads our output must not wait for this process.
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
        )
        assert sweeper.stdin
        stack.callback(sweeper.stdin.close)
        pickle.dump((brief.settings._replace(tell=None), brief.places), sweeper.stdin)
        try:
            yield
        except BaseException:
            sweep(brief)
            raise
        sweeper.communicate(b"done")


def sweep(brief: Brief) -> list[str]:
    news = [f"the container {name} was removed" for name in yard_of(brief).sweep()]
    slicer = Slicer(
        brief.places, brief.settings.timeout, command="accelscope preflight", tell=brief.tell
    )
    with contextlib.suppress(SliceError):  # The rows will tell of a ledger that cannot be read.
        for name in [record.name for record in slicer.records() if record.holder == PREFLIGHT]:
            try:
                slicer.release_when_unused(name)
                news.append(f"the slice {name} was released")
            except SliceError as error:
                news.append(str(error))
    return news


def sweep_when_orphaned(_words: list[str]) -> None:
    """The sweeper's program. It sweeps if its input ends before the run says that it is done."""
    brief = Brief(*pickle.load(sys.stdin.buffer))
    if not sys.stdin.buffer.read(1):
        sweep(brief)

"""One question for the library, asked in a fork of the worker.

The parent can single out a faulty card only in that card's own reading. A question that may touch
a card and whose answer others need is asked here, where a hang or a crash harms nobody.

The worker has threads, and a fork inherits their locks. That cannot stall the worker. The fork only
makes one call and writes to its own pipe, so it needs no lock of ours, and Python and glibc reset
theirs. The library's own locks are free in the usual case, since errands start before any card is
read, and the other errands call it in forks of their own. Only for a card that appears later can
another thread be inside the library. The fork may then block, which counts as a card that hangs:
an alarm ends it, and the card's own reading asks again.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import stat
import threading
import time
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, Answers
from accelscope.vendors.common.library import Calls

T = TypeVar("T")
_LIFE_SECONDS = 60


class ForkedCall(Generic[T]):
    """Asks at once, in a fork, and keeps the answer."""

    def __init__(
        self,
        calls: Calls,
        symbol: str,
        ask: Callable[[Calls], T | Absent],
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self.started = time.monotonic()
        self.answers: Answers = {symbol: PENDING}
        self._outcome: T | Absent = Absent(Reason.TIMED_OUT, f"{symbol} has not answered")
        self._ended = threading.Event()
        own_calls = Calls(calls.library, calls.codes, {})
        reader, writer = os.pipe()
        try:
            pid = os.fork()
        except OSError:  # At a limit of processes, an unguarded answer is better than none.
            os.close(reader)
            self._outcome, self.answers = ask(own_calls), own_calls.answers
            self._ended.set()
            on_end()
        else:
            if pid == 0:
                _answer(writer, lambda: (ask(own_calls), own_calls.answers))
            arguments = (pid, reader, symbol, on_end)
            threading.Thread(target=self._collect, args=arguments, daemon=True).start()
        os.close(writer)

    def outcome(self, until: float) -> T | Absent:
        """Waits until that time on the monotonic clock. A late answer serves the next caller."""
        self._ended.wait(until - time.monotonic())
        return self._outcome

    def _collect(self, pid: int, reader: int, symbol: str, on_end: Callable[[], None]) -> None:
        with open(reader, "rb") as pipe:
            reply = pipe.read()
        if reply:
            self._outcome, self.answers = pickle.loads(reply)
        elif time.monotonic() < self.started + _LIFE_SECONDS:
            self._outcome = Absent(Reason.CRASHED, f"the library crashed in {symbol}")
        self._ended.set()
        on_end()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)


def _answer(writer: int, ask: Callable[[], object]) -> NoReturn:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.alarm(_LIFE_SECONDS)
        _close_pipes(but=writer)
        os.write(writer, pickle.dumps(ask()))
    finally:
        os._exit(0)


def _close_pipes(but: int) -> None:
    """The parent learns of a worker's crash from its pipe. The library's device nodes stay."""
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                if descriptor != but and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                    os.close(descriptor)

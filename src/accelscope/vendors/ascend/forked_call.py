"""Makes one call to DCMI, Ascend's management library, in a fork of the worker.

A hang or a crash then affects no other card. The supervisor can isolate a faulty card only if the
fault occurs in that card's own reading. So a call that may touch one card, but whose result every
card needs, is made in a fork.

The worker has threads, and a fork inherits their locks, but this cannot stall the worker. The child
makes one call and writes to its own pipe, so it needs none of accelscope's locks, and Python and
glibc reset their own. The library's locks are normally free, because forked calls start before any
card is read, and each runs in its own process. Another thread can be inside the library only when a
card appears later. The child may then block, which is handled like a hung card: an alarm ends the
child, and the card's own reading repeats the call.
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
from accelscope.model.reading import PENDING, CallLog
from accelscope.vendors.common.library import Calls

T = TypeVar("T")
_TIMEOUT_SECONDS = 60


class ForkedCall(Generic[T]):
    """A library call that starts at once in a child process, and keeps its result."""

    def __init__(
        self,
        calls: Calls,
        symbol: str,
        ask: Callable[[Calls], T | Absent],
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self.started = time.monotonic()
        self.answers: CallLog = {symbol: PENDING}
        self._result: T | Absent = Absent(Reason.TIMED_OUT, f"{symbol} has not answered")
        self._finished = threading.Event()
        own_calls = Calls(calls.library, calls.codes, {})
        reader, writer = os.pipe()
        try:
            pid = os.fork()
        except OSError:  # If no fork is possible, an unprotected call is better than none.
            os.close(reader)
            self._result, self.answers = ask(own_calls), own_calls.answers
            self._finished.set()
            on_end()
        else:
            if pid == 0:
                _run_child(writer, lambda: (ask(own_calls), own_calls.answers))
            arguments = (pid, reader, symbol, on_end)
            threading.Thread(target=self._collect, args=arguments, daemon=True).start()
        os.close(writer)

    def result(self, deadline: float) -> T | Absent:
        """Waits for the result until `deadline` on the monotonic clock.

        A result that arrives later is kept for the next caller.
        """
        self._finished.wait(deadline - time.monotonic())
        return self._result

    def _collect(self, pid: int, reader: int, symbol: str, on_end: Callable[[], None]) -> None:
        with open(reader, "rb") as pipe:
            reply = pipe.read()
        if reply:
            self._result, self.answers = pickle.loads(reply)
        elif time.monotonic() < self.started + _TIMEOUT_SECONDS:
            self._result = Absent(Reason.CRASHED, f"the library crashed in {symbol}")
        self._finished.set()
        on_end()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)


def _run_child(writer: int, ask: Callable[[], object]) -> NoReturn:
    """Makes the call under a timeout, writes the pickled result to the pipe, and exits."""
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.alarm(_TIMEOUT_SECONDS)
        _close_pipes(but=writer)
        os.write(writer, pickle.dumps(ask()))
    finally:
        os._exit(0)


def _close_pipes(but: int) -> None:
    """Closes the inherited pipes, and leaves the library's device nodes open.

    The supervisor detects a worker's crash by the end of its pipe, which the child must not hold
    open.
    """
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                if descriptor != but and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                    os.close(descriptor)

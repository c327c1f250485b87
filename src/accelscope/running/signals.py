"""Passes the signals that `accelscope run` gets on to its command, each exactly once.

The command is in the same process group, so that the terminal treats it as it would without `run`.
A signal to the group, such as Ctrl-C, therefore reaches it already, and must not be passed on: many
programs take a second Ctrl-C as the order to quit without saving. The kernel does not say whether a
signal was sent to a group. So an idle process in the group, the detector, blocks every signal, and
one that is pending there too was sent to the group.
"""

from __future__ import annotations

import contextlib
import os
import resource
import signal
from typing import NoReturn

from accelscope.host.files import Host
from accelscope.host.procfs import status_of

CATCHABLE = frozenset(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
# After a real fault, a handler that returns would run the faulty instruction for ever.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE}
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
_CAUGHT = CATCHABLE - _FAULTS - _IGNORED_BY_PYTHON


class Signals:
    """Catches this process's signals while the block lasts. Only the main thread may use it."""

    def __enter__(self) -> Signals:
        self.blocked = sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ()))
        self._handlers = {number: signal.getsignal(number) for number in _CAUGHT}
        self.ignored = sorted(n for n, was in self._handlers.items() if was is signal.SIG_IGN)
        self.descriptor, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in _CAUGHT:
            signal.signal(number, _leave_to_the_pipe)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._detector: _GroupSignalDetector | None = None
        self._seen_by_detector: set[int] = set()
        return self

    def __exit__(self, *_: object) -> None:
        if self._detector:
            self._detector.end()
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked)
        signal.set_wakeup_fd(-1)
        os.close(self.descriptor)
        os.close(self._writer)

    def start_detector(self) -> None:
        """Starts a new detector. That is the only way to clear the signals of the old one."""
        old, self._detector = self._detector, None
        with contextlib.suppress(OSError):  # Without a detector, every signal is passed on.
            self._detector = _GroupSignalDetector()
        if old:
            self._seen_by_detector |= old.pending()
            old.end()

    def pass_on(self, pid: int, but: int = 0) -> None:
        """Sends the command the signals that have arrived for this process alone."""
        numbers = [number for number in self._arrived() if number != signal.SIGCHLD]
        if numbers and self._detector and self._detector.pending():
            self.start_detector()
        for number in numbers:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                has_it = number in self._seen_by_detector and os.getpgid(pid) == os.getpgrp()
                if not (has_it or number == but):
                    os.kill(pid, number)
        self._seen_by_detector.difference_update(numbers)

    def stop_like_the_command(self, number: int) -> None:
        """Stops this process by the signal that stopped the command, so that a shell sees that."""
        with contextlib.suppress(OSError):  # SIGSTOP has no handler.
            signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        with contextlib.suppress(OSError):
            signal.signal(number, _leave_to_the_pipe)

    def _arrived(self) -> bytes:
        try:
            return os.read(self.descriptor, 4096)
        except BlockingIOError:
            return b""


def die_of(number: int) -> NoReturn:
    """Ends this process by the signal that ended the command, without a core file of its own."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError, ValueError):
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    os._exit(128 + number)  # The first process of a container cannot be ended in that way.


class _GroupSignalDetector:
    """A `cat` that blocks every signal. It reads a pipe, so it ends when this process does."""

    def __init__(self) -> None:
        reader, self._writer = os.pipe()
        null = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        actions = [(os.POSIX_SPAWN_DUP2, reader, 0), *null]
        try:
            self._pid = os.posix_spawnp(
                "cat", ["cat"], {}, file_actions=actions, setsigmask=CATCHABLE
            )
        except OSError:
            os.close(self._writer)
            raise
        finally:
            os.close(reader)

    def pending(self) -> set[int]:
        mask = int(status_of(Host(), self._pid).get("ShdPnd", "0"), 16)
        return {number for number in _CAUGHT if mask >> (number - 1) & 1}

    def end(self) -> None:
        os.close(self._writer)
        with contextlib.suppress(OSError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


def _leave_to_the_pipe(number: int, frame: object) -> None:
    """Does nothing. Python has already written the signal's number to the wake-up descriptor."""

"""Calls one function in a new Python process with a timeout.

Slice recipes run this way, because they call vendor code that may hang or crash.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import resource
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from accelscope.host.children import python_command
from accelscope.vendors.catalog import START_CALLS
from accelscope.vendors.common import library
from accelscope.vendors.common.library import die_with_parent

T = TypeVar("T")
_DYING_SECONDS = 2.0
_POLL_SECONDS = 0.1
_CREDIT = struct.Struct("d")  # The seconds by which the child's deadline is extended.


class NoAnswer(Exception):
    """The call crashed or missed its deadline."""

    def __init__(self, what: str, is_stuck: bool = False) -> None:
        super().__init__(what)
        self.is_stuck = is_stuck  # The child survived SIGKILL, so its call may yet take effect.


def call_in_child(
    function: Callable[..., T],
    arguments: Sequence[Any],
    seconds: float,
    keep: Sequence[int] = (),
    start_seconds: float = 0.0,
) -> T:
    """Returns `function(*arguments)` from a child process, or raises what the function raised.

    Raises NoAnswer if the child crashes or takes longer than `seconds`. Each call that starts the
    driver may take `start_seconds`, which do not count towards `seconds`. The child inherits the
    file descriptors in `keep`, so their locks stay held until it has exited.
    """
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        child = subprocess.Popen(
            [*python_command(__name__, "main"), str(os.getpid()), str(writer)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=(*keep, writer),
            start_new_session=True,
        )
        reply = _wait_for_reply(
            child, pickle.dumps((function, arguments, start_seconds)), seconds, reader
        )
    finally:
        os.close(reader)
        os.close(writer)
    if not reply:
        code = child.returncode
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        raise NoAnswer(f"crashed ({how})")
    result: T
    result, error = pickle.loads(reply)
    if error is not None:
        raise error
    return result


def _wait_for_reply(
    child: subprocess.Popen[bytes], request: bytes, seconds: float, pipe: int
) -> bytes:
    """Waits for the child's output, and allows the extra time that it reports on `pipe`."""
    began, credit = time.monotonic(), 0.0
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.communicate(request, seconds)[0]
        while True:
            with contextlib.suppress(BlockingIOError):
                credit = _CREDIT.unpack(os.read(pipe, 1 << 20)[-_CREDIT.size :])[0]
            if time.monotonic() >= began + seconds + credit:
                break
            with contextlib.suppress(subprocess.TimeoutExpired):
                return child.communicate(timeout=_POLL_SECONDS)[0]
    except BaseException:
        _kill(child)
        raise
    raise NoAnswer(f"did not answer in {seconds + round(credit):g} s", not _kill(child))


def _kill(child: subprocess.Popen[bytes]) -> bool:
    """Kills the child's process group, and returns whether the child has exited."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    for pipe in (child.stdin, child.stdout):
        if pipe is not None:
            with contextlib.suppress(OSError):
                pipe.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_DYING_SECONDS)
    return child.returncode is not None


def _extend_deadline_for_starts(pipe: int, start_seconds: float) -> None:
    """Makes each call that starts the driver extend the parent's deadline.

    Before the call, the child reports the most that it may take. Afterwards it reports the time
    that it did take.
    """
    spent = 0.0

    def send(credit: float) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(pipe, _CREDIT.pack(credit))

    @contextlib.contextmanager
    def around(call: str) -> Iterator[None]:
        nonlocal spent
        if not call.startswith((library.LOADING, *START_CALLS)):
            yield
            return
        began = time.monotonic()
        send(spent + start_seconds)
        yield
        spent += min(time.monotonic() - began, start_seconds)
        send(spent)

    library.around_call = around


def main(words: list[str]) -> NoReturn:
    """The child's entry point. Runs the pickled call from stdin, and writes the reply to stdout."""
    parent, credit_pipe = map(int, words)
    die_with_parent()
    if os.getppid() != parent:
        os._exit(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    function, arguments, start_seconds = pickle.load(sys.stdin.buffer)
    _extend_deadline_for_starts(credit_pipe, start_seconds)
    replies = os.dup(1)
    os.dup2(2, 1)  # Keep what vendor libraries print out of the reply.
    try:
        reply = pickle.dumps((function(*arguments), None))
    except Exception as error:
        reply = pickle.dumps((None, error))
    with open(replies, "wb") as pipe:
        pipe.write(reply)
    os._exit(0)  # A library's own exit handlers may hang.

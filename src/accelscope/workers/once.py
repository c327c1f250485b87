"""One call of vendor code in a fresh interpreter, under a deadline."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from accelscope.workers.process import PACKAGE_PARENT

T = TypeVar("T")
_BOOTSTRAP = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]];"
    "from accelscope.workers.once import answer; answer(int(sys.argv[2]))"
)
_PR_SET_PDEATHSIG = 1
_DYING_SECONDS = 2.0


class Unanswered(Exception):
    """The call crashed or missed its deadline."""

    def __init__(self, what: str, is_stuck: bool = False) -> None:
        super().__init__(what)
        self.is_stuck = is_stuck  # It outlived the kill, and may yet take effect.


def call_in_child(
    function: Callable[..., T], arguments: Sequence[Any], seconds: float, keep: Sequence[int] = ()
) -> T:
    """Raises what the function raised. The child holds the descriptors `keep` until it is gone."""
    child = subprocess.Popen(
        [sys.executable, "-S", "-c", _BOOTSTRAP, PACKAGE_PARENT, str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=keep,
        start_new_session=True,
    )
    try:
        reply, _ = child.communicate(pickle.dumps((function, arguments)), seconds)
    except subprocess.TimeoutExpired:
        raise Unanswered(f"did not answer in {seconds:g} s", not _killed(child)) from None
    except BaseException:
        _killed(child)
        raise
    if not reply:
        code = child.returncode
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        raise Unanswered(f"crashed ({how})")
    result: T
    result, error = pickle.loads(reply)
    if error is not None:
        raise error
    return result


def _killed(child: subprocess.Popen[bytes]) -> bool:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    for pipe in (child.stdin, child.stdout):
        if pipe is not None:
            with contextlib.suppress(OSError):
                pipe.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_DYING_SECONDS)
    return child.returncode is not None


def answer(parent: int) -> NoReturn:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    function, arguments = pickle.load(sys.stdin.buffer)
    replies = os.dup(1)
    os.dup2(2, 1)  # Vendor libraries print.
    try:
        reply = pickle.dumps((function(*arguments), None))
    except Exception as error:
        reply = pickle.dumps((None, error))
    with open(replies, "wb") as pipe:
        pipe.write(reply)
    os._exit(0)  # A library's own exit handlers may hang.

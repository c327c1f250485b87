"""Running another program so that it cannot hold us up, or outlive us."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence

MAX_OUTPUT_BYTES = 4 << 20
EXITED_WITH = "exited with status "
# Runs the command once a line arrives. If we die first, the input ends and nothing is run.
_AFTER_A_LINE = ("/bin/sh", "-c", 'read -r _ && exec "$0" "$@"')
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# The package's folder may be site-packages, whose modules must not hide the standard library's.
# So it leads the path only while the package is imported, which settles where its modules are.
# The empty entry of the path is the working folder, whose files must not stand in for any module.
_BOOTSTRAP = (
    "import sys; home = sys.argv.pop(1); sys.path[:] = [home, *filter(None, sys.path)];"
    "import accelscope; sys.path.append(sys.path.pop(0));"
    "from {module} import {function}; sys.exit({function}(sys.argv[1:]))"
)


def python_command(module: str, function: str, site_packages: bool = False) -> list[str]:
    """Returns a command that calls one of our functions in a fresh interpreter.

    The function gets the list of words that the caller appends, and returns the exit status. The
    child imports this copy of the package, also from a zip, whatever PYTHONPATH holds.
    """
    flags = {"-S": not site_packages, "-E": sys.flags.ignore_environment}
    flags["-s"] = sys.flags.no_user_site
    code = _BOOTSTRAP.format(module=module, function=function)
    return [sys.executable, *(flag for flag in flags if flags[flag]), "-c", code, _PACKAGE_PARENT]


def start_tied(
    command: Sequence[str], environment: Mapping[str, str], lifeline: int
) -> subprocess.Popen[bytes]:
    """Starts a program, by its path, in a session that the kernel kills when we end (fcntl(2)).

    `lifeline` is the reading end of a pipe whose writing end the caller keeps open. All three
    standard streams are pipes. The parent-death signal would miss what a wrapper script starts,
    and `preexec_fn` can deadlock in a process with threads, so the child waits while we arm it.
    """
    _check_is_a_program(command[0])
    process = subprocess.Popen(
        [*_AFTER_A_LINE, *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        pass_fds=[lifeline],
        start_new_session=True,
    )
    assert process.stdin
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -process.pid)
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    with contextlib.suppress(BrokenPipeError):  # Its exit status will say why it has gone.
        os.write(process.stdin.fileno(), b"\n")
    return process


def _check_is_a_program(path: str) -> None:
    """Raises what exec would. The shell gives only a status, and runs any text as a script."""
    if not os.access(path, os.X_OK):
        os.stat(path)  # A missing file has its own error.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    if os.access(path, os.R_OK):
        with open(path, "rb") as file:
            if not file.read(4).startswith((b"\x7fELF", b"#!")):
                raise OSError(errno.ENOEXEC, os.strerror(errno.ENOEXEC), path)


def drain(
    pipes: list[int], deadline: float, is_enough: Callable[[bytearray], bool] | None = None
) -> list[bytes]:
    """Until all have closed, the deadline or the limit has passed, or the first has said enough."""
    received = {pipe: bytearray() for pipe in pipes}
    poller, still_open = select.poll(), len(pipes)
    for pipe in pipes:
        poller.register(pipe, select.POLLIN)
    while still_open and (left := deadline - time.monotonic()) > 0:
        for pipe, _ in poller.poll(min(left, 60) * 1000):
            if chunk := os.read(pipe, 1 << 16):
                received[pipe] += chunk
            else:
                poller.unregister(pipe)
                still_open -= 1
        if sum(map(len, received.values())) > MAX_OUTPUT_BYTES:
            break
        if is_enough and is_enough(received[pipes[0]]):
            break
    return [bytes(content) for content in received.values()]


def describe_exit(status: int, said: str = "") -> str:
    """Words a `Popen.returncode`, and adds the first line that a failed program printed.

    The cross-check's redaction finds the program's own words by the `EXITED_WITH` before them.
    """
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    first = said.strip().partition("\n")[0][:200].strip()
    return f"{EXITED_WITH}{status}" + (f": {first}" if first else "")

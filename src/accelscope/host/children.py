"""Runs other programs with timeouts and output limits, and ensures that they end with this one."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason

MAX_OUTPUT_BYTES = 4 << 20
LOADER_FAILED = 127  # The exit status of a program that lacks a shared library.
EXITED_WITH = "exited with status "
_BYTES_KEPT_ON_OVERFLOW = 1 << 16
_DYING_SECONDS = 0.1  # A process that is stuck in a driver cannot be reaped, so the wait is short.
# Runs the command once a line arrives. If the parent dies first, nothing is run.
_AFTER_A_LINE = ("/bin/sh", "-c", 'read -r _ && exec "$0" "$@"')
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# The package's folder may be site-packages, whose modules must not hide the standard library's. So
# it is first in sys.path only while the package is imported, which fixes where its modules are
# found. The empty entry of sys.path is removed, so that no module comes from the working folder.
_BOOTSTRAP = (
    "import sys; home = sys.argv.pop(1); sys.path[:] = [home, *filter(None, sys.path)];"
    "import accelscope; sys.path.append(sys.path.pop(0));"
    "from {module} import {function}; sys.exit({function}(sys.argv[1:]))"
)


def python_command(module: str, function: str, site_packages: bool = False) -> list[str]:
    """Returns a command that calls a function of this package in a new interpreter.

    The function gets the arguments that the caller appends, and returns the exit status. The child
    imports this copy of the package, also from a zip, whatever PYTHONPATH holds.
    """
    flags = {"-S": not site_packages, "-E": sys.flags.ignore_environment}
    flags["-s"] = sys.flags.no_user_site
    code = _BOOTSTRAP.format(module=module, function=function)
    return [sys.executable, *(flag for flag in flags if flags[flag]), "-c", code, _PACKAGE_PARENT]


def start_tied(
    command: Sequence[str], environment: Mapping[str, str], lifeline: int
) -> subprocess.Popen[bytes]:
    """Starts a program, by its path, in a session that the kernel kills when this process ends.

    `lifeline` is the read end of a pipe whose write end the caller keeps open. Closing that sends
    SIGKILL (F_SETSIG in fcntl(2)). All three standard streams are pipes. The parent-death signal
    would miss what a wrapper script starts, and `preexec_fn` can deadlock in a process with
    threads. So the child waits in a shell until the signal is set up.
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
    """Raises the error that exec would. The shell gives only a status, and runs any text file."""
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
    """Reads the pipes until all are closed, the deadline passes or the output is too large.

    It also stops once `is_enough` accepts the first pipe's output.
    """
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
    """Describes a `Popen.returncode`, and adds the first line that a failed program printed.

    The cross-check's redaction finds the program's own words by the `EXITED_WITH` before them.
    """
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    first = said.strip().partition("\n")[0][:200].strip()
    return f"{EXITED_WITH}{status}" + (f": {first}" if first else "")


@contextlib.contextmanager
def tied_child(
    command: Sequence[str], environment: Mapping[str, str], given: bytes = b""
) -> Iterator[tuple[subprocess.Popen[bytes], list[int]]]:
    """Starts a program with `given` as its input, and kills its session when the block ends.

    Yields the process, and the pipes of its output and errors. Raises OSError if it cannot start.
    """
    with contextlib.ExitStack() as cleanup:
        lifeline = os.pipe()
        for end in lifeline:
            cleanup.callback(os.close, end)
        process = start_tied(command, environment, lifeline[0])
        assert process.stdin and process.stdout and process.stderr
        pipes = [cleanup.enter_context(pipe).fileno() for pipe in (process.stdout, process.stderr)]
        cleanup.callback(_kill_session, process)
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(given)
        yield process, pipes


def _kill_session(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:  # Until it is reaped, no other process can have its pid.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_DYING_SECONDS)


class ToolRun(NamedTuple):
    """What a vendor's tool printed, and how it ended."""

    output: str
    errors: str
    status: int | None  # None if the tool was killed.
    failure: Absent | None  # Its detail lacks a subject, as in "did not answer in 3 s".
    stuck_pid: int | None  # Set if the tool was still there shortly after it was killed.


def find_tool(name: str, folders: Sequence[str]) -> str | Absent:
    """Searches PATH and then `folders` for a program."""
    # A relative entry would run whatever lies in the working folder.
    search = os.pathsep.join([*filter(os.path.isabs, os.get_exec_path()), *folders])
    # A file that may not be run is returned too, so that running it gives the true reason.
    found = shutil.which(name, path=search) or shutil.which(name, os.F_OK, search)
    missing = f"{name} was not found on PATH or in {', '.join(folders)}"
    return found or Absent(Reason.NO_LIBRARY, missing)


def run_tool(
    command: Sequence[str],
    environment: Mapping[str, str],
    timeout: float,
    is_enough: Callable[[bytes | bytearray], bool] = lambda output: False,
) -> ToolRun:
    """Runs a tool until it exits, times out, or prints too much. Raises OSError if it cannot start.

    A tool that never exits by itself is killed, without a failure, once its output `is_enough`.
    """
    deadline, status = time.monotonic() + timeout, None
    with tied_child(command, environment) as (process, pipes):
        printed = drain(pipes, deadline, is_enough)
        is_too_large, is_done = sum(map(len, printed)) > MAX_OUTPUT_BYTES, is_enough(printed[0])
        if not (is_too_large or is_done):
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(max(deadline - time.monotonic(), 0))
    kept = _BYTES_KEPT_ON_OVERFLOW if is_too_large else None
    output, errors = (content[:kept].decode("utf-8-sig", "replace") for content in printed)
    failure = None
    if is_too_large:
        failure = Absent(Reason.INVALID_DATA, f"printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
    elif status is None and not is_done:
        failure = Absent(Reason.TIMED_OUT, f"did not answer in {timeout:g} s")
    elif status:
        reason = Reason.NO_LIBRARY if status == LOADER_FAILED else Reason.DRIVER_ERROR
        how = describe_exit(status, errors.strip() or output)
        failure = Absent(Reason.CRASHED if status < 0 else reason, how)
    stuck_pid = process.pid if process.returncode is None else None
    return ToolRun(output, errors, status, failure, stuck_pid)

"""A child in a session of its own: it has no terminal to prompt on, and ends when we do."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence

from accelscope.host.children import start_tied

_DYING_SECONDS = 1.0  # One that is stuck in a driver cannot be reaped.


@contextlib.contextmanager
def child(
    command: Sequence[str], environment: Mapping[str, str], given: bytes = b""
) -> Iterator[tuple[subprocess.Popen[bytes], list[int]]]:
    """The process, and the pipes of its output and errors. Raises OSError if it cannot start."""
    with contextlib.ExitStack() as cleanup:
        lifeline = os.pipe()
        for end in lifeline:
            cleanup.callback(os.close, end)
        process = start_tied(command, environment, lifeline[0])
        assert process.stdin and process.stdout and process.stderr
        pipes = [cleanup.enter_context(pipe).fileno() for pipe in (process.stdout, process.stderr)]
        cleanup.callback(_end, process)
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(given)
        yield process, pipes


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:  # Until it is reaped, its number is nobody else's.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_DYING_SECONDS)

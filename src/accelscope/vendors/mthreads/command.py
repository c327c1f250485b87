"""Running the vendor's tool so that it cannot hold us up, or outlive us."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import time
from typing import NamedTuple

from accelscope.host.children import MAX_OUTPUT_BYTES, describe_exit, drain, start_tied
from accelscope.host.files import Host, as_text, why_failed
from accelscope.model.absent import Absent, Reason

_DYING_SECONDS = 0.1
_LOADER_FAILED = 127


class Leftover(NamedTuple):
    """A killed process that did not go at once, as one inside a hung driver does not."""

    pid: int
    started: str

    def still_runs(self) -> bool:
        return _start_time(self.pid) == self.started


def find(name: str) -> str | Absent:
    # A relative entry would run whatever lies in the working folder.
    folders = [entry for entry in os.get_exec_path() if os.path.isabs(entry)]
    search = os.pathsep.join([*folders, "/usr/bin"])
    # One that may not be run is worth a refusal with its own reason.
    found = shutil.which(name, path=search) or shutil.which(name, os.F_OK, search)
    return found or Absent(Reason.NO_LIBRARY, f"{name} was not found on PATH or in /usr/bin")


def run(path: str, seconds: float) -> tuple[str | Absent, Leftover | None]:
    """What it printed, if it ended well and in time."""
    deadline = time.monotonic() + seconds
    with contextlib.ExitStack() as cleanup:
        try:
            lifeline = os.pipe()
            for end in lifeline:
                cleanup.callback(os.close, end)
            process = start_tied([path], os.environ | {"LC_ALL": "C"}, lifeline[0])
        except OSError as error:
            return why_failed(path, error, "run as a user who may execute it"), None
        assert process.stdin and process.stdout and process.stderr
        process.stdin.close()
        pipes = [cleanup.enter_context(pipe).fileno() for pipe in (process.stdout, process.stderr)]
        printed = drain(pipes, deadline)
        if sum(map(len, printed)) > MAX_OUTPUT_BYTES:
            detail = f"{path} printed more than {MAX_OUTPUT_BYTES >> 20} MiB"
            return Absent(Reason.INVALID_DATA, detail), _kill(process)
        try:
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            detail = f"{path} did not answer in {seconds:g} s"
            return Absent(Reason.TIMED_OUT, detail), _kill(process)
        return _outcome(path, status, *map(as_text, printed)), None


def _kill(process: subprocess.Popen[bytes]) -> Leftover | None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_DYING_SECONDS)
        return None
    started = _start_time(process.pid)  # `subprocess` reaps it when it next starts a process.
    return Leftover(process.pid, started) if started else None


def _start_time(pid: int) -> str | None:
    """None once it has ended. The pid is of our own namespace, so the host root does not apply."""
    stat = Host().text(f"/proc/{pid}/stat")
    fields = [] if isinstance(stat, Absent) else stat.rpartition(")")[2].split()
    return fields[19] if len(fields) > 19 and fields[0] not in "ZX" else None


def _outcome(path: str, status: int, output: str, errors: str) -> str | Absent:
    if status == 0:
        return output
    detail = f"{path} {describe_exit(status, errors.strip() or output)}"
    if status < 0:
        return Absent(Reason.CRASHED, detail)
    return Absent(Reason.NO_LIBRARY if status == _LOADER_FAILED else Reason.DRIVER_ERROR, detail)

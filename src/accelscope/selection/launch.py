"""Runs the command given to `select`, and keeps its cards claimed until the job ends."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

from accelscope.attribution.process import read_stat
from accelscope.host.children import python_command
from accelscope.host.claims import Claims, rename_claimant
from accelscope.host.files import Host, read_bytes
from accelscope.host.procfs import callers_environment
from accelscope.model.absent import Absent

_POLL_SECONDS = 0.05
_EXEC_SECONDS = 0.005
_MAX_PASSES = 8
_READY = b"!"
_MARKS = "ACCELSCOPE_CLAIM_MARKS"


def exec_command(command: Sequence[str], settings: Mapping[str, str]) -> NoReturn:
    """Replaces this process with the command, or raises OSError.

    With exec, the pid, signals and exit status need no forwarding.
    """
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), {**callers_environment(), **settings})


def start_claim_holder(claims: Claims) -> dict[str, str]:
    """Moves the claims to a helper process that lives until this process and its descendants end.

    Returns the variable by which the holder recognizes those descendants. If the command held the
    claims itself, they would end when it closed its descriptors, as sudo and ssh do.
    """
    pid, mark = os.getpid(), os.urandom(8).hex()
    pidfd = _pidfd_of(pid)
    started = _start_of(pid)
    if pidfd is None and started is None:  # A holder could not detect the job's end.
        for descriptor in claims.descriptors:
            os.set_inheritable(descriptor, True)
        return {}
    # A fresh interpreter, since the reading may have left threads that a fork must not copy.
    arguments = json.dumps([pid, started, pidfd, mark, claims.descriptors])
    holder = subprocess.run(
        [*python_command(__name__, "hold_claims"), arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=[*claims.descriptors, *([] if pidfd is None else [pidfd])],
        start_new_session=True,
    )
    if holder.stdout != _READY:  # The exit status is lost if SIGCHLD was inherited as ignored.
        raise OSError(0, "no process could be started to hold it", "the claim")
    claims.release()
    return {_MARKS: f"{os.environ.get(_MARKS, '')} {mark}".strip()}  # A job may select again.


def hold_claims(argv: list[str]) -> None:
    """Runs the claim holder: keep the inherited descriptors open until the job ends."""
    pid, started, pidfd, mark, held = json.loads(argv[0])
    # Keep none of the caller's pipes or folders open, and survive a `pkill python`.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.chdir("/")
    if os.fork() == 0:  # A command that waits for all its children must not find this one.
        os.write(1, _READY)
        os.dup2(2, 1)
        _wait_for_end(pid, started, pidfd)
        while left := find_marked_process(mark.encode(), started or 0):
            with contextlib.suppress(OSError):
                rename_claimant(held, left[0])
            _wait_for_end(*left, pidfd := _pidfd_of(left[0]))
            if pidfd is not None:
                os.close(pidfd)
    os._exit(0)


def find_marked_process(mark: bytes, since: int) -> tuple[int, int] | None:
    """Returns the pid and start time of a running process that has `mark` in its environment."""
    seen: set[str] = set()
    # A process that forks and exits during a pass leaves a child that only the next pass sees.
    for _ in range(_MAX_PASSES):
        if not (new := set(filter(str.isdecimal, os.listdir("/proc"))) - seen):
            break
        seen |= new
        for pid in sorted(map(int, new)):
            started = _start_of(pid)
            if started is not None and started >= since and mark in _environment_of(pid):
                return pid, started
    return None


def _environment_of(pid: int) -> bytes:
    """Reads a process's environment. Retry if it is empty, as it briefly is during exec."""
    with contextlib.suppress(OSError):
        for _ in range(_MAX_PASSES):
            if environment := read_bytes(f"/proc/{pid}/environ"):
                return environment
            time.sleep(_EXEC_SECONDS)
    return b""


def _pidfd_of(pid: int) -> int | None:
    try:
        return os.pidfd_open(pid)
    except (OSError, AttributeError):  # Before Linux 5.3, in a sandbox, or in conda's Python.
        return None


def _start_of(pid: int) -> int | None:
    stat = read_stat(Host(), pid)
    return None if isinstance(stat, Absent) or stat.is_zombie else stat.start_ticks


def _wait_for_end(pid: int, started: int | None, pidfd: int | None) -> None:
    """Waits for a process to exit, through its pidfd if there is one and otherwise by polling."""
    if pidfd is not None:
        poller = select.poll()
        poller.register(pidfd, select.POLLIN)
        poller.poll()
        return
    while _start_of(pid) == started:
        time.sleep(_POLL_SECONDS)

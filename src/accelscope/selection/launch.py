"""Becomes the command, so that its pid, signals and exit status need no passing on."""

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
    """Raises OSError if the command cannot be started."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), {**callers_environment(), **settings})


def start_claim_holder(claims: Claims) -> dict[str, str]:
    """Moves the claims to a keeper, which ends when this process and all that it starts have.

    Returns the variable by which the keeper knows those processes. Held by the command itself,
    the claims would end if it closed its files, as sudo and ssh do.
    """
    pid, mark = os.getpid(), os.urandom(8).hex()
    pidfd = _pidfd_of(pid)
    started = _start_of(pid)
    if pidfd is None and started is None:  # Nothing could tell a keeper when to go.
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
    if holder.stdout != _READY:  # Its exit status is lost if SIGCHLD was ignored when we started.
        raise OSError(0, "no process could be started to hold it", "the claim")
    claims.release()
    return {_MARKS: f"{os.environ.get(_MARKS, '')} {mark}".strip()}  # A job may select again.


def hold_claims(argv: list[str]) -> None:
    """The keeper's program. It holds the descriptors that it was given until the job ends."""
    pid, started, pidfd, mark, held = json.loads(argv[0])
    # It holds no pipe or folder of the caller's, and a `pkill python` does not end the claim.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.chdir("/")
    if os.fork() == 0:  # A command that waits for all its children must not find this one.
        os.write(1, _READY)
        os.dup2(2, 1)
        _wait_for_end(pid, started, pidfd)
        while left := _find_descendant(mark.encode(), started or 0):
            with contextlib.suppress(OSError):
                rename_claimant(held, left[0])
            _wait_for_end(*left, pidfd := _pidfd_of(left[0]))
            if pidfd is not None:
                os.close(pidfd)
    os._exit(0)


def _find_descendant(mark: bytes, since: int) -> tuple[int, int] | None:
    """The pid and start of a process that has the mark in its environment, if one still runs."""
    seen: set[str] = set()
    # One that forks and exits during a pass leaves a child that only the next listing has.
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
    """It reads as empty for a moment during exec."""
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
    if pidfd is not None:
        poller = select.poll()
        poller.register(pidfd, select.POLLIN)
        poller.poll()
        return
    while _start_of(pid) == started:
        time.sleep(_POLL_SECONDS)

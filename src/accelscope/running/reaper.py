"""Runs the reaper, the process that starts a run's command and outlives all of its descendants.

The reaper is the command's parent and a subreaper (PR_SET_CHILD_SUBREAPER in prctl(2)), so even a
daemon stays its descendant. It holds the claims and the caps folder until it has no child left. It
blocks every signal and moves to a session of its own, so a signal to the job never ends it.

It reports to `accelscope run`, its parent, by sending a message and then SIGCHLD. It carries on
unchanged if that process is killed. The command inherits the claims too, in case both are killed.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import json
import os
import select
import signal
import socket
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from accelscope.host.claims import keep_across_exec, name_reaper, rename_claimant
from accelscope.host.files import Host
from accelscope.host.procfs import stat_of
from accelscope.host.sockets import close_all
from accelscope.model.plan import SliceError
from accelscope.running import caps
from accelscope.vendors.common.limiter import Cap

# The kinds of message. STOPPED has the signal, and ENDED has the fields of `CommandExit`.
STARTED, NOT_CAPPED, NOT_STARTED = "started", "not capped", "not started"
STOPPED, CONTINUED, ENDED = "stopped", "continued", "ended"
_PR_SET_CHILD_SUBREAPER = 36
_WAKE_MILLISECONDS = 50


class CommandSpec(NamedTuple):
    """What the reaper is to run, and the state of signals that the command must inherit."""

    command: Sequence[str]
    environment: Mapping[str, str]
    blocked: Sequence[int]
    ignored: Sequence[int]
    tag: str
    claims: list[int]  # Descriptors that the reaper inherits.
    caps: caps.CapRequest | None


class CommandExit(NamedTuple):
    """How the command ended."""

    status: int  # As waitpid gives it.
    remaining_pid: int | None = None  # A descendant that still runs.
    refusals: int | None = None


def become_subreaper() -> None:
    """Makes orphaned descendants the children of this process, instead of init's."""
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "becoming a subreaper")


def child_of(parent: int) -> int | None:
    """Returns the oldest running child of a process."""
    host = Host()
    stats = ((stat_of(host, name), name) for name in host.names("/proc") if name.isdecimal())
    own = [
        (s.start_ticks, int(n)) for s, n in stats if s and s.parent == parent and not s.is_zombie
    ]
    return min(own)[1] if own else None


def main(arguments: list[str]) -> NoReturn:
    """The entry point. The arguments are the channel's descriptor and the parent's pid."""
    channel = _Channel(int(arguments[0]), int(arguments[1]))
    order = channel.receive_order()
    for descriptor in order.claims:
        os.set_inheritable(descriptor, False)
    folder = None
    try:
        become_subreaper()
        name_reaper(order.tag, order.claims)
        folder = order.caps and caps.create_folder(order.caps, order.environment)
        pid = _start(order, {**order.environment, **(folder.variables if folder else {})})
    except (SliceError, OSError) as error:
        _let_go(order, folder)
        if isinstance(error, OSError):
            channel.send(NOT_STARTED, error.errno, error.filename)
        else:
            channel.send(NOT_CAPPED, str(error))
        os._exit(1)
    _detach([channel.descriptor, *order.claims, *([folder.lock] if folder else [])])
    channel.send(STARTED, pid, folder and folder.path)
    status = _wait_for(pid, channel)
    refusals = folder and caps.refusals_in(folder.path)
    remaining = _next_child(order.claims)
    if remaining is None:  # The next command may start as soon as `run` has ended.
        _let_go(order, folder)
    channel.send(ENDED, *CommandExit(status, remaining, refusals))
    if remaining is not None:
        while remaining is not None:
            os.wait()
            remaining = _next_child(order.claims)
        _let_go(order, folder)
    os._exit(0)


class _Channel:
    """The reaper's end of the socket to `accelscope run`."""

    def __init__(self, descriptor: int, parent: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        self._socket = socket.socket(fileno=descriptor)
        self._parent = parent
        self._may_be_stopped = False

    def receive_order(self) -> CommandSpec:
        with self._socket.makefile("rb") as lines:
            order = CommandSpec(*json.loads(lines.readline()))
        if order.caps is None:
            return order
        manufacturer, cards, library = order.caps
        request = caps.CapRequest(manufacturer, [Cap(*each) for each in cards], library)
        return order._replace(caps=request)

    def send(self, kind: str, *values: Any) -> None:
        """Sends a message. After STOPPED the parent stops itself, so the next one must wake it."""
        poller = select.poll()
        poller.register(self.descriptor, select.POLLIN)
        with contextlib.suppress(OSError):
            self._socket.sendall(json.dumps([kind, *values]).encode() + b"\n")
            self._signal(signal.SIGCHLD)
            # The parent may not have stopped yet, and answers once it is past that point.
            while self._may_be_stopped:
                if poller.poll(_WAKE_MILLISECONDS):
                    self._socket.recv(1)
                    break
                self._signal(signal.SIGCONT)
        self._may_be_stopped = kind == STOPPED

    def _signal(self, number: int) -> None:
        if os.getppid() != self._parent:
            raise ProcessLookupError
        os.kill(self._parent, number)


def _start(order: CommandSpec, environment: Mapping[str, str]) -> int:
    """Starts the command in the caller's process group, or raises the OSError of its exec."""
    (report, reporter), (gate, opener) = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.close(opener)
            os.read(gate, 1)
            keep_across_exec(order.claims)
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_IGN if number in order.ignored else signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, order.blocked)
            os.execvpe(order.command[0], list(order.command), environment)
        except OSError as error:
            os.write(reporter, b"%d" % (error.errno or errno.ENOEXEC))
        finally:
            os._exit(127)
    os.setsid()
    for number in signal.sigpending():  # These were sent to the group before the command existed.
        os.kill(pid, number)
    rename_claimant(order.claims, pid)
    close_all([reporter, gate, opener])
    with open(report, "rb") as file:
        if code := file.read():
            os.waitpid(pid, 0)
            raise OSError(int(code), os.strerror(int(code)))
    return pid


def _detach(kept: Sequence[int]) -> None:
    """Lets go of the caller's files and folder, so that no reader of its pipes is kept waiting."""
    os.chdir("/")
    for descriptor in map(int, Host().names("/proc/self/fd") or range(256)):
        if descriptor not in kept:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def _wait_for(command: int, channel: _Channel) -> int:
    """Reaps children until the command ends, and reports each time that it stops or continues."""
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED | os.WCONTINUED)
        if pid != command:
            continue
        if os.WIFSTOPPED(status):
            channel.send(STOPPED, os.WSTOPSIG(status))
        elif os.WIFCONTINUED(status):
            channel.send(CONTINUED)
        else:
            return status


def _next_child(claims: list[int]) -> int | None:
    """Reaps the children that have ended. Names one that remains as the claimant, and returns it.

    The result is 0 if a child remains that /proc does not show, and None if none remains.
    """
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            if pid := child_of(os.getpid()):
                with contextlib.suppress(OSError):
                    rename_claimant(claims, pid)
                return pid
            if not os.waitpid(-1, os.WNOHANG)[0]:
                return 0
        except ChildProcessError:
            return None


def _let_go(order: CommandSpec, folder: caps.CapsFolder | None) -> None:
    if folder:
        caps.remove_folder(folder.path)
    close_all(order.claims)

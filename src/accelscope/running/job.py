"""Starts a run's command through a reaper, and stands in for the command until it ends."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from accelscope.host.children import python_command
from accelscope.host.claims import Claims, name_reaper
from accelscope.model.plan import SliceError
from accelscope.running import caps, reaper
from accelscope.running.reaper import CommandExit, CommandSpec
from accelscope.running.signals import CATCHABLE, Signals
from accelscope.selection.launch import find_marked_process


def run_command(
    command: Sequence[str],
    environment: Mapping[str, str],
    claims: Claims,
    request: caps.CapRequest | None,
    on_start: Callable[[int, int], None],
) -> CommandExit:
    """Runs the command to its end, and releases this process's hold on the claims.

    `on_start` gets the pids of the reaper and the command. Raises SliceError if the caps cannot be
    set up, and OSError if the command cannot be started, with no file name if its exec failed.
    """
    reaper.become_subreaper()
    if request:
        claims.name_library(caps.library_hash(request))
    ours, theirs = socket.socketpair()
    with ours, Signals() as signals:
        with theirs:
            reaper_pid = _start_reaper(theirs.fileno(), claims.descriptors)
        signals.start_detector()
        order = CommandSpec(
            *(command, dict(environment), signals.blocked, signals.ignored),
            *(claims.tag, claims.descriptors, request),
        )
        claims.name_claimant(None)  # The claims themselves are kept, in case the reaper is killed.
        try:
            messages = _Messages(ours)
            messages.send(json.dumps(order).encode() + b"\n")
            pid, folder = _started(messages.next())
            on_start(reaper_pid, pid)
            ending = _follow(pid, messages, signals)
            if ending is None:
                return _replace_reaper(reaper_pid, pid, folder, claims, signals)
            if ending.remaining_pid is None:
                os.waitpid(reaper_pid, 0)
            return ending
        finally:
            claims.release()


class _Messages:
    """This process's end of the socket to the reaper."""

    def __init__(self, channel: socket.socket) -> None:
        self.descriptor = channel.fileno()
        self._channel = channel

    def send(self, content: bytes) -> None:
        with contextlib.suppress(ConnectionError):
            self._channel.sendall(content)

    def next(self) -> list[Any] | None:
        """Waits for a message, and reads no further. Returns None if the reaper has ended."""
        line = b""
        with contextlib.suppress(ConnectionError):
            while not line.endswith(b"\n") and (more := self._channel.recv(1)):
                line += more
        return json.loads(line) if line.endswith(b"\n") else None


def _start_reaper(channel: int, claims: Sequence[int]) -> int:
    """Starts the reaper in a new interpreter, since a fork must not copy a reading's threads."""
    command = [*python_command(reaper.__name__, "main"), str(channel), str(os.getpid())]
    for descriptor in (channel, *claims):
        os.set_inheritable(descriptor, True)
    try:
        return os.posix_spawn(command[0], command, os.environ, setsigmask=CATCHABLE)
    finally:
        for descriptor in (channel, *claims):
            os.set_inheritable(descriptor, False)


def _started(message: list[Any] | None) -> tuple[int, str | None]:
    """Returns the command's pid and its caps folder from the reaper's first message."""
    if message is None:
        raise OSError(0, "it ended before it had started the command", "the reaper")
    kind, *values = message
    if kind == reaper.NOT_CAPPED:
        raise SliceError(values[0])
    if kind == reaper.NOT_STARTED:
        raise OSError(values[0], os.strerror(values[0]), values[1])
    return values[0], values[1]


def _follow(pid: int, messages: _Messages, signals: Signals) -> CommandExit | None:
    """Passes signals on until the command ends. Returns None if the reaper ends first."""
    while True:
        ready = _wait(signals.descriptor, messages.descriptor)
        if messages.descriptor not in ready:
            signals.pass_on(pid)
        elif (message := messages.next()) is None:
            return None
        elif message[0] == reaper.ENDED:
            return CommandExit(*message[1:])
        elif message[0] == reaper.STOPPED:
            signals.pass_on(pid)  # The Ctrl-Z that stopped the command is not for later.
            if not _wait(messages.descriptor, seconds=0):
                signals.stop_like_the_command(message[1])
            messages.send(b".")
            if _wait(messages.descriptor, seconds=0):  # The command has gone on already.
                signals.pass_on(pid, but=signal.SIGCONT)


def _replace_reaper(
    reaper_pid: int, pid: int, folder: str | None, claims: Claims, signals: Signals
) -> CommandExit:
    """Does the work of a reaper that was killed. Its children have become this process's."""
    os.waitpid(reaper_pid, 0)
    claims.name_claimant(pid)
    name_reaper(claims.tag, [])
    while True:
        changed, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
        if not changed:
            _wait(signals.descriptor)
            signals.pass_on(pid)
        elif os.WIFSTOPPED(status):
            signals.stop_like_the_command(os.WSTOPSIG(status))
        else:
            break
    refusals = caps.refusals_in(folder) if folder else None
    if folder and not find_marked_process(os.fsencode(os.path.basename(folder)), 0):
        caps.remove_folder(folder)
    return CommandExit(status, None, refusals)


def _wait(*descriptors: int, seconds: float | None = None) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [ready for ready, _ in poller.poll(None if seconds is None else seconds * 1000)]

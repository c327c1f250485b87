"""Sending a signal to the process on the screen, and never to a later holder of its pid."""

from __future__ import annotations

import errno
import os
import signal

from accelscope.attribution.process import boot_time, read_stat, start_text
from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Process

SIGNALS = {
    signal.SIGTERM: "ask it to end",
    signal.SIGINT: "interrupt it, as Ctrl-C does",
    signal.SIGKILL: "end it at once",
    signal.SIGHUP: "hang up",
    signal.SIGSTOP: "pause it",
    signal.SIGCONT: "let it go on",
    signal.SIGUSR1: "whatever the program has chosen",
    signal.SIGUSR2: "whatever the program has chosen",
}


def send(process: Process, number: signal.Signals) -> str:
    """Returns what happened, in words."""
    return try_to_send(process, number) or f"Sent {number.name} to {process.pid}."


def try_to_send(process: Process, number: signal.Signals) -> str | None:
    """Returns why the signal was not sent, or None if it was."""
    if isinstance(process.start_time, Absent):
        return f"Nothing was sent: {process.start_time.detail}."
    gone = f"Nothing was sent: process {process.pid} has ended, or is of another pid namespace."
    try:
        # Opened first: whatever the check then finds, the signal can reach only this process.
        folder = os.open(f"/proc/{process.pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not _is_the_same(process):
                return gone
            _signal(folder, process.pid, number)
        finally:
            os.close(folder)
    except (FileNotFoundError, ProcessLookupError):
        return gone
    except OSError as error:
        return f"Nothing was sent to {process.pid}: {error.strerror}."
    return None


def _is_the_same(process: Process) -> bool:
    """By our own /proc, whatever the host root is, since that is where the signal goes."""
    host = Host()
    stat = read_stat(host, process.pid)
    return not isinstance(stat, Absent) and start_text(boot_time(host), stat) == process.start_time


def _signal(folder: int, pid: int, number: signal.Signals) -> None:
    try:
        signal.pidfd_send_signal(folder, number)
    except (AttributeError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOSYS:
            raise
        os.kill(pid, number)  # Before Linux 5.1, only the check just made guards it.

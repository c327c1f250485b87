"""Sends a signal to a listed process, and never to a later process that reuses its pid."""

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
    """Sends the signal, and returns a message that says what happened."""
    return try_to_send(process, number) or f"Sent {number.name} to {process.pid}."


def try_to_send(process: Process, number: signal.Signals) -> str | None:
    """Sends the signal. Returns None on success, or else why it was not sent."""
    if isinstance(process.start_time, Absent):
        return f"Nothing was sent: {process.start_time.detail}."
    gone = f"Nothing was sent: process {process.pid} has ended, or is of another pid namespace."
    try:
        # Open /proc/PID before the check, so that the signal can reach only the checked process.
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
    """Whether the pid still has the start time that the snapshot gave it.

    This reads the local /proc, whatever the host root is, since the signal goes to a local pid.
    """
    host = Host()
    stat = read_stat(host, process.pid)
    return not isinstance(stat, Absent) and start_text(boot_time(host), stat) == process.start_time


def _signal(folder: int, pid: int, number: signal.Signals) -> None:
    try:
        signal.pidfd_send_signal(folder, number)
    except (AttributeError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOSYS:
            raise
        # Linux before 5.1 has no pidfd, so only the start-time check guards this.
        os.kill(pid, number)

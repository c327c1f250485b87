"""Finds each process's program (argv[0]) for the `process_name` field.

A snapshot joins the arguments with spaces, so it does not show where a path with spaces ends.
"""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.attribution.process import strings
from accelscope.attribution.timed_reads import TimedReader
from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Process

_TIMEOUT_SECONDS = 1.0


class Programs:
    """Rereads a command line from /proc, with a timeout, if it contains a space."""

    def __init__(self, host: Host) -> None:
        self._reader: TimedReader[int, list[str]] = TimedReader(
            "a command line", lambda pid: strings(host, pid, "cmdline"), _TIMEOUT_SECONDS
        )

    def of(self, processes: Sequence[Process]) -> list[str | Absent]:
        unclear = (p.pid for p in processes if isinstance(p.command, str) and " " in p.command)
        arguments = self._reader.read_all(unclear)
        return [_program(process, arguments.get(process.pid)) for process in processes]


def _program(process: Process, arguments: list[str] | Absent | None) -> str | Absent:
    command = process.command
    if isinstance(command, Absent):
        return process.name
    first = arguments[0].strip(" ") if isinstance(arguments, list) and arguments else ""
    # Trust the new read only if it matches the snapshot, since the pid may have been reused.
    return first if first and command.startswith(first) else command.partition(" ")[0]

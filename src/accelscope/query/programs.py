"""A process's program as it was started. A snapshot's command line does not show where it ends."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.attribution.patience import Asker
from accelscope.attribution.process import strings
from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Process

_PATIENCE_SECONDS = 1.0


class Programs:
    def __init__(self, host: Host) -> None:
        self._asker: Asker[int, list[str]] = Asker(
            "a command line", lambda pid: strings(host, pid, "cmdline"), _PATIENCE_SECONDS
        )

    def of(self, processes: Sequence[Process]) -> list[str | Absent]:
        unclear = (p.pid for p in processes if isinstance(p.command, str) and " " in p.command)
        arguments = self._asker.ask(unclear)
        return [_program(process, arguments.get(process.pid)) for process in processes]


def _program(process: Process, arguments: list[str] | Absent | None) -> str | Absent:
    command = process.command
    if isinstance(command, Absent):
        return process.name
    first = arguments[0].strip(" ") if isinstance(arguments, list) and arguments else ""
    # The pid may be another process's by now.
    return first if first and command.startswith(first) else command.partition(" ")[0]

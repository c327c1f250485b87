"""Prints a command's results and messages, and defines the errors that end a command.

A closed pipe never changes a command's exit status.
"""

from __future__ import annotations

import contextlib
import io
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from accelscope.model.verdict import Outcome


class WrongUsage(Exception):
    """The command line is wrong. The message is printed, and the exit status is 2."""


class Failed(Exception):
    """The command cannot continue. The message is printed, and the exit status is 1."""


def warn(message: str) -> None:
    """Prints a message on stderr, with control characters escaped."""
    from accelscope.model.text import inert

    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(f"accelscope: {inert(message)}", file=sys.stderr, flush=True)


class _Stream(io.FileIO):
    """A standard stream that discards writes once the reader has closed the pipe."""

    is_abandoned = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self.is_abandoned else super().write(data)
        except BrokenPipeError:
            self.is_abandoned = True
            return len(data)


_streams: dict[str, _Stream] = {}


def ignore_closed_pipes() -> None:
    """Makes every write to stdout and stderr succeed after the reader has closed the pipe.

    The command then runs to its end and returns its own status. A command that prints in an endless
    loop stops when `has_reader` turns false.
    """
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        if old is not None and old is getattr(sys, f"__{name}__"):
            raw = _streams[name] = _Stream(old.fileno(), "w", closefd=False)
            by_line = old.line_buffering or old.write_through
            new = io.TextIOWrapper(io.BufferedWriter(raw), old.encoding, old.errors, None, by_line)
            setattr(sys, name, new)


def has_reader() -> bool:
    """False once a write to stdout has found the pipe closed."""
    return "stdout" not in _streams or not _streams["stdout"].is_abandoned


def discard_output() -> None:
    """Discards all further output, since Python would retry a failed write at exit."""
    if "stdout" in _streams:
        _streams["stdout"].is_abandoned = True


def write(text: str) -> None:
    """Writes to stdout at once, so that it stays in order with messages on stderr."""
    sys.stdout.write(text)
    sys.stdout.flush()


def conclude(
    outcome: Outcome, document: dict[str, Any] | None = None, width: int | None = None
) -> int:
    """Prints the verdict as the last line, and returns the exit status.

    With a `document`, stdout gets that as JSON with the key `verdict`, and the line goes to
    stderr unless the command passed. A `width` breaks the line between words.
    """
    import json  # Imported late, to keep the table's start-up fast.

    from accelscope.model.text import inert, wrapped

    if document is None:
        line = inert(str(outcome), ascii_only=sys.stdout.encoding.lower() != "utf-8")
        write("\n".join(wrapped(line, width) if width else [line]) + "\n")
    else:
        write(json.dumps(document | {"verdict": outcome.verdict.value}, indent=2) + "\n")
        if outcome.verdict.exit_status:
            warn(str(outcome))
    return outcome.verdict.exit_status

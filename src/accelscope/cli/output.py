"""Prints a command's results, so that a closed pipe never changes its exit status."""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING, Any

from accelscope.cli.errors import warn
from accelscope.model.text import inert

if TYPE_CHECKING:
    from accelscope.model.verdict import Outcome


def write(text: str) -> bool:
    """Writes to stdout at once. If the reader has gone, drops the text and returns False."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        discard_output()
        return False
    return True


def discard_output() -> None:
    """Sends all further output to /dev/null, since Python flushes stdout once more as it ends."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def conclude(outcome: Outcome, document: dict[str, Any] | None = None) -> int:
    """Prints the verdict as the last line, and returns the exit status.

    With a `document`, stdout gets that as JSON with the key `verdict`, and the line goes to
    stderr unless the command passed.
    """
    if document is None:
        write(inert(str(outcome), ascii_only=sys.stdout.encoding.lower() != "utf-8") + "\n")
    else:
        write(json.dumps(document | {"verdict": outcome.verdict.value}, indent=2) + "\n")
        if outcome.verdict.exit_status:
            warn(str(outcome))
    return outcome.verdict.exit_status

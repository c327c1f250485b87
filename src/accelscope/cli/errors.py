"""How a command says that it cannot go on."""

from __future__ import annotations

import contextlib
import sys


class WrongUsage(Exception):
    """Exit status 2."""


class Failed(Exception):
    """Exit status 1."""


def warn(message: str) -> None:
    from accelscope.model.text import inert

    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(f"accelscope: {inert(message)}", file=sys.stderr, flush=True)

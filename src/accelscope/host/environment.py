"""The environment as our caller gave it."""

from __future__ import annotations

import contextlib
import os

from accelscope.host.files import read_bytes


def callers_environment() -> dict[str, str]:
    """In the C locale, Python sets LC_CTYPE for itself as it starts (PEP 538). This undoes that."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError):
        entries = read_bytes("/proc/self/environ").split(b"\0")
        environment.pop("LC_CTYPE", None)
        for entry in entries:
            if entry.startswith(b"LC_CTYPE="):
                environment["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return environment

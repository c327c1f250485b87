"""Finding a vendor's library without running any of its code."""

from __future__ import annotations

import ctypes
import errno
import os
from collections.abc import Sequence

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason


def candidates(sonames: Sequence[str], directories: Sequence[str]) -> list[str]:
    """Bare names first, so that the dynamic loader and LD_LIBRARY_PATH decide."""
    folders = [folder for entry in directories for folder in _expand(entry)]
    return [*sonames, *(f"{folder}/{name}" for folder in folders for name in sonames)]


def _expand(directory: str) -> list[str]:
    """`$NAME/lib` counts only where NAME is set. `/a/b-*/lib` is each such, the last first."""
    if directory.startswith("$"):
        variable, slash, rest = directory[1:].partition("/")
        return [os.environ[variable] + slash + rest] if os.environ.get(variable) else []
    start, star, rest = directory.partition("*")
    if not star:
        return [directory]
    parent, _, prefix = start.rpartition("/")
    names = Host().names(parent)
    return [f"{parent}/{name}{rest}" for name in reversed(names) if name.startswith(prefix)]


def why_missing(sonames: Sequence[str], directories: Sequence[str]) -> Absent | None:
    """None if some candidate exists. Vendors that are not installed then cost no worker."""
    # Our own loader read LD_LIBRARY_PATH at our start, and a worker's reads it as it is now.
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        if any(os.path.exists(f"{folder}/{name}") for name in sonames):
            return None
    refusals = []
    for name in candidates(sonames, directories):
        if "/" in name:
            if os.path.exists(name):
                return None
            continue
        try:
            # With RTLD_NOLOAD the loader searches as usual and then maps nothing. It fails
            # either way, and only its message tells a missing file from an unloaded one.
            ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
        except OSError as error:
            if os.strerror(errno.ENOENT) in str(error):
                refusals.append(str(error))
                continue
        return None
    folders = [folder for entry in directories for folder in _expand(entry)]
    places = f" or in {', '.join(folders)}" if folders else ""
    return Absent(
        Reason.NO_LIBRARY,
        f"{sonames[0]} was not found on the loader's path{places} ({refusals[0]})",
    )

"""Defines and validates the sampler's settings, for both the command line and the Python API."""

from __future__ import annotations

import os
from collections.abc import Callable

from accelscope.model.tuples import NamedTuple
from accelscope.workers import start_times

DEFAULT_TIMEOUT = start_times.DEFAULT_TIMEOUT
BASELINE_SECONDS = 0.2
SHORTEST_SECONDS, LONGEST_SECONDS = 0.001, 86_400.0


class Settings(NamedTuple):
    """How a `Sampler` reads the machine."""

    host_root: str = "/"
    timeout: float = DEFAULT_TIMEOUT
    slow_figures: bool = False
    long_running: bool = False
    # Start workers by fork. Safe only in a program with no thread or open driver.
    fork: bool = False
    manufacturers: tuple[str, ...] = ()  # If any is given, other vendors' drivers are left alone.
    state_dir: str | None = None  # Where the ledger of slices is, if not in its usual place.
    extra_figures: tuple[str, ...] = ()  # What a query asks for beyond the snapshot, by name.
    wake: tuple[str, ...] = ()  # The backends whose sleeping cards are read, which wakes them.
    log: Callable[[str], None] | None = None  # Receives a message when a driver is slow to start.
    keeps_call_logs: bool = True  # Of readings that have finished. Only a diagnosis needs them.


def checked_seconds(value: float | str) -> float:
    """Parses a timeout or an interval, such as 5 or 500ms. Raises ValueError if out of range."""
    try:
        seconds = float(value)
    except ValueError:
        from accelscope.model.times import duration_seconds

        seconds = duration_seconds(str(value))
    if not SHORTEST_SECONDS <= seconds <= LONGEST_SECONDS:
        raise ValueError(f"{value} is not from {SHORTEST_SECONDS} to {LONGEST_SECONDS:g} seconds")
    return seconds


def checked_folder(value: str | os.PathLike[str]) -> str:
    """Returns the absolute path of a folder that need not exist yet, or raises ValueError."""
    path = os.fspath(value)
    if not path or (os.path.exists(path) and not os.path.isdir(path)):
        raise ValueError(f"{path!r} is not a directory")
    return os.path.abspath(path)


def checked_root(value: str | os.PathLike[str]) -> str:
    """Validates the host root.

    A mistyped root would otherwise look like a machine with no cards.
    """
    path = os.fspath(value)
    if not os.path.isdir(path):
        problem = "is not a directory" if os.path.exists(path) else "does not exist"
        raise ValueError(f"the host root {path!r} {problem}")
    if not os.access(path, os.X_OK):
        raise ValueError(f"this user may not enter the host root {path!r}")
    return path

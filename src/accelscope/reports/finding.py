"""From the paths that a user names to the files that may be reports."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

AnyPath = str | os.PathLike[str]
Paths = AnyPath | Iterable[AnyPath]


class Found(NamedTuple):
    path: Path
    must_be_report: bool  # It was named by the user, or has a report's name.
    trouble: str | None = None


def listed(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [*map(Path, paths)]


def find(paths: Paths) -> Iterator[Found]:
    """Each file once, however many paths or links lead to it."""
    seen: set[str] = set()
    given = listed(paths)
    for path in sorted(given, key=os.path.isdir):
        waiting = [Found(path, must_be_report=True)]
        while waiting:
            found = waiting.pop()
            if (real := os.path.realpath(found.path)) in seen:
                continue
            seen.add(real)
            if not os.path.isdir(found.path):
                yield found
                continue
            try:
                waiting += reversed(_entries(found.path))
            except OSError as error:
                yield found._replace(trouble=f"it cannot be listed: {error.strerror}")


def beside(path: Path) -> list[Found]:
    try:
        return [found for found in _entries(path.parent) if not os.path.isdir(found.path)]
    except OSError:
        return []


def _entries(folder: Path) -> list[Found]:
    """Hidden names are passed over: .git, macOS's ._ files, a Kubernetes volume's ..data."""
    paths = [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    return [
        Found(path, path.name.lower().startswith(("box", "card-")))
        for path in sorted(paths, key=os.path.isdir)
        if path.suffix.lower() == ".json" or os.path.isdir(path)
    ]

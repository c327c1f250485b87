"""Finds report files under the paths that a user names, and reads them as untrusted JSON."""

from __future__ import annotations

import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from accelscope.reports.format import NUMBER_LIMIT, Json, ReportError

MOST_BYTES = 4 << 20
MOST_DEPTH = 32
_ESCAPE, _STRING = re.compile(r"\\.", re.DOTALL), re.compile(r'"[^"]*"')
_NOT_BRACKETS = re.compile(r"[^][{}]+")
AnyPath = str | os.PathLike[str]
Paths = AnyPath | Iterable[AnyPath]


class Found(NamedTuple):
    """A file that may be a report, or a folder with the error from listing it."""

    path: Path
    must_be_report: bool  # It was named by the user, or has a report's name.
    error: str | None = None


def listed(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [*map(Path, paths)]


def find(paths: Paths) -> Iterator[Found]:
    """Yields each candidate file under the paths once, however many paths or links lead to it."""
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
                yield found._replace(error=f"it cannot be listed: {error.strerror}")


def beside(path: Path) -> list[Found]:
    """Lists the JSON files in the same folder as `path`."""
    try:
        return [found for found in _entries(path.parent) if not os.path.isdir(found.path)]
    except OSError:
        return []


def _entries(folder: Path) -> list[Found]:
    """Lists a folder's JSON files and subfolders.

    Hidden names are skipped, such as .git, macOS's ._ files and a Kubernetes volume's ..data.
    """
    paths = [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    return [
        Found(path, path.name.lower().startswith(("box", "card-")))
        for path in sorted(paths, key=os.path.isdir)
        if path.suffix.lower() == ".json" or os.path.isdir(path)
    ]


def read_text(path: Path, most_bytes: int = MOST_BYTES, may_be_pipe: bool = False) -> str:
    """Reads a regular file of limited size, or raises `ReportError`."""
    try:
        # Opening a named pipe would otherwise wait for a writer.
        descriptor = os.open(path, os.O_RDONLY | (0 if may_be_pipe else os.O_NONBLOCK))
        try:
            mode = os.fstat(descriptor).st_mode
            if not (stat.S_ISREG(mode) or (may_be_pipe and stat.S_ISFIFO(mode))):
                raise ReportError("it is not a regular file")
            with open(descriptor, "rb", closefd=False) as file:
                raw = file.read(most_bytes + 1)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ReportError(f"it cannot be read: {error.strerror}") from None
    if len(raw) > most_bytes:
        raise ReportError(f"it is larger than the limit of {most_bytes >> 20} MiB")
    try:
        return raw.decode(json.detect_encoding(raw))  # PowerShell saves as UTF-16.
    except UnicodeDecodeError as error:
        raise ReportError(f"it is not UTF-8 text (byte {error.start})") from None


def parse(text: str) -> Any:
    """Parses JSON strictly, or raises `ReportError`.

    It refuses deep nesting, duplicate keys, non-finite or very large numbers, and lone surrogates.
    """
    if not text.strip():
        raise ReportError("it is empty")
    brackets = _NOT_BRACKETS.sub("", _STRING.sub("", _ESCAPE.sub("", text)))
    if any(depth > MOST_DEPTH for depth in accumulate(1 if b in "[{" else -1 for b in brackets)):
        raise ReportError(f"it is nested deeper than the limit of {MOST_DEPTH} levels")
    try:
        document = json.loads(
            text,
            object_pairs_hook=_object,
            parse_constant=_refuse_constant,
            parse_float=_float,
            parse_int=_integer,
        )
        json.dumps(document, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise ReportError(f"it is not JSON: {error}") from None
    except UnicodeEncodeError:
        raise ReportError("it holds a lone surrogate, which is not Unicode text") from None
    return document


def quoted(value: object) -> str:
    """Formats a value as short JSON, for an error message."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 72 else f"{text[:69]}..."


def _object(pairs: list[tuple[str, Any]]) -> Json:
    members: Json = {}
    for key, value in pairs:
        if key in members:
            raise ReportError(f"it has the duplicate key {quoted(key)}")
        members[key] = value
    return members


def _refuse_constant(text: str) -> NoReturn:
    raise ReportError(f"it holds the non-finite number {text[:40]}")


def _float(text: str) -> float:
    number = float(text)
    if abs(number) == float("inf"):
        _refuse_constant(text)
    if abs(number) >= NUMBER_LIMIT:
        raise ReportError(f"it holds the number {text[:40]}, and the limit is 2^53")
    return number


def _integer(text: str) -> int:
    return int(_float(text))  # Exact below the limit, and quick however many digits there are.

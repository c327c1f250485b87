"""Files that are either whole or not there."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    with _written_aside(path, content, mode) as aside:
        aside.replace(path)


def create_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Raises FileExistsError if the name is taken, even by a dangling link."""
    with _written_aside(path, content, mode) as aside:
        try:
            os.link(aside, path)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS):
                raise
            _write_new(path, content, mode)  # A file system with no hard links.


@contextlib.contextmanager
def _written_aside(path: Path, content: bytes, mode: int) -> Iterator[Path]:
    aside = path.parent / f".accelscope-{os.urandom(8).hex()}.tmp"
    try:
        _write_new(aside, content, mode)
        yield aside
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            aside.unlink()


def _write_new(path: Path, content: bytes, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())

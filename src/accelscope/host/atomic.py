"""Writes files atomically: after a kill or a power cut, a file is whole or as it was before."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator

_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)
# A folder may be writable but not readable, and some file systems cannot sync a folder.
_CANNOT_SYNC = (errno.EACCES, errno.EINVAL, errno.EOPNOTSUPP)


def replace_file(
    path: str | os.PathLike[str], content: bytes, mode: int | None = None, draft: str | None = None
) -> None:
    """Writes a temporary file (the draft) beside `path`, and renames it to `path`.

    `mode` applies whatever the umask is. Without a mode, the umask decides. The draft gets a random
    hidden name, unless the caller is the only writer and gives a fixed name.
    """
    with _drafted(os.fspath(path), content, mode, draft) as written:
        os.replace(written, path)


def create_file(path: str | os.PathLike[str], content: bytes, mode: int | None = None) -> None:
    """Like `replace_file`, but raises FileExistsError if the name is taken, even by a link."""
    with _drafted(os.fspath(path), content, mode, None) as written:
        try:
            os.link(written, path)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            _write_new(os.fspath(path), content, mode)


def replace_state_file(path: str, content: bytes, mode: int = 0o644) -> None:
    """Replaces a file that the caller has locked. Repeated kills leave at most one draft behind."""
    replace_file(path, content, mode, draft_of(path))


def draft_of(path: str) -> str:
    """Returns the fixed name of a state file's draft."""
    return f"{path}.draft"  # Container runtimes read only .json and .yaml files.


def remove_file(path: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def make_folder(path: str, mode: int = 0o755) -> None:
    """Creates a folder and its parents, whatever the umask, so that other users can enter them."""
    if not os.path.isdir(path):
        make_folder(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
        if not os.path.isdir(path):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
        os.chmod(path, mode)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextlib.contextmanager
def _drafted(path: str, content: bytes, mode: int | None, draft: str | None) -> Iterator[str]:
    """Yields the written draft, and removes it afterwards. A failed write names `path`."""
    folder = os.path.dirname(path) or "."
    if draft:
        remove_file(draft)  # A writer that was killed may have left it.
    else:
        draft = os.path.join(folder, f".accelscope-{os.urandom(8).hex()}.tmp")
    try:
        _write_new(draft, content, mode)
        yield draft
        _sync_folder(folder)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def _write_new(path: str, content: bytes, mode: int | None) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(path, flags, 0o666 if mode is None else mode), "wb") as file:
        file.write(content)
        file.flush()
        # Only add what the umask took away: a file system without modes refuses any chmod.
        if mode is not None and mode & ~os.fstat(file.fileno()).st_mode:
            os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())


def _sync_folder(path: str) -> None:
    try:
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise

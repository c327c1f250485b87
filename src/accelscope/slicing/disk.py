"""Files that a kill or a power cut leaves whole, and locks that end with their holder."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Iterator

from accelscope.model.plan import SliceError

_POLL_SECONDS = 0.02


class Busy(SliceError):
    """Another process holds the lock."""


class DiskFull(SliceError):
    """A file could not be written for lack of room."""


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def make_folder(path: str, mode: int = 0o755) -> None:
    """Whatever the umask: a container's user and `status` both have to get in."""
    if not os.path.isdir(path):
        make_folder(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
        if not os.path.isdir(path):
            raise SliceError(f"{path} is not a directory")
        os.chmod(path, mode)


def replace_file(path: str, content: bytes, mode: int = 0o644) -> None:
    """The caller holds a lock that covers `path`, so the name of the draft can be a fixed one."""
    draft = draft_of(path)
    remove_file(draft)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        remove_file(draft)
        raise OSError(error.errno, error.strerror, path) from None
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def draft_of(path: str) -> str:
    return f"{path}.draft"  # Runtimes read only .json and .yaml.


def remove_file(path: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


@contextlib.contextmanager
def open_lock(path: str) -> Iterator[int]:
    make_folder(os.path.dirname(path))
    # Whoever can open the file can hold it, so other users cannot.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(path: str, patience: float) -> Iterator[int]:
    """A child that is handed the descriptor holds the lock too, for as long as it lives."""
    with open_lock(path) as descriptor:
        give_up = time.monotonic() + patience
        while not took_flock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() >= give_up:
                raise Busy(f"another accelscope holds {path}")
            time.sleep(_POLL_SECONDS)
        yield descriptor


def took_flock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

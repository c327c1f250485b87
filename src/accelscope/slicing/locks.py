"""The locks that changes to slices take: one for each card, and a brief one for the ledger's file.

All are on `ledger.lock`, so none needs room on the disk. A card's lock is a range of one byte,
which belongs to the open file and so is shared with a worker. Version 0.1 takes the whole file
with flock() and assumes that it is alone. A shared flock() keeps it and us apart.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import struct
import time
from collections.abc import Callable, Iterator

from accelscope.host.atomic import make_folder
from accelscope.host.files import Host
from accelscope.model.plan import CardRef, SliceError
from accelscope.model.snapshot import label_of
from accelscope.model.text import inert

_POLL_SECONDS = 0.02
_QUIET_SECONDS = 1.0  # A shorter wait is not worth a message.
_WRITE_TIMEOUT_SECONDS = 60  # Nobody calls a driver while holding that lock.
_FLOCK = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, pid.
# A holder describes itself in one of the file's slots, for those who wait.
_SLOTS, _SLOT_BYTES = 4096, 256


class Busy(SliceError):
    """Another process holds the lock."""


class Locks:
    """Opens locks in the name of `command`. `tell` is given a line about each long wait."""

    def __init__(
        self, path: str, timeout: float, command: str, log: Callable[[str], None] | None
    ) -> None:
        self._path = path
        self._timeout = timeout
        self._command = command
        self._log = log

    @contextlib.contextmanager
    def on_card(self, card: CardRef) -> Iterator[int]:
        """A child that is handed the descriptor holds the lock too, for as long as it lives."""
        with open_lock(self._path) as descriptor:
            began = time.monotonic()
            self._wait(lambda: self._try_shared_flock(descriptor, card), began, self._timeout)
            for key in _keys_of(card):  # Always in this order, so no two wait for each other.
                self._take(descriptor, key, label_of(card), began, self._timeout)
            yield descriptor

    def add_card(self, descriptor: int, card: CardRef) -> None:
        """Raises Busy at once, since the card's holder may be waiting for the one that we have."""
        for key in _keys_of(card):
            self._take(descriptor, key, label_of(card), time.monotonic(), 0)

    @contextlib.contextmanager
    def on_name(self, name: str) -> Iterator[None]:
        """For something that the cards share. No worker inherits it."""
        with open_lock(self._path) as descriptor:
            timeout = max(self._timeout, _WRITE_TIMEOUT_SECONDS)
            self._take(descriptor, name, name, time.monotonic(), timeout)
            yield

    def _try_shared_flock(self, descriptor: int, card: CardRef) -> str | None:
        if try_flock(descriptor, fcntl.LOCK_SH):
            return None
        pid = _flock_holder(descriptor)
        who = f"pid {pid}" if pid else "another process"
        return (
            f"{label_of(card)} cannot be changed while {who} holds {self._path} for all cards, "
            "as earlier versions of accelscope do"
        )

    def _take(self, descriptor: int, key: str, what: str, began: float, timeout: float) -> None:
        number = int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:7], "big")
        slot = number % _SLOTS * _SLOT_BYTES

        def try_lock() -> str | None:
            try:
                request = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, number, 1, 0)
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)
            except (BlockingIOError, PermissionError):
                return f"{what} is held by {_holder(descriptor, slot, number)}"
            return None

        self._wait(try_lock, began, timeout)
        note = json.dumps([number, os.getpid(), _own_namespace(), self._command[:120]])
        with contextlib.suppress(OSError):  # The disk may be full.
            os.pwrite(descriptor, note.encode().ljust(_SLOT_BYTES)[:_SLOT_BYTES], slot)

    def _wait(self, try_lock: Callable[[], str | None], began: float, timeout: float) -> None:
        log = self._log
        while why := try_lock():
            waited = time.monotonic() - began
            if waited >= timeout:
                raise Busy(f"{why}; gave up after {timeout:g} s" if timeout else why)
            if log and waited >= _QUIET_SECONDS:
                log(f"waiting for up to {timeout:g} s: {why}")
                log = None
            time.sleep(_POLL_SECONDS)


def _keys_of(card: CardRef) -> tuple[str, str]:
    """Its id and its place, because a card whose UUID cannot be read goes by its place."""
    return f"id {card.id}", f"place {card.manufacturer} {card.bus_address or card.index}"


def _holder(descriptor: int, slot: int, number: int) -> str:
    try:
        noted, pid, namespace, command = json.loads(os.pread(descriptor, _SLOT_BYTES, slot))
    except (OSError, ValueError, TypeError):
        noted = None
    if noted != number:
        return "another accelscope"
    if namespace != _own_namespace():
        return inert(f"`{command}` (pid {pid} of another pid namespace)")
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return inert(f"a call that `{command}` (pid {pid}, now ended) left stuck in the driver")
    except PermissionError:
        pass
    return inert(f"`{command}` (pid {pid})")


def _own_namespace() -> str | None:
    return Host().link("/proc/self/ns/pid")


def _flock_holder(descriptor: int) -> int | None:
    """From /proc/locks, whose rows are `1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF`."""
    text, inode = Host().text("/proc/locks"), os.fstat(descriptor).st_ino
    for row in map(str.split, text.splitlines() if isinstance(text, str) else ()):
        if row[1:4] == ["FLOCK", "ADVISORY", "WRITE"] and row[5].endswith(f":{inode}"):
            return max(int(row[4]), 0)
    return None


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
def locked(path: str, timeout: float) -> Iterator[int]:
    """A child that is handed the descriptor holds the lock too, for as long as it lives."""
    with open_lock(path) as descriptor:
        deadline = time.monotonic() + timeout
        while not try_flock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() >= deadline:
                raise Busy(f"another accelscope holds {path}")
            time.sleep(_POLL_SECONDS)
        yield descriptor


def try_flock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

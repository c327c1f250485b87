"""Serializes changes to slices, with one lock for each card and a short one for the ledger.

All locks are on the file `ledger.lock`, so none needs disk space. A card's lock is a one-byte open
file description (OFD) lock, so a worker that inherits the descriptor shares it. Version 0.1 takes
an exclusive flock() on the whole file and assumes that it is alone. This version therefore also
takes a shared flock(), so that the two never run together.

`locked` is a plain exclusive flock() on any file, for preflight and `reclaim`.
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
_WRITE_TIMEOUT_SECONDS = 60  # No driver is called while the ledger's lock is held.
_FLOCK = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, pid.
# A lock's holder writes its pid and command into a slot of the file, for waiters to report.
_SLOTS, _SLOT_BYTES = 4096, 256


class Busy(SliceError):
    """Another process holds the lock."""


class Locks:
    """Takes locks in the lock file.

    Waiting processes are told that `command` holds the lock. `log` gets a line about each long
    wait.
    """

    def __init__(
        self, path: str, timeout: float, command: str, log: Callable[[str], None] | None
    ) -> None:
        self._path = path
        self._timeout = timeout
        self._command = command
        self._log = log

    @contextlib.contextmanager
    def on_card(self, card: CardRef) -> Iterator[int]:
        """Locks a card.

        A child that inherits the yielded descriptor holds the lock until it exits.
        """
        with open_lock(self._path) as descriptor:
            began = time.monotonic()
            self._wait(lambda: self._try_shared_flock(descriptor, card), began, self._timeout)
            for key in _keys_of(card):  # A fixed order prevents deadlock.
                self._take(descriptor, key, label_of(card), began, self._timeout)
            yield descriptor

    def add_card(self, descriptor: int, card: CardRef) -> None:
        """Locks another card, or raises Busy at once: its holder may be waiting for the first."""
        for key in _keys_of(card):
            self._take(descriptor, key, label_of(card), time.monotonic(), 0)

    @contextlib.contextmanager
    def on_name(self, name: str) -> Iterator[None]:
        """Locks something that all cards share, such as the ledger.

        No worker inherits this lock.
        """
        with open_lock(self._path) as descriptor:
            timeout = max(self._timeout, _WRITE_TIMEOUT_SECONDS)
            self._take(descriptor, name, name, time.monotonic(), timeout)
            yield

    def _try_shared_flock(self, descriptor: int, card: CardRef) -> str | None:
        """Takes the shared flock() that excludes version 0.1. Returns why that failed, or None."""
        if try_flock(descriptor, fcntl.LOCK_SH):
            return None
        pid = _flock_holder(descriptor)
        who = f"pid {pid}" if pid else "another process"
        return (
            f"{label_of(card)} cannot be changed while {who} holds {self._path} for all cards, "
            "as earlier versions of accelscope do"
        )

    def _take(self, descriptor: int, key: str, what: str, began: float, timeout: float) -> None:
        """Locks the byte that `key` hashes to, and records this process as its holder."""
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
        """Retries `try_lock`, which returns why it failed, until it succeeds or time runs out."""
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
    """Returns a card's lock keys: its id, and its position in case its UUID cannot be read."""
    return f"id {card.id}", f"place {card.manufacturer} {card.bus_address or card.index}"


def _holder(descriptor: int, slot: int, number: int) -> str:
    """Describes a lock's holder from the note in its slot."""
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
    """Returns the pid that holds an exclusive flock() on the file.

    The rows of /proc/locks are `1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF`.
    """
    text, inode = Host().text("/proc/locks"), os.fstat(descriptor).st_ino
    for row in map(str.split, text.splitlines() if isinstance(text, str) else ()):
        if row[1:4] == ["FLOCK", "ADVISORY", "WRITE"] and row[5].endswith(f":{inode}"):
            return max(int(row[4]), 0)
    return None


@contextlib.contextmanager
def open_lock(path: str) -> Iterator[int]:
    """Opens a lock file, creating it if needed, without locking it."""
    make_folder(os.path.dirname(path))
    # Anyone who can open the file can lock it, so only its owner may.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(path: str, timeout: float) -> Iterator[int]:
    """Holds an exclusive flock(). A child that inherits the descriptor holds it until it exits."""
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

"""Finds the processes that call out from core/channel.c, and talks with each."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import select
from collections.abc import Iterator
from pathlib import Path

_MOST_NEW_IDS = 2000  # A beacon that is missed comes again.


class Gone(Exception):
    """The process has ended, or the machine has."""


class Client:
    """One library in one process. Paths are opened by that process, as it sees them."""

    def __init__(self, pid: int, requests: int, replies: int, closing: int) -> None:
        self.pid = pid
        self.vendor = self.soname = ""
        self._requests, self._replies, self._closing = requests, replies, closing
        self._unread = b""
        self._kept: list[int] = []

    def greet(self) -> None:
        self._send("-")  # Any line tells the beacon that it was seen.
        _, self.vendor, self.soname = self.receive().split()

    def receive(self) -> str:
        while b"\n" not in self._unread:
            self._wait(self._requests, select.POLLIN)
            if not (more := os.read(self._requests, 4096)):
                raise Gone
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return os.fsdecode(line)

    def answer(self, *parts: int | str | bytes) -> None:
        """Numbers, and at most one text and one run of bytes."""
        for blob in (part for part in parts if isinstance(part, bytes)):
            self._send(f"b{len(blob)}", blob)
        numbers = " ".join(f"{part:d}" for part in parts if isinstance(part, int))
        self._send(f"={numbers}" + "".join(f" |{part}" for part in parts if isinstance(part, str)))

    def has_ended(self) -> bool:
        poll = select.poll()
        poll.register(self._requests, select.POLLHUP)
        return bool(poll.poll(0))

    def close(self) -> None:
        for fd in (self._requests, self._replies, *self._kept):
            os.close(fd)

    def say(self, line: str) -> None:
        """On the process's stderr."""
        self._send(f"s{line}")

    def crash(self) -> None:
        self._send("k")

    def getenv(self, name: str) -> str | None:
        self._send(f"e{name}")
        line = self.receive()
        return line[1:] if line.startswith("+") else None

    def open(self, path: str, flags: int) -> int:
        """A descriptor of ours, closed when the process ends."""
        with self._borrowed(path, flags) as link:
            self._kept.append(os.open(link, flags & ~os.O_CREAT))
        return self._kept[-1]

    def text(self, path: str) -> str | None:
        with contextlib.suppress(OSError), self._borrowed(path, os.O_RDONLY) as link:
            return Path(link).read_bytes().decode(errors="replace")
        return None

    def exists(self, path: str) -> bool:
        with contextlib.suppress(OSError), self._borrowed(path, os.O_PATH):
            return True
        return False

    def may_open(self, node: str, number: int) -> bool:
        """ENXIO comes after the device cgroup's check: it only says that no driver is there."""
        try:
            with self._borrowed(node, os.O_PATH) as link:
                if os.stat(link).st_rdev != number:
                    return False
            with self._borrowed(node, os.O_RDWR):
                return True
        except OSError as error:
            return error.errno == errno.ENXIO

    def hold(self, node: str) -> None:
        self._open(node, os.O_PATH | os.O_NOFOLLOW)

    def mapped(self, name: str) -> str | None:
        """The path at which the process has a file of this name mapped."""
        maps = Path(f"/proc/{self.pid}/maps").read_text(errors="replace")
        found = re.search(rf"(?m) (/(?:.*/)?{re.escape(name)})(?: \(deleted\))?$", maps)
        return found[1] if found else None

    def container(self) -> str | None:
        """A name for the process's container. None if it has the host's /dev."""
        if os.path.samefile(f"/proc/{self.pid}/root/dev", "/dev"):
            return None
        return os.readlink(f"/proc/{self.pid}/ns/mnt")

    @contextlib.contextmanager
    def _borrowed(self, path: str, flags: int) -> Iterator[str]:
        theirs = self._open(path, flags)
        try:
            yield f"/proc/{self.pid}/fd/{theirs}"
        finally:
            self._send(f"c{theirs}")

    def _open(self, path: str, flags: int) -> int:
        self._send(f"o{flags} {path}")
        if (fd := int(self.receive())) < 0:
            raise OSError(-fd, os.strerror(-fd), path)
        return fd

    def _send(self, line: str, blob: bytes = b"") -> None:
        rest = memoryview(os.fsencode(line) + b"\n" + blob)
        while rest:
            self._wait(self._replies, select.POLLOUT)
            try:
                rest = rest[os.write(self._replies, rest) :]
            except BrokenPipeError:
                raise Gone from None

    def _wait(self, fd: int, event: int) -> None:
        poll = select.poll()
        poll.register(fd, event)
        poll.register(self._closing, select.POLLIN)
        if self._closing in dict(poll.poll()):
            raise Gone


class Lookout:
    """Reads the name of each thread born since the last look, in any namespace below ours."""

    def __init__(self, machine: str, closing: int) -> None:
        self._beacon = re.compile(rf"{machine} ([0-9a-f]+) ([0-9a-f]+)\n")
        self._closing = closing
        self._last = _newest_id()
        self._known: set[tuple[int, int]] = set()

    def births(self) -> range:
        earlier, self._last = self._last, _newest_id()
        first = earlier + 1 if earlier <= self._last else 1  # The numbers wrap around.
        return range(first, self._last + 1)[-_MOST_NEW_IDS:]

    def callers(self, threads: range) -> Iterator[Client]:
        for thread in threads:
            with contextlib.suppress(OSError):  # Most are gone already.
                with open(f"/proc/{thread}/comm", errors="replace") as name:
                    found = self._beacon.fullmatch(name.read())
                if found and (client := self._connect(thread, *found.groups())):
                    yield client

    def _connect(self, thread: int, requests: str, replies: str) -> Client | None:
        status = Path(f"/proc/{thread}/status").read_text(errors="replace")
        pid = int(status.partition("Tgid:")[2].split()[0])
        reading, writing = (f"/proc/{pid}/fd/{int(fd, 16)}" for fd in (requests, replies))
        if (line := (pid, os.stat(reading).st_ino)) in self._known:
            return None
        with contextlib.ExitStack() as undo:
            ours = os.open(reading, os.O_RDONLY | os.O_NONBLOCK)
            undo.callback(os.close, ours)
            client = Client(pid, ours, os.open(writing, os.O_WRONLY | os.O_NONBLOCK), self._closing)
            undo.pop_all()
        self._known.add(line)
        return client


def _newest_id() -> int:
    with open("/proc/loadavg", "rb") as file:
        return int(file.read().split()[-1])

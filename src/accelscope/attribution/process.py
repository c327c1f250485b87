"""Reads one process's files in /proc (Documentation/filesystems/proc.rst)."""

from __future__ import annotations

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator

from accelscope.attribution.cgroup import Placement, parse_cgroup
from accelscope.host.files import Host, as_text, read_bytes, why_failed
from accelscope.host.procfs import SEE_OTHERS, Stat, open_files, parse_stat
from accelscope.model.absent import Absent, Reason
from accelscope.model.tuples import NamedTuple
from accelscope.model.units import utc_text

MAX_COMMAND_BYTES = 4096
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_MAX_STAT_BYTES = 4096
_MAX_CGROUP_BYTES = 65_536


class Findings:
    """What has been read about one process.

    The fields are filled in file by file, so that earlier results survive a file that blocks.
    """

    __slots__ = (
        "command",
        "devices",
        "directory",
        "is_named",
        "placement",
        "read_at",
        "stat",
        "uid",
    )

    def __init__(self, until_read: Absent) -> None:
        self.stat: Stat | Absent = until_read
        self.read_at = 0.0
        self.is_named = False  # Whether the fields below were asked for.
        self.uid: int | Absent = until_read
        self.placement: Placement | Absent = until_read
        self.devices: frozenset[str] | Absent = until_read
        self.directory: str | Absent = until_read
        self.command: str | Absent = until_read


class Wanted(NamedTuple):
    """Which of a process's files to read."""

    names: Callable[[Stat], bool]  # Whether to read more than the stat file.
    devices: bool
    command: bool


def read_stat(host: Host, pid: int) -> Stat | Absent:
    try:
        return parse_stat(read_bytes(f"{host.root}/proc/{pid}/stat", cut_at=_MAX_STAT_BYTES))
    except OSError as error:
        return why_unread(f"/proc/{pid}", error)


def boot_time(host: Host) -> int | Absent:
    text = host.text("/proc/stat")
    if isinstance(text, Absent):
        return text
    seconds = f"\n{text}".partition("\nbtime ")[2].partition("\n")[0].strip()
    if seconds.isascii() and seconds.isdecimal() and len(seconds) < 12:
        return int(seconds)
    return Absent(Reason.UNSUPPORTED, "/proc/stat has no btime")


def start_text(booted: int | Absent, stat: Stat) -> str | Absent:
    """Returns the process's start time as a UTC timestamp."""
    if isinstance(booted, Absent):
        return booted
    return utc_text(booted + stat.start_ticks / TICKS_PER_SECOND)


def why_unread(what: str, error: OSError, folder: int | None = None) -> Absent:
    """Turns an error from reading /proc into a reason.

    A missing file means that the process has exited, unless `folder` shows that it is still alive:
    a sandbox's /proc lacks some files.
    """
    lives = folder is not None and os.access("comm", os.F_OK, dir_fd=folder)
    if error.errno in (errno.ENOENT, errno.ESRCH) and not lives:
        return Absent(Reason.EXITED, "the process ended after the driver listed it")
    return why_failed(what, error, SEE_OTHERS)


def read_process(host: Host, pid: int, wanted: Wanted, findings: Findings) -> None:
    """Fills in `findings` through one directory fd, so a reused pid cannot mix in its files."""
    try:
        folder = os.open(f"{host.root}/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        findings.stat = why_unread(f"/proc/{pid}", error)
        return
    try:
        stat = parse_stat(read_bytes("stat", folder, _MAX_STAT_BYTES))
        findings.is_named = not isinstance(stat, Absent) and wanted.names(stat)
        findings.read_at, findings.stat = time.monotonic(), stat
        if findings.is_named:
            findings.uid = _uid(folder, pid)
            findings.placement = _placement(folder, pid)
            findings.directory = _directory(folder, pid)
            if wanted.devices:
                findings.devices = _devices(folder, pid)
            if wanted.command:
                findings.command = _command(folder, pid)
    except OSError as error:
        findings.stat = why_unread(f"/proc/{pid}/stat", error, folder)
    finally:
        os.close(folder)


def _uid(folder: int, pid: int) -> int | Absent:
    try:
        status = b"\n" + read_bytes("status", folder, _MAX_STAT_BYTES)
        return int(status.partition(b"\nUid:")[2].split(None, 1)[0])
    except OSError as error:
        return why_unread(f"/proc/{pid}/status", error, folder)
    except (IndexError, ValueError):
        return Absent(Reason.INVALID_DATA, "its status file names no user")


def _placement(folder: int, pid: int) -> Placement | Absent:
    try:
        return parse_cgroup(as_text(read_bytes("cgroup", folder, _MAX_CGROUP_BYTES)))
    except OSError as error:
        return why_unread(f"/proc/{pid}/cgroup", error, folder)


def _command(folder: int, pid: int) -> str | Absent:
    try:
        command = read_bytes("cmdline", folder, MAX_COMMAND_BYTES)
    except OSError as error:
        return why_unread(f"/proc/{pid}/cmdline", error, folder)
    text = as_text(command.replace(b"\0", b" ")).strip(" ")
    return text or Absent(Reason.UNSUPPORTED, "a zombie or a kernel thread has no command line")


def _directory(folder: int, pid: int) -> str | Absent:
    """Reads the cwd link without following it, since a dead NFS mount would block."""
    try:
        return as_text(os.readlink(b"cwd", dir_fd=folder))
    except OSError as error:
        return why_unread(f"/proc/{pid}/cwd", error, folder)


def _devices(folder: int, pid: int) -> frozenset[str] | Absent:
    """Returns the files under /dev that the process has open."""
    try:
        table = os.open("fd", os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)
        try:
            return frozenset(to for _, to in open_files(table) if to.startswith("/dev/"))
        finally:
            os.close(table)
    except OSError as error:
        return why_unread(f"/proc/{pid}/fd", error, folder)


def ancestors(host: Host, pid: int, generations: int = 32) -> Iterator[tuple[int, Stat]]:
    """Yields the pid and stat of each ancestor, nearest first, without init."""
    stat = read_stat(host, pid)
    for _ in range(generations):
        if isinstance(stat, Absent) or stat.parent <= 1:
            return
        pid = stat.parent
        stat = read_stat(host, pid)
        if not isinstance(stat, Absent):
            yield pid, stat


def strings(host: Host, pid: int, file: str) -> list[str]:
    """Returns the NUL-separated parts of cmdline or environ, or [] if the file is unreadable."""
    with contextlib.suppress(OSError):
        return as_text(read_bytes(f"{host.root}/proc/{pid}/{file}")).split("\0")
    return []

"""Reads a process's ancestors, environment and mounts from /proc.

These reveal the jobs and containers that have no cgroup of their own.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from accelscope.attribution.process import read_stat, strings, why_unread
from accelscope.host.files import Host, as_text, read_bytes
from accelscope.host.procfs import Stat, status_of
from accelscope.model.absent import Absent
from accelscope.model.tuples import NamedTuple

_MAX_GENERATIONS = 64
_FIRST_MOUNTS_BYTES = 1024


class Member(NamedTuple):
    """One process of the tree."""

    pid: int
    stat: Stat


class ProcessTree:
    """A cached view of /proc, so that an ancestor of many processes is read only once."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._mounts: dict[str, dict[str, str]] = {}
        self._stats: dict[int, Stat | Absent] = {}
        self._ancestors: dict[int, list[Member]] = {}  # By the pid of the nearest.

    def lineage(self, member: Member) -> list[Member]:
        """Returns the process and its ancestors, nearest first, without init."""
        if (ancestors := self._ancestors.get(pid := member.stat.parent)) is None:
            ancestors = []
            while len(ancestors) < _MAX_GENERATIONS - 1 and (found := self._member(pid)):
                ancestors.append(found)
                pid = found.stat.parent
            self._ancestors[member.stat.parent] = ancestors
        return [member, *ancestors]

    def lineage_of_session(self, line: list[Member]) -> list[Member]:
        """Appends the session leader's lineage, which an orphaned process still belongs to."""
        oldest = line[-1]
        leader = oldest.stat.session != oldest.pid and self._member(oldest.stat.session)
        return line + self.lineage(leader) if leader else line

    @cached_property
    def all_processes(self) -> list[Member]:
        pids = (int(name) for name in self.host.names("/proc") if name.isdecimal())
        return list(filter(None, map(self._member, pids)))

    def named(self, name: str) -> Iterator[int]:
        return (member.pid for member in self.all_processes if member.stat.name == name)

    def uid(self, pid: int) -> int | None:
        """Returns the real uid, which stays root while a daemon acts as another user."""
        found = re.match("[0-9]+", status_of(self.host, pid).get("Uid", ""))
        return int(found[0]) if found else None

    def words(self, pid: int) -> list[str]:
        return strings(self.host, pid, "cmdline")

    def environment(self, pid: int) -> dict[str, str] | Absent:
        """Returns the variables that the process started with. Later changes are not visible."""
        try:
            text = as_text(read_bytes(self.host.path(f"/proc/{pid}/environ")))
        except FileNotFoundError:
            return {}
        except OSError as error:
            return why_unread(f"/proc/{pid}/environ", error)
        return {name: value for name, _, value in (v.partition("=") for v in text.split("\0"))}

    def mounts(self, pid: int) -> dict[str, str]:
        """Maps each mount point to its source folder, or is empty if / is a whole file system."""
        key = self.host.link(f"/proc/{pid}/ns/mnt") or str(pid)
        if key not in self._mounts:
            path = self.host.path(f"/proc/{pid}/mountinfo")
            try:
                # A host's table is long, and its first lines already show that / is no subfolder.
                root = _parse_mounts(read_bytes(path, cut_at=_FIRST_MOUNTS_BYTES)).get("/", "/")
                self._mounts[key] = {} if root == "/" else _parse_mounts(read_bytes(path))
            except OSError:
                return {}
        return self._mounts[key]

    def _member(self, pid: int) -> Member | None:
        if pid <= 1:
            return None
        if pid not in self._stats:
            self._stats[pid] = read_stat(self.host, pid)
        stat = self._stats[pid]
        return None if isinstance(stat, Absent) else Member(pid, stat)


def _parse_mounts(table: bytes) -> dict[str, str]:
    rows = (line.split(" ", 5) for line in as_text(table).split("\n"))
    return {row[4]: row[3].replace("\\040", " ") for row in rows if len(row) == 6}


def option(words: list[str], *names: str) -> str | None:
    """Returns the value of the first `NAME VALUE` or `NAME=VALUE` in a command line."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            return (value if equals else following) or None
    return None

"""Keeps a folder equal to a description of it, while other processes read it."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import stat
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from simulator.schema import ScenarioError


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Program:
    content: bytes


@dataclass(frozen=True)
class Folder:
    """Needed only for an empty one: the others follow from their contents."""


@dataclass(frozen=True)
class Hang:
    """A file whose reader waits until it is killed, as in a kernel driver that does not answer."""


@dataclass(frozen=True)
class Device:
    """A character node. Where we may not make one, a link to /dev/zero stands in."""

    number: int


Entry = str | bytes | Link | Program | Folder | Hang | Device
Tree = dict[str, Entry]

STAND_IN = "/dev/zero"

_FOLDER = Folder()
_MAJOR = 120  # Kept for local use, so no node of ours leads to a real card.


def device_number(path: str, minor: int | None = None) -> int:
    return os.makedev(_MAJOR, zlib.crc32(path.encode()) >> 12 if minor is None else minor)


@functools.cache
def may_make_nodes() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            os.mknod(f"{folder}/node", stat.S_IFCHR, device_number(""))
        except PermissionError:
            return False
    return True


class Mirror:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: Tree = {}

    def sync(self, tree: Tree) -> None:
        """Writes in the tree's order, each file by a rename, and removes the rest afterwards."""
        wanted = _with_folders(tree)
        old, self._written = self._written, wanted
        stale = [path for path in old if path not in wanted]
        changed = [path for path, entry in wanted.items() if old.get(path) != entry]
        # Where a folder turns into a link, its old paths would lead out of the tree.
        if reshaped := [p for p in changed if p in old and _FOLDER in (old[p], wanted[p])]:
            self._remove([*stale, *reshaped], old)
            stale = []
        for path in changed:
            self._write(f"{self._folder}/{path}", wanted[path])
        self._remove(stale, old)

    def _remove(self, paths: list[str], old: Tree) -> None:
        for path in sorted(paths, reverse=True):
            remove = shutil.rmtree if old[path] == _FOLDER else os.unlink
            with contextlib.suppress(FileNotFoundError):
                remove(f"{self._folder}/{path}")

    def _write(self, path: str, entry: Entry) -> None:
        if isinstance(entry, Folder):
            os.makedirs(path, exist_ok=True)
            return
        aside = f"{self._folder}/.next"
        if isinstance(entry, Link):
            os.symlink(entry.target, aside)
        elif isinstance(entry, Hang):
            os.mkfifo(aside, 0o644)
        elif isinstance(entry, Device) and may_make_nodes():
            os.mknod(aside, stat.S_IFCHR, entry.number)
            os.chmod(aside, 0o666)
        elif isinstance(entry, Device):
            os.symlink(STAND_IN, aside)
        else:
            content = entry.content if isinstance(entry, Program) else entry
            mode = 0o755 if isinstance(entry, Program) else 0o644
            with open(os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(os.fsencode(content))
        os.replace(aside, path)


def _with_folders(tree: Tree) -> Tree:
    complete: Tree = {}
    for path, entry in tree.items():
        parts = path.split("/")
        if not {"", ".", ".."}.isdisjoint(parts):
            raise ScenarioError(f"{path!r} is not a plain path")
        for depth in range(1, len(parts)):
            parent = "/".join(parts[:depth])
            # Writing through a link would reach the real machine's files.
            if not isinstance(tree.get(parent, _FOLDER), Folder):
                raise ScenarioError(f"{path} lies under {parent}, which is not a folder")
            complete[parent] = _FOLDER
        complete[path] = entry
    return complete

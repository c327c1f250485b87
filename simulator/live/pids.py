"""A /proc that shows the real processes, and says that it is the initial namespace's."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from simulator.tree import Folder, Link, Tree

_INITIAL = Link("pid:[4026531836]")
_WHOLE = ("stat", "uptime", "mounts", "meminfo", "loadavg")
_PUBLIC = ("stat", "status", "statm", "comm", "cmdline", "cgroup", "mounts", "mountinfo")
_OWN = (*_PUBLIC, "fd", "fdinfo", "uid_map", "root", "ns/mnt")


def fixed(boot_id: str) -> Tree:
    """Claims on cards go by the boot id, so a machine with its own shares none with another."""
    paths = [*_WHOLE, *(f"1/{name}" for name in _PUBLIC), *(f"self/{name}" for name in _OWN)]
    tree: Tree = {f"/proc/{path}": Link(f"/proc/{path}") for path in paths}
    return tree | {
        "/proc/sys/kernel/random/boot_id": f"{boot_id}\n",
        "/proc/1/fd": Folder(),
        "/proc/1/ns/pid": _INITIAL,
        "/proc/self/ns/pid": _INITIAL,
    }


class Links:
    """Processes older than the machine are no part of it, unless its scenario names them."""

    def __init__(self, root: Path) -> None:
        self._folder = root / "proc"
        self._older = _listed("/proc") - {os.getpid()}

    def refresh(self, named: Iterable[int] = ()) -> None:
        real, shown = _listed("/proc"), _listed(self._folder)
        self._older = self._older.intersection(real).difference(named)
        for pid in real - shown - self._older:
            os.symlink(f"/proc/{pid}", self._folder / str(pid))
        for pid in shown - real:
            if (link := self._folder / str(pid)).is_symlink():  # `files` may describe one.
                link.unlink()


def _listed(folder: str | Path) -> set[int]:
    return {int(name) for name in os.listdir(folder) if name.isdecimal()}

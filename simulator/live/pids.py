"""A /proc that shows the real processes, and says that it is the initial namespace's."""

from __future__ import annotations

import os
from pathlib import Path

from simulator.tree import Link, Tree

_INITIAL = Link("pid:[4026531836]")
_WHOLE = ("stat", "uptime", "mounts", "meminfo", "loadavg", "sys/kernel/random/boot_id")
_OWN = (
    *("stat", "status", "statm", "comm", "cmdline", "cgroup", "fd", "fdinfo"),
    *("mounts", "mountinfo", "uid_map", "root", "ns/mnt"),
)


def fixed() -> Tree:
    paths = [*_WHOLE, *(f"{pid}/{name}" for pid in ("1", "self") for name in _OWN)]
    tree: Tree = {f"/proc/{path}": Link(f"/proc/{path}") for path in paths}
    return tree | {"/proc/1/ns/pid": _INITIAL, "/proc/self/ns/pid": _INITIAL}


def link_all(root: Path) -> None:
    real, shown = (set(filter(str.isdecimal, os.listdir(p))) for p in ("/proc", root / "proc"))
    for pid in real - shown:
        os.symlink(f"/proc/{pid}", root / "proc" / pid)
    for pid in shown - real:
        if os.path.islink(root / "proc" / pid):  # A scenario's `files` may describe one.
            os.unlink(root / "proc" / pid)

"""A root filesystem that shows the host's files and can never change them.

A read-only bind is not enough: crun makes a missing mount point through it, on the real root.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from shlex import quote

from accelscope.containers.spec import Spec

KERNELS = ("/proc", "/sys", "/dev")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt")


def mounting(spec: Spec) -> list[str]:
    assert spec.lower is not None
    folder = quote(spec.folder)
    lines = [
        f"mkdir -p {folder}",
        f"mount -t tmpfs -o mode=700 accelscope-preflight {folder}",
        _layer(spec, 0, spec.lower, "root"),
    ]
    if spec.image is not None:
        return lines
    # An overlay ends where another mount begins, so each that matters gets its own.
    needed = _both_spellings(spec.needed_paths)
    wanted = needed | _both_spellings((*_SYSTEM, *spec.wanted_paths))
    ours = os.path.realpath(os.path.dirname(spec.folder))
    for number, point in enumerate(_mount_points(), 1):
        matters = any(_within(path, point) or _within(point, path) for path in wanted)
        if not matters or any(_within(point, other) for other in (*KERNELS, ours)):
            continue
        if os.path.isdir(point):
            line = _layer(spec, number, point, f"root{point}")
        elif os.path.isfile(point):
            line = f"cp -p {quote(point)} {quote(spec.root + point)}"
        else:
            continue
        # Not every filesystem can be a layer.
        lines.append(line if any(_within(path, point) for path in needed) else f"{line} || :")
    return lines


def unmounting(folder: str) -> list[str]:
    """Lazily, which takes the overlays along. Nothing is ever deleted through a mount."""
    return [f"umount -l {quote(folder)}", f"rmdir {quote(folder)}"]


def _layer(spec: Spec, number: int, lower: str, target: str) -> str:
    lower = re.sub(r"([\\,:])", r"\\\1", lower)
    options = f"lowerdir={lower},upperdir=upper{number},workdir=work{number}"
    return (
        f"(cd {quote(spec.folder)} && mkdir -p upper{number} work{number} {quote(target)}"
        f" && mount -t overlay -o {quote(options)} overlay {quote(target)})"
    )


def _both_spellings(paths: Iterable[str]) -> set[str]:
    absolute = [path for path in paths if path.startswith("/")]
    return {*map(os.path.normpath, absolute), *map(os.path.realpath, absolute)} - {"/"}


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _mount_points() -> list[str]:
    """Parents first. An automount that nobody has used is left asleep."""
    with open("/proc/self/mounts", "rb") as table:
        rows = [line.split() for line in table]
    spelled = (row[1] for row in rows if row[2] != b"autofs")
    points = (re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), each) for each in spelled)
    return sorted(set(map(os.fsdecode, points)) - {"/"})

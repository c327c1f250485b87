"""Detects Apptainer, nspawn and Enroot containers, which need no daemon and no cgroup."""

from __future__ import annotations

import os
import re

from accelscope.attribution.cgroup import Placement
from accelscope.attribution.tree import Member, ProcessTree, option
from accelscope.model.absent import Absent, Reason
from accelscope.model.tuples import NamedTuple

APPTAINER_RUNTIMES = ("apptainer", "singularity")
_STARTERS = ("starter", "starter-suid")
_TITLE = r"(Apptainer|Singularity) (?:runtime parent(?:: (.+))?|instance: \S+ \[(.+)\])"


class Container(NamedTuple):
    """A container that was found from a process's ancestors or mounts."""

    runtime: str
    id: str
    name: str | Absent


def container_of(
    tree: ProcessTree, lineage: list[Member], placement: Placement
) -> Container | None:
    """Returns the process's container, or None. `lineage` is the process and its ancestors."""
    pid = lineage[0].pid
    for member in lineage[1:]:
        if member.stat.name in _STARTERS:
            if title := re.fullmatch(_TITLE, " ".join(tree.words(member.pid)).strip()):
                runtime = title[1].lower()
                name = title[2] or title[3] or _image_name(tree, pid, runtime)
                return Container(runtime, placement.container_id or str(member.pid), name)
        elif member.stat.name == "systemd-nspawn" and not placement.runtime:
            return _nspawn(tree.words(member.pid), member.pid)
    if placement.runtime and placement.container_id:
        return Container(
            placement.runtime, placement.container_id, _image_name(tree, pid, placement.runtime)
        )
    return _enroot(tree.mounts(pid))


def _image_name(tree: ProcessTree, pid: int, runtime: str) -> str | Absent:
    variables = tree.environment(pid)
    if isinstance(variables, Absent):
        return variables
    names = (variables.get(f"{runtime.upper()}_{key}") for key in ("NAME", "CONTAINER"))
    name = os.path.basename(next(filter(None, names), "").rstrip("/"))
    return name or Absent(Reason.UNSUPPORTED, f"{runtime} does not name the container's image")


def _nspawn(words: list[str], pid: int) -> Container:
    """Names the container by --machine, or else by its folder or image (systemd-nspawn(1))."""
    image = option(words, "-D", "--directory", "-i", "--image") or ""
    name = option(words, "-M", "--machine") or os.path.basename(image.rstrip("/"))
    if name in ("", ".", ".."):
        unnamed = Absent(Reason.UNSUPPORTED, "systemd-nspawn's arguments do not name the container")
        return Container("nspawn", str(pid), unnamed)
    return Container("nspawn", name.removesuffix(".raw"), name.removesuffix(".raw"))


def _enroot(mounts: dict[str, str]) -> Container | None:
    """Detects Enroot by its mounts: a folder on /, and that folder's .lock on /.lock.

    Enroot leaves no process of its own to look for.
    """
    folder = mounts.get("/", "/")
    if mounts.get("/.lock") != f"{folder}/.lock":
        return None
    return Container("enroot", name := os.path.basename(folder), name)

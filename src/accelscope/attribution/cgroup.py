"""Where /proc/PID/cgroup places a process: container, pod and Slurm job."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

_ID = "[0-9a-f]{64}"
_RUNTIMES = {
    "docker": "docker",
    "libpod": "podman",
    "libpod-payload": "podman",
    "cri-containerd": "containerd",
    "nerdctl": "containerd",
    "crio": "crio",
}
# With colons, a runtime has left systemd's slice:prefix:name unexpanded.
_NAMED = rf"(?:.*:)?({'|'.join(_RUNTIMES)})[-:]({_ID})(?:\.scope)?"
_POD = r"(?:.*-)?pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?:\.slice.*)?"


class Placement(NamedTuple):
    runtime: str | None = None
    container_id: str | None = None
    pod_uid: str | None = None
    slurm_job: str | None = None
    sluid: str | None = None  # From Slurm 26.05, a job's folder no longer bears its number.
    # 64 hex digits under a parent of the operator's choosing. A runtime's files may confirm it.
    possible_id: str | None = None
    depth: int = 0  # How many containers enclose the process.


NOWHERE = Placement()


@lru_cache(maxsize=1024)
def parse_cgroup(text: str) -> Placement:
    """Reads every line: on v1 and hybrid hosts, some name only the daemon."""
    rows = (line.strip().split(":", 2) for line in text.split("\n"))
    paths = dict.fromkeys(row[2].removesuffix(" (deleted)") for row in rows if len(row) == 3)
    places = sorted(map(_parse_path, paths), key=lambda place: -place.depth)
    if not places:
        return NOWHERE
    # The container is the innermost of any line. The rest may each be on another line.
    pod, job, sluid, possible = (
        next(filter(None, column), None) for column in zip(*(p[2:6] for p in places), strict=True)
    )
    return places[0]._replace(pod_uid=pod, slurm_job=job, sluid=sluid, possible_id=possible)


def _parse_path(path: str) -> Placement:
    place = NOWHERE
    folders = ["", "", *filter(None, path.split("/"))]
    for grandparent, parent, folder in zip(folders, folders[1:], folders[2:], strict=False):
        if "pod" in folder and (pod := re.fullmatch(_POD, folder)):
            place = place._replace(pod_uid=pod[1].replace("_", "-"))
        if container := _container(parent, folder):
            runtime, identity = container
            place = place._replace(runtime=runtime, container_id=identity, depth=place.depth + 1)
        elif len(folder) == 64 and re.fullmatch(_ID, folder):
            place = place._replace(possible_id=folder)
        elif folder.startswith("job_") and _holds_jobs(grandparent, parent):
            if re.fullmatch("job_[0-9]+", folder):
                place = place._replace(slurm_job=folder.removeprefix("job_"))
        elif parent.endswith("slurmstepd.scope") and re.fullmatch("s[0-9A-Z]{13}", folder):
            place = place._replace(sluid=folder)
    return place


def _container(parent: str, folder: str) -> tuple[str | None, str] | None:
    if parent == "lxc":
        return "lxc", folder
    if folder.startswith("lxc.payload.") and (name := folder.removeprefix("lxc.payload.")):
        return "lxc", name
    if len(folder) < 64:
        return None
    if named := re.fullmatch(_NAMED, folder):
        return _RUNTIMES[named[1]], named[2]
    if re.fullmatch(_ID, folder):
        if parent == "docker":
            return "docker", folder
        # After `..`, the parent is hidden by the reader's own cgroup namespace.
        if parent == ".." or re.fullmatch(_POD, parent):
            return None, folder
    return None


def _holds_jobs(grandparent: str, parent: str) -> bool:
    if parent == ".." or re.fullmatch(r"(.+_)?slurmstepd\.scope", parent):
        return True
    return bool(
        re.fullmatch("uid_[0-9]+", parent) and re.fullmatch(r"slurm(_.+)?|\.\.", grandparent)
    )

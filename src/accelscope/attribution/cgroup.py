"""Parses /proc/PID/cgroup to find a process's container, pod and batch job."""

from __future__ import annotations

import re
from functools import lru_cache

from accelscope.model.tuples import NamedTuple

_ID = "[0-9a-f]{64}"
_RUNTIMES = {
    "docker": "docker",
    "libpod": "podman",
    "libpod-payload": "podman",
    "cri-containerd": "containerd",
    "nerdctl": "containerd",
    "crio": "crio",
}
# The form with colons appears when a runtime leaves systemd's slice:prefix:name unexpanded.
_NAMED = rf"(?:.*:)?({'|'.join(_RUNTIMES)})[-:]({_ID})(?:\.scope)?"
_POD = r"(?:.*-)?pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?:\.slice.*)?"
# A user's systemd instance. The user can name the cgroups below it, so they prove no job.
_DELEGATED = r"/user@[0-9]+\.service/.*"
_PBS_ID = r"([0-9]+(?:\[[0-9]+\]|-[0-9]+)?)"
# Each scheduler, a word that the path must hold, and a pattern whose group is the job's id.
_JOBS = (
    ("slurm", "job_", r"/(?:(?:[^/]+_)?slurmstepd\.scope|\.\.)/job_([0-9]+)/"),
    ("slurm", "job_", r"/(?:slurm(?:_[^/]+)?|\.\.)/uid_[0-9]+/job_([0-9]+)/"),
    # Each site chooses the PBS hook's prefix. The next two are layouts from before version 20.
    ("pbs", "/jobid/", rf"\.service/jobid/{_PBS_ID}[./]"),
    ("pbs", "/pbs", rf"/pbs[^/]*\.slice/pbs[^/-]*-{_PBS_ID}\.[^/]+\.slice/"),
    ("pbs", "/pbs", rf"/pbs(?:pro|_jobs)?/{_PBS_ID}[./]"),
    ("pbs", "/torque/", rf"/torque/{_PBS_ID}[./]"),
    ("lsf", "/lsf/", r"/lsf/[^/]+/job\.([0-9]+(?:\[[0-9]+\])?)[./]"),
    # Univa Grid Engine; Son of Grid Engine; Some Grid Engine; Open Cluster Scheduler.
    ("sge", "/UGE/", r"/UGE/([0-9]+)\.[0-9]+/"),
    ("sge", "/sge/", r"/sge/([0-9]+)\.[0-9]+/"),
    ("sge", "/sge-", r"/sge-([0-9]+)\.[0-9]+\.(?:scope|service)/"),
    ("sge", "-jobs.slice/", r"/(?P<top>[^/]+)-jobs\.slice/(?:[^/]+/)?(?P=top)\.([0-9]+)[.-]"),
)
# PBS Professional on cgroup v2: 48213.1 is a job, and 48213.8 is the subjob 48213[7].
_PBS_V2 = r"/pbs[^/]*\.service/jobs/([0-9]+(?:\[[0-9]+\])?)(?:\.([0-9]{1,12})/|[./])"
_SLUID = r"slurmstepd\.scope/(s[0-9A-Z]{13})/"
_CONDOR_SLOT = r"condor[^/]*/(?:[^/]+/)?[^/]*_(slot[0-9]+(?:_[0-9]+)?)@"
# The systemd services in which jobs stay if the scheduler creates no cgroups.
_SERVICES = {
    "slurmd": "slurm",
    **dict.fromkeys(("pbs", "pbs_mom", "torque-mom"), "pbs"),
    **dict.fromkeys(("lsfd", "lsfd-sbatchd", "lsfd-res"), "lsf"),
    **dict.fromkeys(("sgeexecd", "sge_execd", "gridengine-exec"), "sge"),
    "condor": "htcondor",
}
_BOOTED = ("payload", "init.scope", "system.slice", "user.slice")


class Placement(NamedTuple):
    """What a process's cgroup paths say about its container, pod and job."""

    runtime: str | None = None
    container_id: str | None = None
    pod_uid: str | None = None
    job: str | None = None
    scheduler: str | None = None  # Also set for a job's cgroup that lacks the job's id.
    sluid: str | None = None  # From Slurm 26.05, a job's cgroup has this id and not its number.
    slot: str | None = None  # HTCondor names a job's cgroup after its slot.
    service_of: str | None = None  # The scheduler in whose systemd service the process runs.
    # 64 hex digits under a custom cgroup parent: a container id if a runtime's files confirm it.
    possible_id: str | None = None
    depth: int = 0  # How many containers enclose the process.

    @property
    def slurm_job(self) -> str | None:
        return self.job if self.scheduler == "slurm" else None


NOWHERE = Placement()


@lru_cache(maxsize=1024)
def parse_cgroup(text: str) -> Placement:
    """Combines all lines of the file, since on v1 and hybrid hosts some name only the daemon."""
    rows = (line.strip().split(":", 2) for line in text.split("\n"))
    paths = dict.fromkeys(row[2].removesuffix(" (deleted)") for row in rows if len(row) == 3)
    placements = sorted(map(_parse_path, paths), key=lambda placement: -placement.depth)
    if not placements:
        return NOWHERE
    # Take the container from the deepest line. The job and the pod may be on other lines.
    batch = max(placements, key=lambda placement: (bool(placement.job), bool(placement.scheduler)))
    return batch._replace(
        runtime=placements[0].runtime,
        container_id=placements[0].container_id,
        depth=placements[0].depth,
        pod_uid=next((placement.pod_uid for placement in placements if placement.pod_uid), None),
        service_of=next(
            (placement.service_of for placement in placements if placement.service_of), None
        ),
        possible_id=next(
            (placement.possible_id for placement in placements if placement.possible_id), None
        ),
    )


def _parse_path(path: str) -> Placement:
    placement = _job(path)
    folders = ["", *filter(None, path.split("/")), ""]
    for parent, folder, child in zip(folders, folders[1:], folders[2:], strict=False):
        if "pod" in folder and (pod := re.fullmatch(_POD, folder)):
            placement = placement._replace(pod_uid=pod[1].replace("_", "-"))
        if container := _container(parent, folder) or _machine(parent, folder, child):
            runtime, identity = container
            placement = placement._replace(
                runtime=runtime, container_id=identity, depth=placement.depth + 1
            )
        elif len(folder) == 64 and re.fullmatch(_ID, folder):
            placement = placement._replace(possible_id=folder)
    return placement


def _job(path: str) -> Placement:
    """Finds the outermost job in a path, since a user may name the cgroups below a job's."""
    path = _unescaped(f"{path}/")
    if "/user@" in path:
        path = re.sub(_DELEGATED, "/", path)
    found: list[tuple[int, Placement]] = []
    for scheduler, word, pattern in _JOBS:
        if word in path and (job := re.search(pattern, path)):
            found.append((job.end(), Placement(job=job.groups()[-1], scheduler=scheduler)))
    if "/jobs/" in path and (job := re.search(_PBS_V2, path)):
        index = f"[{int(job[2]) - 1}]" if job[2] and int(job[2]) > 1 else ""
        found.append((job.end(), Placement(job=job[1] + index, scheduler="pbs")))
    if "slurmstepd" in path and (job := re.search(_SLUID, path)):
        found.append((job.end(), Placement(scheduler="slurm", sluid=job[1])))
    if "condor" in path and (job := re.search(_CONDOR_SLOT, path)):
        found.append((job.end(), Placement(scheduler="htcondor", slot=job[1])))
    if found:
        return min(found, key=lambda pair: pair[0])[1]
    unit = path.rstrip("/").rpartition("/")[2]
    name = unit.partition(".")[0] if unit.endswith(".service") else ""
    return Placement(service_of=_SERVICES.get(name))


def _unescaped(name: str) -> str:
    r"""Decodes the \xNN escapes that systemd uses for special characters in a unit's name."""
    if "\\x" not in name:
        return name
    return re.sub(r"\\x(?!2f)([2-7][0-9a-f])", lambda code: chr(int(code[1], 16)), name)


def _machine(parent: str, folder: str, child: str) -> tuple[str, str] | None:
    """Recognizes a container that systemd registers as a machine, and returns runtime and name.

    A virtual machine has such a scope too, so the child cgroup is also checked.
    """
    if folder.startswith("systemd-nspawn@") and folder.endswith(".service"):
        name = folder.removeprefix("systemd-nspawn@").removesuffix(".service")
        return ("nspawn", _unescaped(name)) if name and child != "supervisor" else None
    if parent != "machine.slice" or not folder.endswith(".scope"):
        return None
    name = _unescaped(folder.removesuffix(".scope").removeprefix("machine-"))
    if name.startswith("lxc-") and (domain := re.fullmatch("lxc-[0-9]+-(.+)", name)):
        return "lxc", domain[1]  # A container of libvirt's LXC driver.
    is_container = child in _BOOTED if folder.startswith("machine-") else child == "payload"
    return ("nspawn", name) if name and is_container else None


def _container(parent: str, folder: str) -> tuple[str | None, str] | None:
    """Returns the runtime, if known, and the id, if this cgroup folder is a container's."""
    if parent == "lxc":
        return "lxc", folder
    if folder.startswith("lxc.payload.") and (name := folder.removeprefix("lxc.payload.")):
        return "lxc", name
    if parent in ("apptainer", "singularity") and folder.isdecimal():
        return parent, folder
    if folder.startswith(("apptainer-", "singularity-")):
        scope = re.fullmatch(r"([a-z]+)-([0-9]+)\.scope", folder)
        return (scope[1], scope[2]) if scope else None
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

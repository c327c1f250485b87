"""Where /proc/PID/cgroup places a process: container, pod and batch job."""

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
# With colons, a runtime has left systemd's slice:prefix:name unexpanded.
_NAMED = rf"(?:.*:)?({'|'.join(_RUNTIMES)})[-:]({_ID})(?:\.scope)?"
_POD = r"(?:.*-)?pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?:\.slice.*)?"
# A user's own service manager, below which the user names the cgroups.
_DELEGATED = r"/user@[0-9]+\.service/.*"
_PBS_ID = r"([0-9]+(?:\[[0-9]+\]|-[0-9]+)?)"
# Each scheduler, a word that the path must hold, and a pattern whose group is the job's id.
_JOBS = (
    ("slurm", "job_", r"/(?:(?:[^/]+_)?slurmstepd\.scope|\.\.)/job_([0-9]+)/"),
    ("slurm", "job_", r"/(?:slurm(?:_[^/]+)?|\.\.)/uid_[0-9]+/job_([0-9]+)/"),
    # The hook's prefix is the site's to choose. The next two are the layouts before version 20.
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
# The services in which jobs stay if the scheduler makes no cgroups.
_SERVICES = {
    "slurmd": "slurm",
    **dict.fromkeys(("pbs", "pbs_mom", "torque-mom"), "pbs"),
    **dict.fromkeys(("lsfd", "lsfd-sbatchd", "lsfd-res"), "lsf"),
    **dict.fromkeys(("sgeexecd", "sge_execd", "gridengine-exec"), "sge"),
    "condor": "htcondor",
}
_BOOTED = ("payload", "init.scope", "system.slice", "user.slice")


class Placement(NamedTuple):
    runtime: str | None = None
    container_id: str | None = None
    pod_uid: str | None = None
    job: str | None = None
    scheduler: str | None = None  # Also given where the cgroup is a job's and lacks its id.
    sluid: str | None = None  # From Slurm 26.05, a job's folder no longer bears its number.
    slot: str | None = None  # HTCondor names a job's cgroup after its slot.
    service_of: str | None = None  # The scheduler whose own service this is.
    # 64 hex digits under a parent of the operator's choosing. A runtime's files may confirm it.
    possible_id: str | None = None
    depth: int = 0  # How many containers enclose the process.

    @property
    def slurm_job(self) -> str | None:
        return self.job if self.scheduler == "slurm" else None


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
    batch = max(places, key=lambda place: (bool(place.job), bool(place.scheduler)))
    return batch._replace(
        runtime=places[0].runtime,
        container_id=places[0].container_id,
        depth=places[0].depth,
        pod_uid=next((place.pod_uid for place in places if place.pod_uid), None),
        service_of=next((place.service_of for place in places if place.service_of), None),
        possible_id=next((place.possible_id for place in places if place.possible_id), None),
    )


def _parse_path(path: str) -> Placement:
    place = _job(path)
    folders = ["", *filter(None, path.split("/")), ""]
    for parent, folder, child in zip(folders, folders[1:], folders[2:], strict=False):
        if "pod" in folder and (pod := re.fullmatch(_POD, folder)):
            place = place._replace(pod_uid=pod[1].replace("_", "-"))
        if container := _container(parent, folder) or _machine(parent, folder, child):
            runtime, identity = container
            place = place._replace(runtime=runtime, container_id=identity, depth=place.depth + 1)
        elif len(folder) == 64 and re.fullmatch(_ID, folder):
            place = place._replace(possible_id=folder)
    return place


def _job(path: str) -> Placement:
    """The outermost job: what lies below a job's folder may be its user's to name."""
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
    """systemd writes a unit name's special characters as \\xNN."""
    if "\\x" not in name:
        return name
    return re.sub(r"\\x(?!2f)([2-7][0-9a-f])", lambda code: chr(int(code[1], 16)), name)


def _machine(parent: str, folder: str, child: str) -> tuple[str, str] | None:
    """A container that systemd knows as a machine. A virtual machine has such a scope too."""
    if folder.startswith("systemd-nspawn@") and folder.endswith(".service"):
        name = folder.removeprefix("systemd-nspawn@").removesuffix(".service")
        return ("nspawn", _unescaped(name)) if name and child != "supervisor" else None
    if parent != "machine.slice" or not folder.endswith(".scope"):
        return None
    name = _unescaped(folder.removesuffix(".scope").removeprefix("machine-"))
    if name.startswith("lxc-") and (domain := re.fullmatch("lxc-[0-9]+-(.+)", name)):
        return "lxc", domain[1]  # libvirt's.
    is_container = child in _BOOTED if folder.startswith("machine-") else child == "payload"
    return ("nspawn", name) if name and is_container else None


def _container(parent: str, folder: str) -> tuple[str | None, str] | None:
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

"""From a placement to an owner with names."""

from __future__ import annotations

import re

from accelscope.attribution.cgroup import NOWHERE, Placement
from accelscope.attribution.process import ancestors, strings
from accelscope.attribution.runtimes import Names, RuntimeFiles
from accelscope.attribution.users import account
from accelscope.host.files import Host
from accelscope.host.procfs import status_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Owner


def find_owner(host: Host, files: RuntimeFiles, place: Placement, pid: int) -> Owner | None:
    """`pid` is any process that is placed there."""
    identity = place.container_id or place.possible_id
    names: Names | Absent = Names()
    if place.runtime == "lxc":
        names = Names(container=identity)
    elif identity:
        names = files.container(place.runtime, identity, pid, lambda: _homes(host, pid))
    if place.container_id is None and isinstance(names, Names) and names.container:
        place = place._replace(runtime=names.runtime, container_id=identity)
    if place._replace(possible_id=None) == NOWHERE:
        return None
    pod: Names | Absent = Names()
    if place.pod_uid:
        is_named = isinstance(names, Names) and names.pod and names.namespace
        pod = names if is_named else files.pod(place.pod_uid)
    return Owner(
        runtime=place.runtime,
        container_id=place.container_id,
        pod_uid=place.pod_uid,
        namespace=pod if isinstance(pod, Absent) else pod.namespace,
        pod=pod if isinstance(pod, Absent) else pod.pod,
        container=_container_name(names) if place.container_id else None,
        slurm_job=place.slurm_job or (_job_number(host, pid) if place.sluid else None),
        slurm_sluid=place.sluid,
    )


def nameless_owner(place: Placement, why: Absent) -> Owner | Absent:
    """What the cgroup alone says, for when the names cannot be read."""
    if place._replace(possible_id=None) == NOWHERE:
        return why
    return Owner(
        runtime=place.runtime,
        container_id=place.container_id,
        pod_uid=place.pod_uid,
        namespace=why if place.pod_uid else None,
        pod=why if place.pod_uid else None,
        container=why if place.container_id else None,
        slurm_job=place.slurm_job or (why if place.sluid else None),
        slurm_sluid=place.sluid,
    )


def _container_name(names: Names | Absent) -> str | Absent | None:
    return names if isinstance(names, Absent) else names.container


def _homes(host: Host, pid: int) -> list[str]:
    """A rootless container's processes may run as a subordinate uid, but its ancestors do not."""
    cgroup = host.text(f"/proc/{pid}/cgroup")
    uids = [] if isinstance(cgroup, Absent) else re.findall(r"/user-([0-9]+)\.slice", cgroup)
    for ancestor, _ in ancestors(host, pid):
        uids += re.findall("^[0-9]+", status_of(host, ancestor).get("Uid", ""))
    accounts = (account(host, uid) for uid in dict.fromkeys(map(int, uids)) if uid != 0)
    return [found.home for found in accounts if found]


def _job_number(host: Host, pid: int) -> str | Absent:
    """The step daemon's title comes first: a process can rewrite its own environment."""
    for ancestor, stat in ancestors(host, pid):
        if stat.name == "slurmstepd":
            title = " ".join(strings(host, ancestor, "cmdline"))
            if number := re.match(r"slurmstepd: \[([0-9]+)[.\]]", title):
                return number[1]
    for variable in strings(host, pid, "environ"):
        if number := re.fullmatch("SLURM_JOB_ID=([0-9]+)", variable):
            return number[1]
    detail = "the cgroup has only the job's SLUID; CgroupJobIdPaths=yes puts its number there"
    return Absent(Reason.UNSUPPORTED, detail)

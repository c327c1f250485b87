"""From a placement to an owner with names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from accelscope.attribution.cgroup import Placement
from accelscope.attribution.daemonless import STARTED_BY_A_STARTER, Container, container_of
from accelscope.attribution.jobs import Job, Jobs
from accelscope.attribution.process import ancestors
from accelscope.attribution.runtimes import Names, RuntimeFiles
from accelscope.attribution.tree import Member, ProcessTree
from accelscope.attribution.users import account
from accelscope.host.files import Host
from accelscope.host.procfs import status_of
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Owner
from accelscope.model.tuples import NamedTuple

_NAMED_BY_THE_CGROUP = ("lxc", "nspawn")
_NOBODY = Owner(None, None, None, None, None, None, None, None)


class Origin(NamedTuple):
    """What a process's ancestors add to its cgroup."""

    job: Job | None = None
    container: Container | None = None
    ancestors: Sequence[Member] = ()  # The parent first.


def has_names_on_disk(place: Placement) -> bool:
    return bool(place.container_id or place.possible_id or place.pod_uid)


def find_container(host: Host, files: RuntimeFiles, place: Placement, pid: int) -> Owner | None:
    """The container and pod that the cgroup gives. `pid` is any process that is placed there."""
    identity = place.container_id or place.possible_id
    names: Names | Absent = Names()
    if place.runtime in _NAMED_BY_THE_CGROUP:
        names = Names(container=identity)
    elif identity and place.runtime not in STARTED_BY_A_STARTER:
        names = files.container(place.runtime, identity, pid, lambda: _homes(host, pid))
    if place.container_id is None and isinstance(names, Names) and names.container:
        place = place._replace(runtime=names.runtime, container_id=identity)
    pod: Names | Absent = Names()
    if place.pod_uid:
        is_named = isinstance(names, Names) and names.pod and names.namespace
        pod = names if is_named else files.pod(place.pod_uid)
    return _contained(place, names, pod)


def find_origin(tree: ProcessTree, jobs: Jobs, member: Member, place: Placement) -> Origin:
    line = tree.lineage(member)
    job = None if place.job else jobs.job_of(line, place)
    if place.container_id and place.runtime not in STARTED_BY_A_STARTER:
        return Origin(job, None, line[1:])
    return Origin(job, container_of(tree, line, place), line[1:])


def whole_owner(
    place: Placement, contained: Owner | Absent | None, origin: Origin | Absent
) -> Owner | Absent | None:
    """Puts the parts together. Where one could not be read, what the cgroup says still holds."""
    unread = next((part for part in (contained, origin) if isinstance(part, Absent)), None)
    if isinstance(contained, Absent):
        contained = _contained(place, contained, contained)
    owner = contained
    if isinstance(origin, Absent):
        if owner and place.runtime in STARTED_BY_A_STARTER:
            owner = replace(owner, container=origin)
        origin = Origin(Job(place.scheduler, origin) if place.scheduler else None)
    if inner := origin.container:
        owner = replace(
            owner or _NOBODY, runtime=inner.runtime, container_id=inner.id, container=inner.name
        )
    if job := Job(place.scheduler, place.job) if place.scheduler and place.job else origin.job:
        owner = replace(
            owner or _NOBODY,
            job=job.id,
            scheduler=job.scheduler,
            slurm_job=job.id if job.scheduler == "slurm" else None,
            slurm_sluid=place.sluid,
        )
    return owner or unread


def _contained(place: Placement, names: Names | Absent, pod: Names | Absent) -> Owner | None:
    if not (place.container_id or place.pod_uid):
        return None
    names = names if place.container_id else Names()
    pod = pod if place.pod_uid else Names()
    return Owner(
        runtime=place.runtime,
        container_id=place.container_id,
        pod_uid=place.pod_uid,
        namespace=pod if isinstance(pod, Absent) else pod.namespace,
        pod=pod if isinstance(pod, Absent) else pod.pod,
        container=names if isinstance(names, Absent) else names.container,
        slurm_job=None,
        slurm_sluid=None,
    )


def _homes(host: Host, pid: int) -> list[str]:
    """A rootless container's processes may run as a subordinate uid, but its ancestors do not."""
    cgroup = host.text(f"/proc/{pid}/cgroup")
    uids = [] if isinstance(cgroup, Absent) else re.findall(r"/user-([0-9]+)\.slice", cgroup)
    for ancestor, _ in ancestors(host, pid):
        uids += re.findall("^[0-9]+", status_of(host, ancestor).get("Uid", ""))
    accounts = (account(host, uid) for uid in dict.fromkeys(map(int, uids)) if uid != 0)
    return [found.home for found in accounts if found]

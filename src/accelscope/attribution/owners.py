"""Builds a process's `Owner` from its cgroup, the runtimes' files and its ancestors."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from accelscope.attribution.cgroup import Placement
from accelscope.attribution.daemonless import APPTAINER_RUNTIMES, Container, container_of
from accelscope.attribution.jobs import BatchJob, Jobs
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
_EMPTY_OWNER = Owner(None, None, None, None, None, None, None, None)


class Origin(NamedTuple):
    """The job and container that a process's ancestors reveal, where its cgroup does not."""

    job: BatchJob | None = None
    container: Container | None = None
    ancestors: Sequence[Member] = ()  # The parent first.


def has_names_on_disk(placement: Placement) -> bool:
    """Whether the cgroup has a container or pod id to look up in the runtimes' files."""
    return bool(placement.container_id or placement.possible_id or placement.pod_uid)


def find_container(host: Host, files: RuntimeFiles, placement: Placement, pid: int) -> Owner | None:
    """Looks up the names of a cgroup's container and pod. `pid` is any process in the cgroup."""
    identity = placement.container_id or placement.possible_id
    names: Names | Absent = Names()
    if placement.runtime in _NAMED_BY_THE_CGROUP:
        names = Names(container=identity)
    elif identity and placement.runtime not in APPTAINER_RUNTIMES:
        names = files.container(placement.runtime, identity, pid, lambda: _homes(host, pid))
    if placement.container_id is None and isinstance(names, Names) and names.container:
        placement = placement._replace(runtime=names.runtime, container_id=identity)
    pod: Names | Absent = Names()
    if placement.pod_uid:
        is_named = isinstance(names, Names) and names.pod and names.namespace
        pod = names if is_named else files.pod(placement.pod_uid)
    return _contained(placement, names, pod)


def find_origin(tree: ProcessTree, jobs: Jobs, member: Member, placement: Placement) -> Origin:
    """Searches the process's ancestors for a job, and for a container of a daemonless runtime."""
    lineage = tree.lineage(member)
    job = None if placement.job else jobs.job_of(lineage, placement)
    if placement.container_id and placement.runtime not in APPTAINER_RUNTIMES:
        return Origin(job, None, lineage[1:])
    return Origin(job, container_of(tree, lineage, placement), lineage[1:])


def merge_owner(
    placement: Placement, contained: Owner | Absent | None, origin: Origin | Absent
) -> Owner | Absent | None:
    """Merges the cgroup, the container's names and the origin into one owner.

    If a part could not be read, the ids from the cgroup are still reported.
    """
    unread = next((part for part in (contained, origin) if isinstance(part, Absent)), None)
    if isinstance(contained, Absent):
        contained = _contained(placement, contained, contained)
    owner = contained
    if isinstance(origin, Absent):
        if owner and placement.runtime in APPTAINER_RUNTIMES:
            owner = replace(owner, container=origin)
        origin = Origin(BatchJob(placement.scheduler, origin) if placement.scheduler else None)
    if inner := origin.container:
        owner = replace(
            owner or _EMPTY_OWNER,
            runtime=inner.runtime,
            container_id=inner.id,
            container=inner.name,
        )
    if (
        job := BatchJob(placement.scheduler, placement.job)
        if placement.scheduler and placement.job
        else origin.job
    ):
        owner = replace(
            owner or _EMPTY_OWNER,
            job=job.id,
            scheduler=job.scheduler,
            slurm_job=job.id if job.scheduler == "slurm" else None,
            slurm_sluid=placement.sluid,
        )
    return owner or unread


def _contained(placement: Placement, names: Names | Absent, pod: Names | Absent) -> Owner | None:
    if not (placement.container_id or placement.pod_uid):
        return None
    names = names if placement.container_id else Names()
    pod = pod if placement.pod_uid else Names()
    return Owner(
        runtime=placement.runtime,
        container_id=placement.container_id,
        pod_uid=placement.pod_uid,
        namespace=pod if isinstance(pod, Absent) else pod.namespace,
        pod=pod if isinstance(pod, Absent) else pod.pod,
        container=names if isinstance(names, Absent) else names.container,
        slurm_job=None,
        slurm_sluid=None,
    )


def _homes(host: Host, pid: int) -> list[str]:
    """Returns the home folders of the users who may have started a rootless container.

    The container's processes may run as a subordinate uid, so this goes by their systemd slice and
    their ancestors.
    """
    cgroup = host.text(f"/proc/{pid}/cgroup")
    uids = [] if isinstance(cgroup, Absent) else re.findall(r"/user-([0-9]+)\.slice", cgroup)
    for ancestor, _ in ancestors(host, pid):
        uids += re.findall("^[0-9]+", status_of(host, ancestor).get("Uid", ""))
    accounts = (account(host, uid) for uid in dict.fromkeys(map(int, uids)) if uid != 0)
    return [found.home for found in accounts if found]

"""Finds the batch job of a process whose cgroup does not give the job's id.

Any user can set a variable or name a process. So a process counts as part of a job only if a
scheduler's daemon running as root started it, or if it is in a cgroup that only the scheduler puts
processes in.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator

from accelscope.attribution.cgroup import Placement
from accelscope.attribution.tree import Member, ProcessTree
from accelscope.model.absent import Absent, Reason
from accelscope.model.tuples import NamedTuple

_Variables = dict[str, str]


class BatchJob(NamedTuple):
    """A batch job. The id is absent if it could not be found or trusted."""

    scheduler: str
    id: str | Absent


class _Scheduler(NamedTuple):
    """How to recognize one scheduler's daemon and find a job's id."""

    name: str
    daemon: str  # The kernel's name for the process that starts a job.
    from_variables: Callable[[ProcessTree, int, _Variables], str | None]
    title: str | None = None  # Finds the id in the daemon's command line.
    script: str | None = None  # Finds the id, and an array's index, in a job script's path.


def _number(variables: _Variables, name: str) -> str | None:
    return value if re.fullmatch("[0-9]+", value := variables.get(name, "")) else None


def _indexed(number: str, index: str | None) -> str:
    return f"{number}[{index}]" if index else number


def _pbs_id(tree: ProcessTree, pid: int, variables: _Variables) -> str | None:
    found = re.match(r"[0-9]+(\[[0-9]+\]|-[0-9]+)?(?=\.|$)", variables.get("PBS_JOBID", ""))
    return found[0] if found else None


def _lsf_id(tree: ProcessTree, pid: int, variables: _Variables) -> str | None:
    number, index = _number(variables, "LSB_JOBID"), _number(variables, "LSB_JOBINDEX")
    return number and _indexed(number, None if index == "0" else index)


def _condor_id(tree: ProcessTree, pid: int, variables: _Variables) -> str | None:
    """Reads the id from the job's ad file, which a variable names. No variable holds the id."""
    path, host = variables.get("_CONDOR_JOB_AD", ""), tree.host
    if not (path.startswith("/") and path.endswith("/.job.ad")):
        return None
    for place in (f"/proc/{pid}/root{path}", host.within_root(path)):
        if os.path.isfile(host.path(place)) and isinstance(ad := host.text(place), str):
            keys = ("ClusterId", "ProcId")
            parts = [re.search(rf"(?mi)^{key} *= *([0-9]+)\s*$", ad) for key in keys]
            return ".".join(part[1] for part in parts if part) if all(parts) else None
    return None


_SCHEDULERS = (
    _Scheduler(
        "slurm",
        "slurmstepd",
        lambda _, __, variables: _number(variables, "SLURM_JOB_ID"),
        title=r"slurmstepd: \[([0-9]+)[.\]]",
    ),
    _Scheduler(
        "sge",
        "sge_shepherd",
        lambda _, __, variables: _number(variables, "JOB_ID"),
        title=r"(?:\S*/)?sge_shepherd-([0-9]+)\b",
    ),
    _Scheduler(
        "pbs", "pbs_mom", _pbs_id, script=r"/mom_priv/jobs/([0-9]+)(?:\[([0-9]+)\])?\..*SC$"
    ),
    _Scheduler(
        "lsf", "sbatchd", _lsf_id, script=r"/\.lsbatch/[0-9]+\.([0-9]+)(?:\.([0-9]+))?(?:\.shell)?$"
    ),
    _Scheduler("htcondor", "condor_starter", _condor_id),
)
_BY_DAEMON = {scheduler.daemon: scheduler for scheduler in _SCHEDULERS}
_BY_NAME = {scheduler.name: scheduler for scheduler in _SCHEDULERS}
_DISPUTED = Absent(Reason.INVALID_DATA, "the process names a job that another user is running")


class Jobs:
    """Finds processes' jobs within one view of the process tree."""

    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._users: dict[BatchJob, set[int]] | None = None

    def job_of(self, lineage: list[Member], place: Placement) -> BatchJob | None:
        """Returns the job of a process, or None. `lineage` is the process and its ancestors."""
        lineage = self._tree.lineage_of_session(lineage)
        for position, member in enumerate(lineage[1:], 1):
            scheduler = self._scheduler_of(member)
            if scheduler and place.scheduler in (None, scheduler.name):
                if titled := self._from_title(scheduler, member.pid):
                    return BatchJob(scheduler.name, titled)
                return self._claimed(scheduler, lineage[:position], place, is_started=True)
        if name := place.scheduler or place.service_of:
            return self._claimed(_BY_NAME[name], lineage, place, is_started=False)
        return None

    def _scheduler_of(self, member: Member) -> _Scheduler | None:
        scheduler = _BY_DAEMON.get(member.stat.name)
        return scheduler if scheduler and not self._tree.uid(member.pid) else None

    def _from_title(self, scheduler: _Scheduler, pid: int) -> str | None:
        found = scheduler.title and re.match(scheduler.title, " ".join(self._tree.words(pid)))
        return found[1] if found else None

    def _claimed(
        self, scheduler: _Scheduler, lineage: list[Member], place: Placement, is_started: bool
    ) -> BatchJob | None:
        """Returns the job that the processes themselves name, unless another user runs that job."""
        found = self._from_processes(scheduler, lineage)
        # The job's user is that of its oldest process. A later one may be root or a subordinate
        # uid.
        uid = next(filter(None, (self._tree.uid(pid) for pid, _ in reversed(lineage))), None)
        if isinstance(found, str):
            if self._users is None:
                self._users = self._read_users()
            others = uid and self._users.get(BatchJob(scheduler.name, found), set()) - {uid}
            return BatchJob(scheduler.name, _DISPUTED if others else found)
        # Without an id, root's process is a prolog or a health check, and not a job.
        if place.scheduler or (uid and (is_started or found)):
            return BatchJob(scheduler.name, found or _unnamed(place))
        return None

    def _from_processes(self, scheduler: _Scheduler, lineage: list[Member]) -> str | Absent | None:
        """Finds the job's id in the processes' variables or script paths, oldest process first.

        The scheduler set the oldest process's variables, while the user controls the others'.
        """
        failure = None
        for pid, _ in reversed(lineage):
            variables = self._tree.environment(pid)
            if isinstance(variables, Absent):
                failure = variables
            elif found := scheduler.from_variables(self._tree, pid, variables):
                return found
            for word in self._tree.words(pid) if scheduler.script else ():
                if script := re.search(scheduler.script or "", word):
                    return _indexed(script[1], script[2])
        return failure

    def _read_users(self) -> dict[BatchJob, set[int]]:
        """Maps each job on this node to its users. With two users, one has forged the id."""
        users: dict[BatchJob, set[int]] = {}
        for job, pid in self._first_processes():
            if uid := self._tree.uid(pid):
                users.setdefault(job, set()).add(uid)
        return users

    def _first_processes(self) -> Iterator[tuple[BatchJob, int]]:
        """Yields the job and pid of each direct child of a scheduler's daemon."""
        all_processes = self._tree.all_processes
        daemons = {
            member.pid: found for member in all_processes if (found := self._scheduler_of(member))
        }
        for member in all_processes:
            if scheduler := daemons.get(member.stat.parent):
                titled = self._from_title(scheduler, member.stat.parent)
                if isinstance(job := titled or self._from_processes(scheduler, [member]), str):
                    yield BatchJob(scheduler.name, job), member.pid


def _unnamed(place: Placement) -> Absent:
    if place.sluid:
        detail = "the cgroup has only the job's SLUID; CgroupJobIdPaths=yes puts its number there"
    elif place.slot:
        detail = f"the job runs in {place.slot}, and its .job.ad file could not be read"
    else:
        detail = "the scheduler started the process, and none of its ancestors names the job"
    return Absent(Reason.UNSUPPORTED, detail)

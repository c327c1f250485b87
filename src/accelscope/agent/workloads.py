"""Sums each card's processes by owner, and exports the totals as the workload metrics.

Each process is in exactly one workload: a pod's container, a container, a job or a user.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import NamedTuple

from accelscope.agent.card_metrics import absence
from accelscope.agent.metrics import (
    CACHED_LABEL_SETS,
    Family,
    Labels,
    MetricSet,
    card_labels,
    format_labels,
    labels_of,
)
from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import json_keys
from accelscope.model.instances import cores_of, memory_of, whole_sum, why_shares_may_be_partial
from accelscope.model.snapshot import Accelerator, Owner, Process
from accelscope.model.usage import is_idle

# A batch job runs these as its own child processes, so its use stays under the kind `job`.
_PART_OF_THEIR_JOB = ("apptainer", "singularity", "enroot", "nspawn")
_PID_OF = attrgetter("pid")
_WORKLOAD = "accelscope_workload_"
MEMORY = Family(
    f"{_WORKLOAD}memory_used_bytes", "Memory that the workload's processes use on the card"
)
CORES = Family(
    f"{_WORKLOAD}cores_utilization_ratio",
    "The workload's utilization: its share of the card's time (1 means 100%)",
)
IDLE = Family(
    f"{_WORKLOAD}idle_memory_bytes",
    "Memory held by those of the workload's processes that were measured as idle",
)
PROCESSES = Family(
    f"{_WORKLOAD}processes", "The number of processes that the workload has on the card"
)
ABSENT = Family(
    f"{_WORKLOAD}figure_absent",
    "1 for each total that has no series because a process was not measured, and for each"
    " owner's name that is unknown",
    "figure reason",
)
FAMILIES = (MEMORY, CORES, IDLE, PROCESSES, ABSENT)
INCOMPLETE = Family(
    "accelscope_accelerator_workloads_incomplete",
    "1 if the card's workload metrics may be missing a process, because the process is "
    "not visible or its owner is unknown",
    "reason",
)


class _SeriesLabels(NamedTuple):
    """The labels of one workload's series."""

    labels: Labels
    formatted: str
    absent_names: tuple[Labels, ...] = ()  # ABSENT's further labels, for each unknown name.

    def with_pid(self, pid: int) -> _SeriesLabels:
        labels = self.labels | {"pid": str(pid)}
        return _SeriesLabels(labels, format_labels(labels), self.absent_names)


class Workload(NamedTuple):
    """The processes on one card that have the same labels."""

    card: Accelerator
    series: _SeriesLabels
    processes: list[Process]


class Workloads(NamedTuple):
    """The workloads that get series, after --max-workloads is applied."""

    shown: list[Workload]
    over_limit: int  # How many were summed into a workload of the kind `other` on their card.


def workloads_of(cards: Sequence[Accelerator], limit: int, by_pid: bool) -> Workloads:
    """Groups processes into workloads. Only the `limit` that use the most memory stay separate."""
    found = [workload for card in cards for workload in _on_card(card, by_pid)]
    if len(found) <= limit:
        return Workloads(found, 0)
    found.sort(key=_measured_memory, reverse=True)
    others: dict[int, Workload] = {}
    for card, _, processes in found[limit:]:
        if id(card) not in others:
            labels = card_labels(card) | {"kind": "other"}
            others[id(card)] = Workload(card, _SeriesLabels(labels, format_labels(labels)), [])
        others[id(card)].processes.extend(processes)
    return Workloads([*found[:limit], *others.values()], len(found) - limit)


def add_workloads(page: MetricSet, cards: Sequence[Accelerator], workloads: Workloads) -> None:
    """Adds each workload's totals. A total is absent if any of its processes was not measured."""
    for card in cards:
        if why := why_shares_may_be_partial(card):
            page.add(INCOMPLETE, card_labels(card) | {"reason": why.reason.value}, 1)
    ratio = cache(_ratio)  # Rounding is slow, and there are few distinct percentages.
    memory, cores, idle, counts = (dict[str, float]() for _ in range(4))
    for _, (labels, formatted, absent_names), processes in workloads.shown:
        sums = (
            (memory, "memoryUsedBytes", whole_sum(map(memory_of, processes))),
            (cores, "coresUtilizationPercent", ratio(whole_sum(map(cores_of, processes)))),
            (idle, "idleMemoryBytes", whole_sum(map(_idle_memory, processes))),
        )
        for samples, key, value in sums:
            if type(value) is Absent:
                page.add(ABSENT, labels | absence(key, value), 1)
            else:
                samples[formatted] = value
        for absent_name in absent_names:
            page.add(ABSENT, labels | absent_name, 1)
        counts[formatted] = len(set(map(_PID_OF, processes)))
    for family, samples in ((MEMORY, memory), (CORES, cores), (IDLE, idle), (PROCESSES, counts)):
        page.add_all(family, samples)


@lru_cache(CACHED_LABEL_SETS)
def workload_labels(
    of_card: tuple[tuple[str, str], ...], user: str | Reason, owner: Owner | Reason | None
) -> str:
    """Returns a workload's formatted labels. An unknown user or owner is given as the reason."""
    name = Absent(user, "the user is unknown") if isinstance(user, Reason) else user
    return _series_labels(of_card, owner, name).formatted


def _owner_labels(owner: Owner) -> Labels:
    """Returns an owner's labels.

    They include ids, which tell workloads apart if names are absent.
    """
    short_id = owner.container_id and owner.container_id[:12]
    return labels_of(
        {
            "kind": _kind(owner),
            "namespace": owner.namespace,
            "pod": owner.pod,
            "pod_uid": owner.pod_uid,
            "container": owner.container,
            "container_id": short_id,
            "slurm_job": owner.slurm_job,
            "slurm_sluid": owner.slurm_sluid,
            "scheduler": owner.scheduler,
            "batch_job": owner.job,  # Prometheus keeps the label `job` for itself.
        }
    )


def _kind(owner: Owner) -> str:
    if owner.pod_uid:
        return "pod"
    is_job = owner.scheduler or owner.slurm_job or owner.slurm_sluid
    is_separate = owner.container_id and owner.runtime not in _PART_OF_THEIR_JOB
    return "job" if is_job and not is_separate else "container"


def _on_card(card: Accelerator, by_pid: bool) -> list[Workload]:
    """Groups a card's processes. Owners that differ only in what no label shows are merged."""
    if isinstance(card.processes, Absent):
        return []
    of_card = tuple(card_labels(card).items())
    workloads: dict[str, Workload] = {}
    for process in card.processes:
        # The detail of an unknown owner may name the pid, which would defeat the cache.
        owner = process.owner.reason if type(process.owner) is Absent else process.owner
        series = _series_labels(of_card, owner, process.user)
        if by_pid:  # Pids come and go too fast to be worth caching.
            series = series.with_pid(process.pid)
        if workload := workloads.get(series.formatted):
            workload.processes.append(process)
        else:
            workloads[series.formatted] = Workload(card, series, [process])
    return list(workloads.values())


@lru_cache(CACHED_LABEL_SETS)
def _series_labels(
    of_card: tuple[tuple[str, str], ...],
    owner: Owner | Reason | None,
    user: str | Absent,
) -> _SeriesLabels:
    """Builds a workload's labels. If the owner is unknown, `owner` is the reason."""
    labels = dict(of_card) | labels_of({"user": user})
    names: dict[str, object] = {"user": user}  # By their JSON keys.
    if isinstance(owner, Owner):
        labels |= _owner_labels(owner)
        names |= {key: getattr(owner, field) for field, key in json_keys(Owner).items()}
    else:
        labels["kind"] = "user" if owner is None and "user" in labels else "unknown"
        names["owner"] = owner and Absent(owner, "the owner is unknown")
    absences = (absence(key, name) for key, name in names.items() if isinstance(name, Absent))
    return _SeriesLabels(labels, format_labels(labels), tuple(absences))


def _measured_memory(workload: Workload) -> int:
    sizes = (process.memory_used_bytes for process in workload.processes)
    return sum(size for size in sizes if not isinstance(size, Absent))


def _idle_memory(process: Process) -> int | Absent:
    idle = is_idle(process)
    return idle if type(idle) is Absent else process.memory_used_bytes if idle else 0


def _ratio(percent: float | Absent) -> float | Absent:
    return percent if isinstance(percent, Absent) else round(percent / 100, 12)

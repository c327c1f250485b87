"""Use summed by owner, card by card. Each process is in exactly one workload."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from accelscope.agent.card_metrics import absence
from accelscope.agent.metrics import Family, Labels, MetricSet, card_labels, labels_of
from accelscope.model.absent import Absent
from accelscope.model.figure import json_keys
from accelscope.model.instances import whole_sum, why_shares_may_be_partial
from accelscope.model.snapshot import Accelerator, Owner, Process
from accelscope.model.usage import is_idle

# A batch job runs these as its own child processes, so its use stays under the kind `job`.
_PART_OF_THEIR_JOB = ("apptainer", "singularity", "enroot", "nspawn")
_OWNER_NAMES = attrgetter(*json_keys(Owner))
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


class Workload(NamedTuple):
    card: Accelerator
    labels: Labels
    processes: list[Process]


class Workloads(NamedTuple):
    shown: list[Workload]
    over_limit: int  # So many were summed into a workload of the kind `other` on their card.


def workloads_of(cards: Sequence[Accelerator], limit: int, by_pid: bool) -> Workloads:
    found = [workload for card in cards for workload in _on_card(card, by_pid)]
    if len(found) <= limit:
        return Workloads(found, 0)
    found.sort(key=_measured_memory, reverse=True)
    others: dict[int, Workload] = {}
    for card, _, processes in found[limit:]:
        other = others.setdefault(id(card), Workload(card, {"kind": "other"}, []))
        other.processes.extend(processes)
    return Workloads([*found[:limit], *others.values()], len(found) - limit)


def add_workloads(page: MetricSet, cards: Sequence[Accelerator], workloads: Workloads) -> None:
    of_card = {id(card): card_labels(card) for card in cards}
    for card in cards:
        if why := why_shares_may_be_partial(card):
            page.add(INCOMPLETE, of_card[id(card)] | {"reason": why.reason.value}, 1)
    for card, own, processes in workloads.shown:
        labels = of_card[id(card)] | own
        cores = whole_sum(process.cores_utilization_percent for process in processes)
        sums = (
            (MEMORY, "memoryUsedBytes", whole_sum(p.memory_used_bytes for p in processes)),
            (CORES, "coresUtilizationPercent", _ratio(cores)),
            (IDLE, "idleMemoryBytes", whole_sum(map(_idle_memory, processes))),
        )
        for family, key, value in sums:
            if isinstance(value, Absent):
                page.add(ABSENT, labels | absence(key, value), 1)
            else:
                page.add(family, labels, value)
        if own["kind"] != "other":
            for key, gap in _absent_names(processes[0]):
                page.add(ABSENT, labels | absence(key, gap), 1)
        page.add(PROCESSES, labels, len({process.pid for process in processes}))


def owner_labels(owner: Owner) -> Labels:
    """Where a name is absent, the id still tells the workload from others."""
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


def _absent_names(process: Process) -> list[tuple[str, Absent]]:
    """By their keys in the snapshot."""
    names: list[tuple[str, object]] = [("user", process.user), ("owner", process.owner)]
    if isinstance(process.owner, Owner):
        names += zip(json_keys(Owner).values(), _OWNER_NAMES(process.owner), strict=True)
    return [(key, name) for key, name in names if type(name) is Absent]


def _on_card(card: Accelerator, by_pid: bool) -> list[Workload]:
    if isinstance(card.processes, Absent):
        return []
    alike: dict[object, list[Process]] = {}
    for process in card.processes:
        owner = process.owner.reason if isinstance(process.owner, Absent) else process.owner
        alike.setdefault((owner, process.user, by_pid and process.pid), []).append(process)
    # Owners that differ only in what no label shows are one series.
    workloads: dict[object, Workload] = {}
    for processes in alike.values():
        labels = _labels(processes[0], by_pid)
        key = tuple(labels.items())
        workloads.setdefault(key, Workload(card, labels, [])).processes.extend(processes)
    return list(workloads.values())


def _labels(process: Process, by_pid: bool) -> Labels:
    own = labels_of({"user": process.user, "pid": process.pid if by_pid else None})
    if isinstance(process.owner, Owner):
        return owner_labels(process.owner) | own
    return {"kind": "user" if process.owner is None and "user" in own else "unknown"} | own


def _measured_memory(workload: Workload) -> int:
    sizes = (process.memory_used_bytes for process in workload.processes)
    return sum(size for size in sizes if not isinstance(size, Absent))


def _idle_memory(process: Process) -> int | Absent:
    idle = is_idle(process)
    return idle if isinstance(idle, Absent) else process.memory_used_bytes if idle else 0


def _ratio(percent: float | Absent) -> float | Absent:
    return percent if isinstance(percent, Absent) else round(percent / 100, 12)

"""Sums processes' memory and utilization by user, pod, container or job, for `--by`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from accelscope.model.absent import Absent
from accelscope.model.figure import figure
from accelscope.model.frozen import frozen
from accelscope.model.snapshot import (
    NO_HISTORY,
    NO_SOURCE,
    Accelerator,
    Partition,
    Process,
    Snapshot,
)

Number = TypeVar("Number", int, float)
LEAST_CONTEXT_BYTES = 64 << 20
_Row = tuple[Accelerator, Process]


@frozen
class Usage:
    """One owner's total usage over all cards."""

    name: str | Absent | None = figure(
        "The name of the user, pod, container or job. For the processes that belong to none, "
        "this is null and is not listed as absent"
    )
    accelerators: tuple[str, ...] = figure("The ids of the cards that the group uses")
    pids: tuple[int, ...] = figure("The ids of the group's processes")
    memory_used_bytes: int | Absent = figure(
        "The group's memory use, summed over the processes for which it was measured"
    )
    cores_utilization_percent: float | Absent = figure(
        "The group's utilization, summed over the processes for which it was measured. 100 is"
        " one whole card"
    )
    idle_memory_bytes: int | Absent = figure(
        "Memory held by those of the group's processes that were measured as idle"
    )
    memory_incomplete: Absent | None = figure("Why a process may be missing from the memory total")
    cores_incomplete: Absent | None = figure(
        "Why a process may be missing from the utilization total"
    )
    users: tuple[str, ...] | Absent = figure(
        "The users who run the group's processes", default=NO_SOURCE
    )
    idle_seconds: float | Absent = figure(
        "The longest time for which one of the group's processes has been idle",
        default=NO_HISTORY,
    )


@frozen
class Summary:
    """What `--by` adds to a snapshot."""

    by: str = figure("What the processes are grouped by: user, pod, container or job")
    groups: tuple[Usage, ...] | Absent = figure(
        "The totals of each group, sorted by memory use, largest first"
    )
    groups_incomplete: Absent | None = figure("Why some groups or processes may be missing")


def usage_by(grouping: str, cards: Iterable[Accelerator]) -> list[Usage]:
    """Returns each owner's usage, sorted by memory use, largest first."""
    groups: dict[object, tuple[str | Absent | None, list[_Row]]] = {}
    cards = list(cards)
    for card in cards:
        if isinstance(card.processes, Absent):
            continue
        for process in card.processes:
            identity, name = owner_of(grouping, process)
            groups.setdefault(identity, (name, []))[1].append((card, process))
    incomplete = why_lists_are_incomplete(cards)
    return sorted((sum_up(*group, incomplete) for group in groups.values()), key=_greatest_first)


def why_lists_are_incomplete(cards: Iterable[Accelerator]) -> Absent | None:
    """Returns a reason if some process may be missing, which makes every sum a lower bound."""
    reasons = (
        c.processes if isinstance(c.processes, Absent) else c.processes_incomplete for c in cards
    )
    return next((incomplete for incomplete in reasons if incomplete is not None), None)


def summary(grouping: str, cards: Sequence[Accelerator]) -> Summary:
    """Builds the summary for `--by`. `groups` is absent if an empty list could be wrong."""
    groups, incomplete = tuple(usage_by(grouping, cards)), why_lists_are_incomplete(cards)
    return (
        Summary(grouping, groups, incomplete)
        if groups or incomplete is None
        else Summary(grouping, incomplete, None)
    )


def is_too_empty_for_a_process(holder: Accelerator | Partition) -> bool:
    """Whether so little memory is in use that no process, listed or hidden, can be computing."""
    used = holder.memory_used_bytes
    is_shared = isinstance(holder, Accelerator) and holder.memory_kind != "dedicated"
    return not is_shared and isinstance(used, int) and used < LEAST_CONTEXT_BYTES


def is_idle(process: Process) -> bool | Absent:
    """Whether the process is idle on every known engine. A transcoder leaves the cores at 0."""
    if type(cores := process.cores_utilization_percent) is Absent:
        return cores
    engines = process.engines
    return cores == 0 and (type(engines) is Absent or not any(engines.values()))


def with_idle_seconds(
    snapshot: Snapshot, idle_time: Callable[[Accelerator, Process], float | Absent]
) -> Snapshot:
    """Returns the snapshot with each process's `idle_seconds` set, in the order of the lists."""

    def timed(card: Accelerator) -> Accelerator:
        if isinstance(card.processes, Absent) or not card.processes:
            return card
        processes = (replace(p, idle_seconds=idle_time(card, p)) for p in card.processes)
        return replace(card, processes=tuple(processes))

    return replace(snapshot, accelerators=tuple(map(timed, snapshot.accelerators)))


def owner_of(grouping: str, process: Process) -> tuple[object, str | Absent | None]:
    """Returns a key that identifies the process's owner, and the name to show.

    The name cannot be the key, because two pods or containers may share a name.
    """
    owner = process.user if grouping == "user" else process.owner
    if isinstance(owner, Absent):
        return owner.reason, owner
    if owner is None or isinstance(owner, str):
        return owner, owner
    if grouping == "job":
        job = owner.job
        if owner.slurm_sluid:
            return owner.slurm_sluid, job if isinstance(job, str) else owner.slurm_sluid
        if isinstance(job, Absent):  # Jobs of different users are at least known to differ.
            return (owner.scheduler, job.reason, process.user), job
        return job and (owner.scheduler, job), job
    pod = f"{owner.namespace}/{owner.pod}" if isinstance(owner.pod, str) else owner.pod_uid
    if grouping == "pod":
        return owner.pod_uid, pod
    if owner.container_id is None:
        return None, None
    name = owner.container if isinstance(owner.container, str) else owner.container_id[:12]
    # Without a daemon, names are each user's own, and two users' containers may share one.
    identity = (owner.container_id, process.user) if owner.runtime == "enroot" else None
    return identity or owner.container_id, f"{pod}/{name}" if pod else name


def sum_up(name: str | Absent | None, rows: list[_Row], incomplete: Absent | None = None) -> Usage:
    """Sums the usage of these processes. `incomplete` says why some process may be missing."""
    processes = [process for _, process in rows]
    memory, memory_incomplete = _sum_measured([process.memory_used_bytes for process in processes])
    cores, cores_incomplete = _sum_measured(
        [process.cores_utilization_percent for process in processes]
    )
    return Usage(
        name=name,
        accelerators=tuple(dict.fromkeys(card.id for card, _ in rows)),
        pids=tuple(sorted({process.pid for process in processes})),
        memory_used_bytes=memory,
        cores_utilization_percent=cores if isinstance(cores, Absent) else round(cores, 2),
        idle_memory_bytes=_idle_memory(processes),
        memory_incomplete=None if isinstance(memory, Absent) else memory_incomplete or incomplete,
        cores_incomplete=None if isinstance(cores, Absent) else cores_incomplete or incomplete,
        users=_users(processes),
        idle_seconds=_longest_idle(processes),
    )


def _longest_idle(processes: list[Process]) -> float | Absent:
    """Returns the longest idle time. It is 0 only if no process may have been idle."""
    times = [process.idle_seconds for process in processes]
    longest = max((time for time in times if not isinstance(time, Absent)), default=0)
    return longest or next((time for time in times if isinstance(time, Absent)), 0)


def _users(processes: list[Process]) -> tuple[str, ...] | Absent:
    users = [process.user for process in processes]
    known = tuple(sorted({user for user in users if isinstance(user, str)}))
    return known or next(user for user in users if isinstance(user, Absent))


def _idle_memory(processes: list[Process]) -> int | Absent:
    held: list[int | Absent] = []
    for process in processes:
        idle = is_idle(process)
        held.append(idle if isinstance(idle, Absent) else process.memory_used_bytes if idle else 0)
    total, incomplete = _sum_measured(held)
    return incomplete if incomplete is not None and total == 0 else total


def _sum_measured(figures: Sequence[Number | Absent]) -> tuple[Number | Absent, Absent | None]:
    """Returns the sum of the measured figures, and a reason if that is only a lower bound."""
    reasons = [value for value in figures if isinstance(value, Absent)]
    if len(reasons) == len(figures):
        return reasons[0], None
    return sum(v for v in figures if not isinstance(v, Absent)), reasons[0] if reasons else None


def _greatest_first(usage: Usage) -> tuple[int, str]:
    memory = usage.memory_used_bytes
    return (1 if isinstance(memory, Absent) else -memory), str(usage.name)

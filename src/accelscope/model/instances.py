"""Each pod's share of each card that it holds."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import figure
from accelscope.model.snapshot import Accelerator, Owner, Process, Snapshot

EXCLUSIVE = "Exclusive"
_MIB = 1 << 20
_IN_A_PARTITION = Absent(Reason.UNSUPPORTED, "the pod runs in a hardware partition")
_NAMELESS = Absent(Reason.UNSUPPORTED, "nothing names the pod")


@dataclass(frozen=True, slots=True)
class Share:
    """One pod's use of one card."""

    id: str = figure("The card's id")
    mode: str | Absent = figure("Exclusive: no slice caps the pod, though others may use the card")
    memory_total_mib: int | Absent = figure("The memory of the card, or of the pod's partitions")
    memory_used_mib: int | Absent = figure("What the pod's own processes hold, rounded up")
    memory_utilization_percent: int | Absent = figure("Memory used of the total, rounded up")
    cores_utilization_percent: int | Absent = figure("Its own share of the time, rounded up")
    temperature_celsius: float | Absent = figure("The whole card's temperature")
    power_usage_watts: float | Absent = figure("The power that the whole card draws")
    unhealthy: bool | Absent = figure("The card is lost, or its driver reports damage")


@dataclass(frozen=True, slots=True)
class Instance:
    """A pod that holds a card."""

    namespace: str | Absent = figure("The pod's namespace")
    name: str | Absent = figure("The pod's name")
    uid: str = figure("The pod's UID")
    timestamp: str = figure("When the snapshot was put together, in UTC")
    accelerators: tuple[Share, ...] = figure("Its share of each card that it holds")


def instances_of(
    snapshot: Snapshot, last_listed: Mapping[str, Sequence[Process]]
) -> tuple[Instance, ...]:
    """`last_listed` keeps a pod known while its card does not answer. It gives no figure.

    The pod that started last comes first, since it may have taken over the name of another.
    """
    shares: dict[str, list[Share]] = {}
    members: dict[str, list[Process]] = {}
    for card in snapshot.accelerators:
        rows = card.processes
        if isinstance(rows, Absent):
            rows = tuple(last_listed[card.id]) if card.id in last_listed else ()
        pods: dict[str, list[Process]] = {}
        for process in rows:
            if isinstance(process.owner, Owner) and process.owner.pod_uid:
                pods.setdefault(process.owner.pod_uid, []).append(process)
        doubt = why_shares_may_be_partial(card) if pods else None
        for uid, own in pods.items():
            shares.setdefault(uid, []).append(_share(card, own, doubt))
            members.setdefault(uid, []).extend(own)
    return tuple(
        Instance(*_names(members[uid]), uid, snapshot.timestamp, tuple(shares[uid]))
        for uid in sorted(shares, key=lambda uid: _first_start(members[uid]), reverse=True)
    )


def why_shares_may_be_partial(card: Accelerator) -> Absent | None:
    """A process that is unseen, or whose owner is unknown, may be anybody's."""
    if isinstance(card.processes, Absent):
        return card.processes
    for process in card.processes:
        if isinstance(why := process.owner, Absent):
            return Absent(why.reason, f"the owner of pid {process.pid} is unknown: {why.detail}")
    return card.processes_incomplete


def whole_sum(figures: Iterable[float | Absent]) -> float | Absent:
    """Absent if any part is."""
    total: float = 0
    for value in figures:
        if isinstance(value, Absent):
            return value
        total += value
    return total


def _share(card: Accelerator, own: list[Process], doubt: Absent | None) -> Share:
    partitions = {process.partition for process in own} - {None}
    total = _mib(_size_of(partitions, card) if partitions else card.memory_total_bytes)
    used = doubt or _mib(whole_sum(process.memory_used_bytes for process in own))
    cores = doubt or whole_sum(process.cores_utilization_percent for process in own)
    return Share(
        id=card.id,
        mode=_IN_A_PARTITION if partitions else EXCLUSIVE,
        memory_total_mib=total,
        memory_used_mib=used,
        memory_utilization_percent=_percent(used, total),
        cores_utilization_percent=_percent(cores, 100),
        temperature_celsius=card.temperature_celsius,
        power_usage_watts=card.power_usage_watts,
        unhealthy=card.unhealthy,
    )


def _size_of(partitions: Iterable[str | Absent | None], card: Accelerator) -> float | Absent:
    if isinstance(card.partitions, Absent):
        return card.partitions
    sizes: dict[object, int | Absent] = {p.id: p.memory_total_bytes for p in card.partitions}
    unlisted = Absent(Reason.INVALID_DATA, "the card does not list the pod's partition")
    return whole_sum(p if isinstance(p, Absent) else sizes.get(p, unlisted) for p in partitions)


def _mib(size: float | Absent) -> int | Absent:
    return size if isinstance(size, Absent) else math.ceil(size / _MIB)


def _percent(part: float | Absent, whole: float | Absent) -> int | Absent:
    """Never clamped, so that a cap that does not hold shows."""
    if isinstance(part, Absent):
        return part
    if isinstance(whole, Absent):
        return whole
    return math.ceil(round(part * 100 / whole, 6))  # 0.1 + 2.7 + 0.2 is a hair over 3.


def _names(processes: list[Process]) -> tuple[str | Absent, str | Absent]:
    owners = [process.owner for process in processes if isinstance(process.owner, Owner)]
    owner = next((owner for owner in owners if isinstance(owner.pod, str)), owners[0])
    return owner.namespace or _NAMELESS, owner.pod or _NAMELESS


def _first_start(processes: list[Process]) -> str:
    return min((p.start_time for p in processes if isinstance(p.start_time, str)), default="")

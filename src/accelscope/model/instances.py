"""Works out each Kubernetes pod's share of each card that it holds, and its usage of that share.

An "instance" is a pod here, and not a MIG instance.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import figure
from accelscope.model.frozen import from_rows, frozen
from accelscope.model.snapshot import Accelerator, Owner, Process, Slice, Snapshot
from accelscope.model.units import MIB

EXCLUSIVE, SLICED = "Exclusive", "Sliced"
_IN_A_PARTITION = Absent(Reason.UNSUPPORTED, "the pod runs in a hardware partition")
_NAMELESS = Absent(Reason.UNSUPPORTED, "nothing names the pod")
_NO_UID = Absent(Reason.UNSUPPORTED, "the kubelet gives no UID, and the pod has no process to tell")
_NO_SLICE = Absent(Reason.NO_BASELINE, "the pod's slice is not made yet")

# Of a process or of a slice, for `whole_sum`.
memory_of, cores_of = attrgetter("memory_used_bytes"), attrgetter("cores_utilization_percent")


@frozen
class Share:
    """One pod's use of one card."""

    id: str = figure("The card's id")
    mode: str | Absent = figure("Sliced if a slice caps the pod, and otherwise Exclusive")
    memory_total_mib: int | Absent = figure(
        "The memory that the pod may use: the cap of its slices, or the total of its card or "
        "partitions"
    )
    memory_used_mib: int | Absent = figure("Memory that the pod's own processes use, rounded up")
    memory_utilization_percent: int | Absent = figure(
        "The pod's used memory as a percentage of its total, rounded up"
    )
    cores_utilization_percent: int | Absent = figure(
        "The pod's own utilization, as a percentage of its compute cap"
    )
    temperature_celsius: float | Absent = figure("The whole card's temperature")
    power_usage_watts: float | Absent = figure("The power that the whole card draws")
    unhealthy: bool | Absent = figure("Whether the card has a fault; a warning does not count")


@frozen
class Instance:
    """A pod that holds a card or a slice."""

    namespace: str | Absent = figure("The pod's namespace")
    name: str | Absent = figure("The pod's name")
    uid: str | Absent = figure("The pod's UID")
    timestamp: str = figure("When the snapshot was taken, in UTC")
    accelerators: tuple[Share, ...] = figure("The pod's share of each card that it holds")


class Holding(NamedTuple):
    """A card or slice that the kubelet has allocated to a pod, which may not be using it yet."""

    namespace: str
    name: str
    uid: str | None
    card_id: str
    is_sliced: bool
    partitions: tuple[str, ...] = ()  # Their ids, if the pod has only these of the card.


class Assignment(NamedTuple):
    """A device that the kubelet has given to a container, through any device plugin."""

    namespace: str
    pod: str
    container: str
    resource: str
    device_id: str  # In the plugin's own form.


class _PodOnCard:
    """One pod's processes, slices and allocation on one card."""

    __slots__ = ("holding", "processes", "slices")

    def __init__(self) -> None:
        self.processes: list[Process] = []
        self.slices: list[Slice] = []
        self.holding: Holding | None = None


class _Pod:
    """One pod, with what it has on each card."""

    __slots__ = ("cards", "name", "namespace", "shares", "uid")

    def __init__(self, namespace: str | Absent, name: str | Absent, uid: str | Absent) -> None:
        self.namespace, self.name, self.uid = namespace, name, uid
        self.cards: defaultdict[str, _PodOnCard] = defaultdict(_PodOnCard)
        self.shares: tuple[Share, ...] = ()

    def newness(self) -> tuple[bool, str]:
        """The sort key that ranks pods that the kubelet lists, and then later starts, as newer."""
        is_listed, earliest = False, "~"  # That sorts after every time.
        for held in self.cards.values():
            is_listed |= held.holding is not None
            for process in held.processes:
                if isinstance(start := process.start_time, str) and start < earliest:
                    earliest = start
        return is_listed, earliest


class _Pods(dict[object, _Pod]):
    """The pods that have been found, by UID or else by namespace and name."""

    def find(self, namespace: str | Absent | None, name: str | Absent | None, uid: object) -> _Pod:
        """Returns the pod, and adds it if it is new.

        Without a UID, a name means the newest such pod.
        """
        names = (namespace or _NAMELESS, name or _NAMELESS)
        if not isinstance(uid, str):
            same_name = [pod for pod in self.values() if (pod.namespace, pod.name) == names]
            if same_name:
                return max(same_name, key=_Pod.newness)
        pod = self.setdefault(uid or names, _Pod(*names, uid if isinstance(uid, str) else _NO_UID))
        if type(pod.name) is Absent and isinstance(name, str):
            pod.namespace, pod.name = names
        return pod


def instances_of(
    snapshot: Snapshot,
    last_listed: Mapping[str, Sequence[Process]],
    holdings: Sequence[Holding] = (),
) -> tuple[Instance, ...]:
    """Lists the pods that hold a card or a slice.

    `last_listed` has each card's last known processes. It keeps a pod listed while its card does
    not answer, and supplies no figure. The newest pod comes first, because it may have taken over
    another pod's name.
    """
    cards, pods = snapshot.accelerators, _Pods()
    for card in cards:
        rows = (
            last_listed.get(card.id, ()) if isinstance(card.processes, Absent) else card.processes
        )
        for process in rows:
            if isinstance(owner := process.owner, Owner) and owner.pod_uid:
                pod = pods.find(owner.namespace, owner.pod, owner.pod_uid)
                pod.cards[card.id].processes.append(process)
    for card in cards:
        for holding in (each for each in holdings if each.card_id == card.id):
            pod = pods.find(holding.namespace, holding.name, holding.uid)
            pod.cards[card.id].holding = holding
        for part in () if isinstance(card.slices, Absent) else card.slices:
            if isinstance(owner := part.owner, Owner) and (owner.pod_uid or owner.pod):
                pod = pods.find(owner.namespace, owner.pod, owner.pod_uid)
                pod.cards[card.id].slices.append(part)
        holders = [pod for pod in pods.values() if card.id in pod.cards]
        shares = _shares(card, [pod.cards[card.id] for pod in holders])
        for pod, share in zip(holders, shares, strict=True):
            pod.shares += (share,)
    newest_first = sorted(pods.values(), key=_Pod.newness, reverse=True)
    when = snapshot.timestamp
    listed = [(pod.namespace, pod.name, pod.uid, when, pod.shares) for pod in newest_first]
    return tuple(from_rows(Instance, listed))


def why_shares_may_be_partial(card: Accelerator) -> Absent | None:
    """Returns a reason if a process is hidden or has an unknown owner, and so may be any pod's."""
    if isinstance(card.processes, Absent):
        return card.processes
    for process in card.processes:
        if type(why := process.owner) is Absent:
            return Absent(why.reason, f"the owner of pid {process.pid} is unknown: {why.detail}")
    return card.processes_incomplete


def whole_sum(figures: Iterable[float | Absent]) -> float | Absent:
    """Returns the sum, which is absent if any part is absent."""
    total: float = 0
    for value in figures:
        if type(value) is Absent:
            return value
        total += value
    return total


def _shares(card: Accelerator, holders: Sequence[_PodOnCard]) -> list[Share]:
    """Works out each of these pods' share of the card."""
    incomplete = why_shares_may_be_partial(card)
    can_measure = card.measures_process_cores
    # If the driver cannot measure processes, the sum over none of them is no measured 0.
    is_unmeasured = type(can_measure) is Absent and can_measure.reason is not Reason.NOT_REQUESTED
    of_card = (card.temperature_celsius, card.power_usage_watts, card.unhealthy)
    rows: list[tuple[Any, ...]] = []
    for held in holders:
        slices = _slices_of(card, held)
        mode, size, cap = _limits(card, held, slices)
        users = slices if slices and _has_only(held, slices, card) else held.processes
        used = incomplete or _mib(whole_sum(map(memory_of, users)))
        cores = incomplete or whole_sum(map(cores_of, users))
        if is_unmeasured and not users:
            cores = incomplete or can_measure
        total = _mib(size)
        percents = (_percent(used, total), _percent(cores, cap))
        rows.append((card.id, mode, total, used, *percents, *of_card))
    return from_rows(Share, rows)


def _has_only(held: _PodOnCard, slices: list[Slice], card: Accelerator) -> bool:
    """Whether the pod's processes are exactly those in its slices.

    The slices' figures then count, because a driver that enforces slices may measure them better.
    """
    if isinstance(card.processes, Absent):
        return False
    names = {part.name for part in slices}
    return [process for process in card.processes if process.slice in names] == held.processes


def _slices_of(card: Accelerator, held: _PodOnCard) -> list[Slice]:
    if not card.slices or isinstance(card.slices, Absent):
        return []
    names = {part.name for part in held.slices} | {process.slice for process in held.processes}
    return [part for part in card.slices if part.name in names]


def _limits(
    card: Accelerator, held: _PodOnCard, slices: list[Slice]
) -> tuple[str | Absent, float | Absent, float | Absent]:
    """Returns the pod's mode, its memory limit in bytes and its compute limit in percent."""
    if slices:
        cores = min(sum(part.cores_limit_percent or 100 for part in slices), 100)
        return SLICED, sum(part.memory_limit_bytes for part in slices), cores
    is_sliced = held.holding is not None and held.holding.is_sliced
    unknown: Absent | None = None
    partitions: set[str | Absent] = set()
    for process in held.processes:
        if type(process.slice) is Absent:
            unknown = unknown or process.slice
        elif process.slice is not None:
            is_sliced = True
        if process.partition is not None:
            partitions.add(process.partition)
    if is_sliced:
        why = card.slices if isinstance(card.slices, Absent) else _NO_SLICE
        return SLICED, why, why
    if unknown and not held.holding:
        return unknown, unknown, unknown
    if held.holding and held.holding.partitions:
        partitions = set(held.holding.partitions)
    if partitions:
        return _IN_A_PARTITION, _size_of(partitions, card), 100
    return EXCLUSIVE, card.memory_total_bytes, 100


def _size_of(partitions: Iterable[str | Absent], card: Accelerator) -> float | Absent:
    if isinstance(card.partitions, Absent):
        return card.partitions
    sizes: dict[object, int | Absent] = {p.id: p.memory_total_bytes for p in card.partitions}
    unlisted = Absent(Reason.INVALID_DATA, "the card does not list the pod's partition")
    return whole_sum(p if isinstance(p, Absent) else sizes.get(p, unlisted) for p in partitions)


def _mib(size: float | Absent) -> int | Absent:
    return size if type(size) is Absent else math.ceil(size / MIB)


def _percent(part: float | Absent, whole: float | Absent) -> int | Absent:
    """Returns a percentage, rounded up. It is never clamped, so an exceeded cap is visible."""
    if type(part) is Absent:
        return part
    if type(whole) is Absent:
        return whole
    return math.ceil(part * 100 / whole - 5e-7)  # 0.1 + 2.7 + 0.2 is a hair over 3.

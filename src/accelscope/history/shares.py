"""Divides one reading of a card among the owners of its processes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache

from accelscope.history.answers import NO_OWNER, UNKNOWN_OWNER
from accelscope.history.idle import idleness
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import GROUPINGS, Accelerator, Owner, Process
from accelscope.model.usage import owner_of

WORKLOAD = "workload"  # The grouping of the live totals, which are not stored.
Workload = tuple[str | Reason, Owner | Reason | None]
Member = tuple[str, Hashable]  # A grouping, and a name in it or a workload.
# The positions of some of a card's processes, and the groups that have exactly those.
Group = tuple[tuple[int, ...], list[Member]]


def divisions(processes: Sequence[Process]) -> list[list[Group]]:
    """Returns each distinct way in which the groupings divide these processes.

    Groupings often agree, as when each user has one job, and then share their arithmetic.
    """
    found: dict[tuple[tuple[int, ...], ...], list[Group]] = {}
    for members in zip(*map(_memberships, processes), strict=True):
        positions: dict[Member, list[int]] = {}
        for position, member in enumerate(members):
            positions.setdefault(member, []).append(position)
        shape = tuple(map(tuple, positions.values()))
        division = found.setdefault(shape, [(group, []) for group in shape])
        for (_, equal_groups), member in zip(division, positions, strict=True):
            equal_groups.append(member)
    return list(found.values())


def _memberships(process: Process) -> list[Member]:
    user, owner = process.user, process.owner
    workload = (  # An absence's detail may name the pid.
        user.reason if isinstance(user, Absent) else user,
        owner.reason if isinstance(owner, Absent) else owner,
    )
    names = ((grouping, owner_of(grouping, process)[1]) for grouping in GROUPINGS)
    return [*((by, _row_name(name)) for by, name in names), (WORKLOAD, workload)]


@lru_cache(maxsize=4096)
def _row_name(name: str | Absent | None) -> str:
    if isinstance(name, str):
        return name.encode(errors="replace").decode()  # SQLite refuses a lone surrogate.
    return NO_OWNER if name is None else UNKNOWN_OWNER


class OwnerShare:
    """What some of a card's processes use together. A `no_` field says why one was not measured."""

    __slots__ = ("idle", "load", "memory", "no_load", "no_memory")

    def __init__(self, card: Accelerator, processes: Sequence[Process], is_alone: bool) -> None:
        """`is_alone` says that the card is known to have no other process."""
        self.load: float | None = None
        self.memory: int | None = None
        self.no_load: Reason | None = None
        self.no_memory: Reason | None = None
        self.idle: bool | Absent = True
        for process in processes:
            load, memory = process.cores_utilization_percent, process.memory_used_bytes
            if isinstance(load, Absent):
                self.no_load = load.reason
            else:
                self.load = (self.load or 0) + load
            if isinstance(memory, Absent):
                self.no_memory = memory.reason
            else:
                self.memory = (self.memory or 0) + memory
            if self.idle is not False and (idle := idleness(card, process)) is not True:
                self.idle = idle
        if self.no_load and not isinstance(whole := card.cores_utilization_percent, Absent):
            if is_alone or whole == 0:
                self.load, self.no_load = max(whole, self.load or 0), None
            if is_alone and whole > 0:
                self.idle = False
        if self.load is not None and self.load > 100:  # The processes' samples may overlap.
            self.load = 100


def energy_weights(card: Accelerator, shares: Sequence[OwnerShare]) -> list[int]:
    """Returns each share's weight in the card's energy, and then that of the hidden processes.

    The weights are the shares of compute if all are known and not all 0, and otherwise equal.
    """
    is_known = not any(share.no_load for share in shares)
    weights = [round((share.load or 0) * 1000) for share in shares]
    whole, hidden = card.cores_utilization_percent, 0
    if card.processes_incomplete and not isinstance(whole, Absent):
        hidden = max(round(whole * 1000) - sum(weights), 0)
    if is_known and (hidden or any(weights)):
        return [*weights, hidden]
    return [1] * len(shares) + [min(hidden, 1)]


def divided(amount: int, weights: Sequence[int]) -> list[int]:
    """Divides an amount in proportion to the weights, into whole parts that add up to it."""
    total, passed, given, parts = sum(weights), 0, 0, []
    for weight in weights:
        passed += weight
        parts.append(amount * passed // total - given)
        given += parts[-1]
    return parts

"""Decides whether one card or partition meets the criteria, and ranks it by how used it is."""

from __future__ import annotations

from typing import NamedTuple

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.health import why_unhealthy
from accelscope.model.plan import SliceError
from accelscope.model.snapshot import Accelerator, Partition, label_of
from accelscope.model.usage import is_too_empty_for_a_process
from accelscope.selection.request import Caps, Criteria
from accelscope.slicing.capacity import (
    FreeCapacity,
    computes,
    overhead_limit,
    why_programs_are_hidden,
)
from accelscope.views.wording import size_text

# These reasons mean that the card works but this user cannot get the figure. Any other reason
# suggests a fault.
_NOT_AVAILABLE = (*NOT_OFFERED, Reason.PERMISSION)
_MIN_USEFUL_BYTES = 1 << 30
_MAX_DISPLAY_PERCENT = 10
_NO_LOAD = Absent(Reason.UNSUPPORTED, "a partition has no utilization metric")


class Rejection(NamedTuple):
    """Why a candidate does not qualify."""

    why: str
    is_final: bool = False  # Waiting would not help.
    needs_waking: bool = False  # The answer depends on something that a suspended card hides.


class Candidate(NamedTuple):
    """A card, or one partition of a card, that `select` could pick."""

    card: Accelerator
    partition: Partition | None = None
    is_asleep: bool = False  # The kernel has suspended the card, which proves that it is idle.
    capacity: FreeCapacity | Absent | None = None  # None if nothing on the card is promised.

    @property
    def id(self) -> str:
        return (self.partition or self.card).id

    @property
    def is_identified(self) -> bool:
        """False if the id is a placeholder, as for a suspended card whose driver was not asked."""
        return not self.id.startswith(f"{self.card.manufacturer}-")

    @property
    def label(self) -> str:
        name = label_of(self.card)
        return f"{name} {self.partition.id}" if self.partition else name

    @property
    def free_bytes(self) -> int | Absent:
        """The memory that is neither used nor promised to a slice."""
        if self.partition is None:
            free = self.card.memory_free_bytes
            if isinstance(self.capacity, FreeCapacity) and not isinstance(free, Absent):
                return min(free, self.capacity.memory_bytes)
            return free
        total, used = self.partition.memory_total_bytes, self.partition.memory_used_bytes
        if isinstance(total, Absent):
            return total
        return used if isinstance(used, Absent) else total - used

    @property
    def utilization_percent(self) -> float | Absent:
        if self.is_asleep:
            return 0.0
        return _NO_LOAD if self.partition else self.card.cores_utilization_percent

    @property
    def use(self) -> tuple[int, float, bool, int]:
        """A sort key: fully measured candidates first, and among them the least used first.

        Utilization and memory count equally, because an idle notebook that holds the memory is a
        user too. What is promised to a slice counts as used.
        """
        holder = self.partition or self.card
        total, used = holder.memory_total_bytes, holder.memory_used_bytes
        shares = []
        if isinstance(total, int) and isinstance(used, int):
            shares.append(used / total)
        elif self.is_asleep:
            shares.append(0.0)  # Only for sorting. A memory limit needs the real figure.
        left = self.capacity if isinstance(self.capacity, FreeCapacity) else None
        if left and shares:
            taken = left.promised_bytes + left.used_by_others_bytes
            shares[0] = max(shares[0], taken / (taken + left.memory_bytes))
        if not isinstance(busy := self.utilization_percent, Absent):
            shares.append(max(busy, 100 - left.cores_percent if left else 0) / 100)
        free = self.free_bytes
        return (
            2 - len(shares),
            sum(shares),
            not self.is_asleep,
            0 if isinstance(free, Absent) else -free,
        )


def candidates_of(card: Accelerator) -> list[Candidate]:
    """Returns a card's partitions as candidates, or the card itself if it has none.

    A partitioned card cannot be used whole.
    """
    if isinstance(card.partitions, Absent) or not card.partitions:
        return [Candidate(card)]
    return [Candidate(card, partition) for partition in card.partitions]


def why_not(candidate: Candidate, criteria: Criteria) -> Rejection | None:
    """Returns why a candidate does not meet the criteria, or None if it does."""
    return (
        _unusable(candidate)
        or (_cannot_be_capped(candidate, criteria.caps) if criteria.caps else None)
        or _promised(candidate, criteria)
        or _too_full(candidate, criteria.min_free_bytes)
        or _too_busy(candidate, criteria)
        or (_occupied(candidate) if criteria.free else None)
    )


def _promised(candidate: Candidate, criteria: Criteria) -> Rejection | None:
    """Rejects a card if slices, capped runs or pods leave too little of it."""
    if isinstance(left := candidate.capacity, Absent):
        return _unknown("what is promised to slices", left)
    if left is None:
        return None
    share = f"{size_text(left.promised_bytes)} and {100 - left.cores_percent}% of its cores"
    promised = Rejection(f"{share} are promised to slices, runs or pods")
    if criteria.free and left.promised_bytes:
        return promised
    if not (caps := criteria.caps):
        return promised if left.memory_bytes < _MIN_USEFUL_BYTES or not left.cores_percent else None
    total = candidate.card.memory_total_bytes
    if isinstance(total, Absent) or caps.bytes_of(total) > left.memory_bytes:
        return Rejection(f"only {size_text(left.memory_bytes)} is neither used nor promised")
    if (caps.cores_percent or 0) > left.cores_percent:
        return Rejection(f"only {left.cores_percent}% of its cores are not promised")
    return None


def _cannot_be_capped(candidate: Candidate, caps: Caps) -> Rejection | None:
    """Rejects a card on which the limiter could not enforce the caps, or they could never fit."""
    from accelscope.vendors.common import limiter

    card, total = candidate.card, candidate.card.memory_total_bytes
    address = card.bus_address if isinstance(card.bus_address, str) else None
    if card.manufacturer not in limiter.MANUFACTURERS:
        why = f"a cap cannot be enforced on {card.manufacturer}'s cards outside a container"
        return Rejection(f"{why}; leave out the caps, or see `accelscope slice`", is_final=True)
    if candidate.partition or (isinstance(card.partitions, tuple) and card.partitions):
        return Rejection("a cap cannot be enforced on a partition; leave it out", is_final=True)
    if isinstance(total, Absent):
        return _unknown("its total memory", total)
    if isinstance(card.memory_used_bytes, Absent):
        return _unknown("its used memory", card.memory_used_bytes)
    if (size := caps.bytes_of(total)) > total:
        return Rejection(f"it has only {size_text(total)} in all", is_final=True)
    if size <= limiter.CONTEXT_BYTES:
        why = f"a context alone is counted as {size_text(limiter.CONTEXT_BYTES)}"
        return Rejection(f"nothing could be allocated in {size_text(size)}: {why}", is_final=True)
    try:
        limiter.caps_text([limiter.Cap(card.id, address, size, caps.cores_percent)])
    except SliceError as error:
        return Rejection(str(error), is_final=True)
    if card.compute_mode == "exclusive_process":
        left = candidate.capacity
        if isinstance(left, FreeCapacity) and left.promised_bytes:
            return Rejection("it is in exclusive mode, and is promised to another program")
    return None


def _occupied(candidate: Candidate) -> Rejection | None:
    """Rejects a card unless it is established that nobody is using it."""
    if candidate.is_asleep:
        return None
    card, holder, busy = (
        candidate.card,
        candidate.partition or candidate.card,
        candidate.utilization_percent,
    )
    for process in () if isinstance(card.processes, Absent) else card.processes:
        is_elsewhere = isinstance(process.partition, str) and process.partition != candidate.id
        if computes(process) and not is_elsewhere:
            whose = f" of {process.user}" if isinstance(process.user, str) else ""
            return Rejection(f"pid {process.pid}{whose} is on it")
    if not isinstance(busy, Absent) and busy > _MAX_DISPLAY_PERCENT:
        return Rejection(f"it is {busy:g}% busy")
    used, total = holder.memory_used_bytes, holder.memory_total_bytes
    is_own = card.memory_kind == "dedicated"
    if is_own and isinstance(used, int) and isinstance(total, int) and used > overhead_limit(total):
        return Rejection(f"{size_text(used)} of it is in use")
    if is_too_empty_for_a_process(holder):
        return None
    if (hidden := why_programs_are_hidden(card)) is None:
        return None
    rejection = _unknown("who is on it", hidden)
    return rejection._replace(
        why=f"{rejection.why}; a limit such as `select --min-free` needs no list"
    )


def _unusable(candidate: Candidate) -> Rejection | None:
    """Rejects a card that is unhealthy, cannot be read, or is in a mode that excludes a new job."""
    card, free, busy = candidate.card, candidate.free_bytes, candidate.utilization_percent
    if faults := why_unhealthy(card):
        return Rejection(f"it is unhealthy: {faults}")
    figures = {
        "its free memory": free,
        "its utilization": busy,
        "its health": card.unhealthy,
        "whether it is partitioned": card.partitions,
    }
    harmless = (*_NOT_AVAILABLE, Reason.SUSPENDED) if candidate.is_asleep else _NOT_AVAILABLE
    for what, figure in figures.items():
        if isinstance(figure, Absent) and figure.reason not in harmless:
            return _unknown(what, figure)
    if isinstance(free, Absent) and isinstance(busy, Absent):
        return _unknown("its use", free)
    if card.mig_mode is True and candidate.partition is None:
        return Rejection("MIG is on, and no instance can be seen")
    if card.compute_mode == "prohibited":
        return Rejection("its compute mode prohibits all use")
    if card.compute_mode == "exclusive_process" and candidate.partition is None:
        return _taken_exclusively(card)
    return None


def _taken_exclusively(card: Accelerator) -> Rejection | None:
    if isinstance(card.processes, Absent):
        if is_too_empty_for_a_process(card):
            return None
        return _unknown("who holds it in exclusive mode", card.processes)
    if card.processes_incomplete:
        return _unknown("who holds it in exclusive mode", card.processes_incomplete)
    holder = next((p for p in card.processes if computes(p)), None)
    return Rejection(f"pid {holder.pid} holds it in exclusive mode") if holder else None


def _too_full(candidate: Candidate, least: int | None) -> Rejection | None:
    free, total = candidate.free_bytes, (candidate.partition or candidate.card).memory_total_bytes
    if least is None:
        return None
    if isinstance(free, Absent):
        return _unknown("its free memory", free)
    if isinstance(total, int) and total < least:
        return Rejection(f"it has only {size_text(total)} in all", is_final=True)
    return Rejection(f"only {size_text(free)} is free") if free < least else None


def _too_busy(candidate: Candidate, criteria: Criteria) -> Rejection | None:
    busy, most = candidate.utilization_percent, criteria.max_utilization_percent
    if most is None:
        return None
    if isinstance(busy, Absent):
        return _unknown("its utilization", busy)
    return Rejection(f"it is {busy:g}% busy") if busy > most else None


def _unknown(what: str, why: Absent) -> Rejection:
    is_final = why.reason in (*_NOT_AVAILABLE, Reason.NO_LIBRARY)
    return Rejection(
        f"{what} is unknown ({why.reason}: {why.detail})", is_final, why.reason is Reason.SUSPENDED
    )

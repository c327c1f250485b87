"""Counts a card's free memory and compute, and checks that a slice fits into them.

Free means neither used, nor promised to a slice or a capped run, nor claimed. `select`, `run`,
`slice create`, preflight and the device plugin all use this count.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from accelscope.host.claims import RunShare
from accelscope.model.absent import Absent, Reason
from accelscope.model.plan import NONE, CardRef, Plan, SliceError
from accelscope.model.snapshot import Accelerator, Process, label_of
from accelscope.model.units import MIB
from accelscope.model.usage import LEAST_CONTEXT_BYTES
from accelscope.slicing.ledger import Record
from accelscope.slicing.request import SliceRequest
from accelscope.vendors.catalog import IDLE_MIB, VISIBLE_DEVICES

_MAX_OVERHEAD_BYTES = 4 << 30


class NoCapacity(SliceError):
    """Too little of the card is free for the slice."""


class Use(NamedTuple):
    """The use of a card's memory in one reading. The default is an unused card."""

    taken_bytes: int = 0  # All memory that is not free, including the driver's reserve.
    by_slice: Mapping[str, int] = {}
    has_other_programs: bool = False  # A process outside every slice computes on the card.
    claimed_by: str | None = None
    # The process list is incomplete, and unexplained memory is in use.
    may_hide_programs: bool = False
    runs: tuple[RunShare, ...] = ()  # The capped runs, which are promised but are in no ledger.


class FreeCapacity(NamedTuple):
    """The memory and cores that a new slice could get, and what holds the rest."""

    memory_bytes: int
    cores_percent: int
    promised_bytes: int  # To slices, to capped runs, and to pods that hold the whole card.
    used_by_others_bytes: int
    claimed_by: str | None


def use_of(card: Accelerator) -> Use | Absent:
    """Returns the card's memory use. Memory that no slice is known to hold counts as others'."""
    total, used, free = card.memory_total_bytes, card.memory_used_bytes, card.memory_free_bytes
    taken = used if isinstance(total, Absent) or isinstance(free, Absent) else total - free
    if isinstance(taken, Absent):
        return taken
    processes = () if isinstance(card.processes, Absent) else card.processes
    by_slice: Counter[str] = Counter()
    for process in processes:
        if isinstance(process.slice, str) and isinstance(process.memory_used_bytes, int):
            by_slice[process.slice] += process.memory_used_bytes
    for share in () if isinstance(card.slices, Absent) else card.slices:
        # The driver may report a slice's total itself.
        if isinstance(share.memory_used_bytes, int):
            by_slice[share.name] = share.memory_used_bytes
    others = any(computes(p) and not isinstance(p.slice, str) for p in processes)
    explained = sum(by_slice.values()) + (IDLE_MIB.get(card.manufacturer, 0) << 20)
    unexplained = (taken if isinstance(used, Absent) else used) - explained
    may_hide = why_programs_are_hidden(card) is not None and unexplained >= LEAST_CONTEXT_BYTES
    return Use(taken, by_slice, others, claimant_of(card), may_hide, runs_on(card))


def why_programs_are_hidden(card: Accelerator) -> Absent | None:
    """Returns why the card's process list may lack a compute process, or None."""
    hidden = card.processes if isinstance(card.processes, Absent) else card.processes_incomplete
    # Anyone may read KFD's list, so only other users' graphics clients are hidden there.
    has_kfd = (
        card.manufacturer in VISIBLE_DEVICES and VISIBLE_DEVICES[card.manufacturer].counts_kfd_nodes
    )
    return None if hidden and has_kfd and hidden.reason is Reason.PERMISSION else hidden


def claimant_of(card: Accelerator) -> str | None:
    """Describes the command that has claimed all of the card or a partition, if there is one."""
    claims = () if isinstance(card.claims, Absent) else card.claims
    return next((str(claim) for claim in claims if claim.slice is None), None)


def runs_on(card: Accelerator) -> tuple[RunShare, ...]:
    """Returns the shares of the capped runs that the card's reading lists."""
    if isinstance(card.claims, Absent) or isinstance(card.slices, Absent):
        return ()
    names = {claim.slice for claim in card.claims}
    return tuple(
        RunShare(each.name.removeprefix("run-"), each.memory_limit_bytes, each.cores_limit_percent)
        for each in card.slices
        if each.name in names
    )


def computes(process: Process) -> bool:
    """Whether a process does more than graphics. A display server draws on every card."""
    return process.kinds != ("graphics",)


def overhead_limit(total_bytes: int) -> int:
    """Returns the most memory that the driver and a display are assumed to hold on an idle card."""
    return min(total_bytes // 10, _MAX_OVERHEAD_BYTES)


def free_capacity(card: CardRef, records: Iterable[Record], use: Use) -> FreeCapacity:
    """Subtracts promises and other use from the card's memory and cores.

    A record counts in every state, until it is known to be gone. The driver's own memory is not
    counted while no other program is known or could be hidden on the card, so that two halves still
    fit on an empty card.
    """
    total, own = card.memory_total_bytes, [record for record in records if record.is_on(card)]
    promised, others = 0, use.taken_bytes - sum(use.by_slice.values())
    for record in own:
        cap, used = record.plan.memory_limit_bytes or 0, use.by_slice.get(record.name, 0)
        promised += max(cap, used)
        if record.is_whole:
            others = 0
        elif record.plan.driver_key and not use.has_other_programs:
            others -= max(cap - used, 0)  # A driver may report the whole cap of its slice as used.
    for run in use.runs:
        promised += max(run.memory_bytes, use.by_slice.get(run.name, 0))
    is_empty = not (use.has_other_programs or use.may_hide_programs)
    if others < 0 or (is_empty and others <= overhead_limit(total)):
        others = 0
    cores = 100 - sum(record.plan.cores_limit_percent or 0 for record in own)
    cores -= sum(run.cores_percent or 0 for run in use.runs)
    if use.claimed_by:
        return FreeCapacity(0, 0, promised, others, use.claimed_by)
    return FreeCapacity(max(total - promised - others, 0), max(cores, 0), promised, others, None)


def free_capacity_for(request: SliceRequest, records: Iterable[Record]) -> FreeCapacity:
    """Returns the free capacity of the request's card, given the use that the request carries."""
    return free_capacity(request.card, records, request.use or Use())


def measured_use(card: Accelerator) -> Use:
    """Returns the card's use.

    Raise NoCapacity if it is unknown, since nothing is then known free.
    """
    if isinstance(use := use_of(card), Absent):
        raise NoCapacity(f"the free memory of {label_of(card)} is {use}")
    return use


def check_fit(request: SliceRequest, free: FreeCapacity, plan: Plan | None = None) -> None:
    """Raises NoCapacity unless the request fits. With a plan, uses the vendor's rounded sizes."""
    memory = (plan and plan.memory_limit_bytes) or request.memory_bytes
    cores = (plan.cores_limit_percent if plan else request.cores_percent) or 0
    if memory <= free.memory_bytes and cores <= free.cores_percent:
        return
    if free.claimed_by:
        raise NoCapacity(
            f"{request.name} does not fit on {label_of(request.card)}: {free.claimed_by} has "
            "claimed the card through `accelscope select` or `run`, until that command ends"
        )
    others = free.used_by_others_bytes // MIB
    runs = request.use.runs if request.use else ()
    asked = _share_text(request.memory_bytes, request.cores_percent)
    if (granted := _share_text(memory, cores)) != asked:
        asked += f", which this card gives as {granted}"
    raise NoCapacity(
        f"{request.name} does not fit on {label_of(request.card)}: it asks for {asked}; "
        f"{free.memory_bytes // MIB} of {request.card.memory_total_bytes // MIB} MiB and "
        f"{free.cores_percent}% of the cores are free"
        + (f", with {others} MiB in use outside slices" if others else "")
        + (f"; that counts {', '.join(run.name for run in runs[:8])}" if runs else "")
    )


def check_enforcement(request: SliceRequest, plan: Plan) -> None:
    """Raises SliceError if nothing would enforce a requested cap, unless the request allows it."""
    caps = ["memory"] if plan.enforcement.memory == NONE else []
    is_dropped = not request.may_pace and plan.cores_limit_percent is None
    is_wanted = request.cores_percent not in (None, 100) and not is_dropped
    if is_wanted and plan.enforcement.cores == NONE:
        caps.append("cores")
    if caps and not request.allow_unenforced:
        why = f": {plan.unenforced}" if plan.unenforced else ""
        raise SliceError(
            f"nothing would enforce the cap on {' and '.join(caps)} on {label_of(request.card)}"
            f"{why}. --allow-unenforced accepts that"
        )


def _share_text(memory: int, cores: int | None) -> str:
    return f"{-(-memory // MIB)} MiB" + (f" and {cores}% of the cores" if cores else "")

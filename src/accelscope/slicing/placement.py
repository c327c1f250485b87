"""Whether a slice fits on its card."""

from __future__ import annotations

from collections.abc import Iterable

from accelscope.model.absent import Absent
from accelscope.model.plan import NONE, Card, Plan, SliceError
from accelscope.model.snapshot import Accelerator, label_of
from accelscope.model.units import MIB
from accelscope.slicing.capacity import FreeCapacity, Use, free_capacity, use_of
from accelscope.slicing.ledger import Record
from accelscope.slicing.orders import Order


class NoRoom(SliceError):
    """Too little of the card is free."""


def plans_on(card: Card, records: Iterable[Record]) -> list[Plan]:
    """In any state: a slice keeps its room until it is known to be gone."""
    return [record.plan for record in records if record.is_on(card)]


def room_for(order: Order, records: Iterable[Record]) -> FreeCapacity:
    return free_capacity(order.card, records, order.use or Use())


def measured_use(card: Accelerator) -> Use:
    """Raises NoRoom for a card whose use is unknown, since none of it is known to be free."""
    if isinstance(use := use_of(card), Absent):
        raise NoRoom(f"the free memory of {label_of(card)} is {use}")
    return use


def check_fit(order: Order, room: FreeCapacity, plan: Plan | None = None) -> None:
    """With a plan, by what the vendor's rounding makes of the order."""
    memory = (plan and plan.memory_limit_bytes) or order.memory_bytes
    cores = (plan.cores_limit_percent if plan else order.cores_percent) or 0
    if memory <= room.memory_bytes and cores <= room.cores_percent:
        return
    if room.claimed_by:
        raise NoRoom(
            f"{order.name} does not fit on {label_of(order.card)}: {room.claimed_by} has claimed "
            "the card through `accelscope select`, until that command ends"
        )
    others = room.used_by_others_bytes // MIB
    asked = _share(order.memory_bytes, order.cores_percent)
    if (granted := _share(memory, cores)) != asked:
        asked += f", which this card gives as {granted}"
    raise NoRoom(
        f"{order.name} does not fit on {label_of(order.card)}: it asks for {asked}; "
        f"{room.memory_bytes // MIB} of {order.card.memory_total_bytes // MIB} MiB and "
        f"{room.cores_percent}% of the cores are free"
        + (f", with {others} MiB in use outside slices" if others else "")
    )


def check_enforcement(order: Order, plan: Plan) -> None:
    caps = ["memory"] if plan.enforcement.memory == NONE else []
    if order.cores_percent not in (None, 100) and plan.enforcement.cores == NONE:
        caps.append("cores")
    if caps and not order.allow_unenforced:
        why = f": {plan.unenforced}" if plan.unenforced else ""
        raise SliceError(
            f"nothing would enforce the cap on {' and '.join(caps)} on {label_of(order.card)}"
            f"{why}. --allow-unenforced accepts that"
        )


def _share(memory: int, cores: int | None) -> str:
    return f"{-(-memory // MIB)} MiB" + (f" and {cores}% of the cores" if cores else "")

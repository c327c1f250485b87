"""Whether a slice fits on its card."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from accelscope.model.plan import NONE, Card, Plan, SliceError
from accelscope.slicing.ledger import Record
from accelscope.slicing.orders import Order, label_of

_MIB = 1 << 20


class NoRoom(SliceError):
    """The card's other slices leave too little."""


class Room(NamedTuple):
    memory_bytes: int
    cores_percent: int


def plans_on(card: Card, records: Iterable[Record]) -> list[Plan]:
    """In any state: a slice keeps its room until it is known to be gone."""
    return [record.plan for record in records if record.is_on(card)]


def room_on(card: Card, records: Iterable[Record]) -> Room:
    plans = plans_on(card, records)
    return Room(
        max(card.memory_total_bytes - sum(plan.memory_limit_bytes or 0 for plan in plans), 0),
        max(100 - sum(plan.cores_limit_percent or 0 for plan in plans), 0),
    )


def check_fit(order: Order, room: Room, plan: Plan | None = None) -> None:
    """With a plan, by what the vendor's rounding makes of the order."""
    memory = (plan and plan.memory_limit_bytes) or order.memory_bytes
    cores = (plan.cores_limit_percent if plan else order.cores_percent) or 0
    if memory <= room.memory_bytes and cores <= room.cores_percent:
        return
    asked = _share(order.memory_bytes, order.cores_percent)
    if (granted := _share(memory, cores)) != asked:
        asked += f", which this card gives as {granted}"
    raise NoRoom(
        f"{order.name} does not fit on {label_of(order.card)}: it asks for {asked}; "
        f"{room.memory_bytes // _MIB} of {order.card.memory_total_bytes // _MIB} MiB and "
        f"{room.cores_percent}% of the cores are free"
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
    return f"{-(-memory // _MIB)} MiB" + (f" and {cores}% of the cores" if cores else "")

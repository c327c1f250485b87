"""How large preflight's slices are: half a card and a quarter, or less where less is free."""

from __future__ import annotations

from accelscope.model.absent import Absent
from accelscope.model.plan import NotOffered, SliceError
from accelscope.model.snapshot import Accelerator
from accelscope.preflight.brief import Brief
from accelscope.preflight.reading import free_bytes
from accelscope.preflight.rows import mib
from accelscope.slicing.ledger import Record
from accelscope.slicing.orders import PREFLIGHT, Order, card_of
from accelscope.slicing.placement import NoRoom
from accelscope.slicing.slicer import Slicer
from accelscope.slicing.steps import DriverFault

_MIB = 1 << 20
_PARTS = (2, 4, 8, 16)  # A slice is one in so many of the card.
_SMALLEST_BYTES = 1024 * _MIB  # A context alone takes hundreds of MiB of the cap.
_EXCESS_BYTES = 256 * _MIB
_CONTEXT_BYTES = 1024 * _MIB


def excess_over(cap_bytes: int) -> int:
    """How far past a cap the probe reaches. A driver may round a quota up by less."""
    return min(_EXCESS_BYTES, cap_bytes // 4)


def cap_of(record: Record) -> int:
    assert record.plan.memory_limit_bytes is not None
    return record.plan.memory_limit_bytes


def fitting(
    brief: Brief, slicer: Slicer, seen: Accelerator, name: str, beside: Record | None = None
) -> tuple[Order, Record]:
    """The largest order that fits, and its plan. `seen` is from before our first slice.

    A cap that fails lets the probe past it, so that much must be free too: of the ledger, and
    of the card itself.
    """
    card = card_of(seen)
    total, room, free = card.memory_total_bytes, slicer.room(card), free_bytes(seen)
    if isinstance(free, Absent):
        raise NoRoom(f"the card's free memory is {free}")
    context = min(_CONTEXT_BYTES, total // 16)
    left = free - context - (cap_of(beside) + context if beside else 0)
    library = brief.preloads.get(card.manufacturer)
    parts = [n for n in _PARTS if not beside or total // n < cap_of(beside)]
    if beside and (share := beside.plan.cores_limit_percent):  # Weights are told by their ratio.
        parts = [n for n in parts if 100 // n * 3 <= share * 2]
    refusal = None
    for part in [n for n in parts if n == 2 or total // n >= _SMALLEST_BYTES]:
        size = total // part // _MIB * _MIB
        order = Order(name, card, size, 100 // part, library, True, PREFLIGHT)
        try:
            record = slicer.plan(order)
        except NoRoom:
            continue
        except (NotOffered, DriverFault):
            raise
        except SliceError as error:
            if room.memory_bytes == total:
                raise
            refusal = error  # Its neighbours may have taken the last pipe or the last CUs.
            continue
        if cap_of(record) + excess_over(cap_of(record)) <= min(left, room.memory_bytes):
            return order, record
    raise NoRoom(
        f"too little is free for {'a second' if beside else 'a'} slice: the ledger leaves "
        f"{mib(room.memory_bytes)} and {room.cores_percent}% of the cores, and the card has "
        f"{mib(free)} of {mib(total)} free" + (f"; {refusal}" if refusal else "")
    )

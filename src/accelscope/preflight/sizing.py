"""Chooses the sizes of preflight's slices: half a card and a quarter, or less if less is free."""

from __future__ import annotations

from accelscope.model.plan import NotOffered, SliceError
from accelscope.model.snapshot import Accelerator
from accelscope.model.units import MIB
from accelscope.preflight.options import PreflightOptions
from accelscope.preflight.results import mib
from accelscope.slicing.capacity import NoCapacity, free_capacity, measured_use
from accelscope.slicing.ledger import Record
from accelscope.slicing.recipes import DriverFault
from accelscope.slicing.request import PREFLIGHT, SliceRequest, card_of
from accelscope.slicing.slicer import Slicer

_PARTS = (2, 4, 8, 16)  # Divisors of the card's memory and cores, in the order tried.
_SMALLEST_BYTES = 1024 * MIB  # A context alone takes hundreds of MiB of the cap.
_EXCESS_BYTES = 256 * MIB
_CONTEXT_BYTES = 1024 * MIB


def excess_over(cap_bytes: int) -> int:
    """Returns how far past a cap the probe allocates. A driver may round a cap up by less."""
    return min(_EXCESS_BYTES, cap_bytes // 4)


def cap_of(record: Record) -> int:
    assert record.plan.memory_limit_bytes is not None
    return record.plan.memory_limit_bytes


def largest_slice(
    options: PreflightOptions,
    slicer: Slicer,
    seen: Accelerator,
    name: str,
    beside: Record | None = None,
) -> tuple[SliceRequest, Record]:
    """Returns the largest request that fits, and its planned record, or raises NoCapacity.

    `seen` is a reading from before preflight's first slice. A second slice is smaller than
    `beside`, the first. If the cap fails, the probe allocates past it, so that excess must be free
    too, both in the ledger and on the card.
    """
    card, use = card_of(seen), measured_use(seen)
    total, capacity = card.memory_total_bytes, free_capacity(card, slicer.promised([card]), use)
    if capacity.claimed_by:
        raise NoCapacity(f"{capacity.claimed_by} has claimed the card through `select` or `run`")
    free, context = total - use.taken_bytes, min(_CONTEXT_BYTES, total // 16)
    left = free - context - (cap_of(beside) + context if beside else 0)
    library = options.preloads.get(card.manufacturer)
    parts = [n for n in _PARTS if not beside or total // n < cap_of(beside)]
    # Two weights must differ enough for their ratio to show.
    if beside and (share := beside.plan.cores_limit_percent):
        parts = [n for n in parts if 100 // n * 3 <= share * 2]
    refusal = None
    for part in [n for n in parts if n == 2 or total // n >= _SMALLEST_BYTES]:
        size = total // part // MIB * MIB
        request = SliceRequest(name, card, size, 100 // part, library, True, PREFLIGHT, use=use)
        try:
            record = slicer.plan(request)
        except NoCapacity:
            continue
        except (NotOffered, DriverFault):
            raise
        except SliceError as error:
            if not capacity.promised_bytes:
                raise
            refusal = error  # Other slices may have taken the last pipe or the last CUs.
            continue
        if cap_of(record) + excess_over(cap_of(record)) <= min(left, capacity.memory_bytes):
            return request, record
    raise NoCapacity(
        f"too little is free for {'a second' if beside else 'a'} slice: "
        f"{mib(capacity.memory_bytes)} and {capacity.cores_percent}% of the cores are neither "
        "used nor promised, and the card has "
        f"{mib(free)} of {mib(total)} free" + (f"; {refusal}" if refusal else "")
    )

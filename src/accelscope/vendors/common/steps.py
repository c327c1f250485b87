"""Asking a driver, where an answer that is missing must stop the work.

Rounding a share to what a vendor can hand out.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from accelscope.model.absent import Absent
from accelscope.model.plan import CardRef, PlanRequest, SliceError
from accelscope.model.units import MIB

T = TypeVar("T")

_TIMEOUT_SECONDS, _PAUSE_SECONDS = 2.0, 0.02


def must(answer: T | Absent, purpose: str) -> T:
    if isinstance(answer, Absent):
        raise SliceError(f"cannot {purpose}: {answer.detail}")
    return answer


def awaited(condition: Callable[[], T]) -> T:
    """Waits a little, since a driver may answer before it has acted, and udev always does."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
    return result


def settled(postcondition: Callable[[], T | None], failure: str) -> T:
    if result := awaited(postcondition):
        return result
    raise SliceError(failure)


def the_card(
    card: CardRef,
    indexes: Iterable[int],
    identify: Callable[[int], tuple[T, str | Absent, str | Absent] | Absent],
) -> tuple[int, T]:
    """Its index now, which a reboot may change. `identify` gives a device, its id and address."""
    trouble = ""
    for index in sorted(indexes, key=lambda index: index != card.index):
        answer = identify(index)
        if isinstance(answer, Absent):
            trouble = trouble or f" ({answer.detail})"
            continue
        device, own_id, address = answer
        if isinstance(own_id, str) and not card.id.startswith(f"{card.manufacturer}-"):
            is_it = own_id == card.id
        else:
            is_it = address == card.bus_address if card.bus_address else index == card.index
        if is_it:
            return index, device
    raise SliceError(f"the driver does not list {card.id}{trouble}")


def mebibytes(request: PlanRequest, step: int = 1) -> int:
    """Down to a multiple of `step`, so that two halves always fit. Never 0, which lifts a cap."""
    rounded = request.memory_bytes // (step * MIB) * step
    if rounded <= 0:
        raise SliceError(
            f"{request.memory_bytes} bytes round down to nothing: "
            f"this card's memory is handed out in steps of {step} MiB"
        )
    return rounded


def cores_or_share(request: PlanRequest) -> int:
    """For a driver that must have a compute quota: by default, the slice's share of the memory."""
    if request.cores_percent is not None:
        return request.cores_percent
    # The extra byte is the one that `50%` of an odd size lost.
    share = (request.memory_bytes + 1) * 100 // request.card.memory_total_bytes
    return min(max(share, 1), 100)


def percent_held(units: int, of: int, asked: int) -> int:
    """What a mask of whole compute units leaves of the percentage that was asked for."""
    return min(asked, -(-units * 100 // of))

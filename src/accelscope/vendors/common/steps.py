"""Helps recipes call a driver: finds a card, waits for a change, and raises on a failure."""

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
    """Returns a driver's result, or raises `SliceError` ("cannot `purpose`") if it is absent."""
    if isinstance(answer, Absent):
        raise SliceError(f"cannot {purpose}: {answer.detail}")
    return answer


def awaited(condition: Callable[[], T]) -> T:
    """Polls `condition` until it is true or a short timeout passes, and returns its last result.

    A driver call may return before the change is visible, and udev always creates nodes later.
    """
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
    return result


def settled(postcondition: Callable[[], T | None], failure: str) -> T:
    """Like `awaited`, but raises `SliceError` with the message `failure` on a timeout."""
    if result := awaited(postcondition):
        return result
    raise SliceError(failure)


def the_card(
    card: CardRef,
    indexes: Iterable[int],
    identify: Callable[[int], tuple[T, str | Absent, str | Absent] | Absent],
) -> tuple[int, T]:
    """Finds a card among the driver's, and returns its current index and its device.

    A reboot may change the index. `identify(index)` returns a device, its id and its bus address.
    """
    error_text = ""
    for index in sorted(indexes, key=lambda index: index != card.index):
        answer = identify(index)
        if isinstance(answer, Absent):
            error_text = error_text or f" ({answer.detail})"
            continue
        device, own_id, address = answer
        if isinstance(own_id, str) and not card.id.startswith(f"{card.manufacturer}-"):
            matches = own_id == card.id
        else:
            matches = address == card.bus_address if card.bus_address else index == card.index
        if matches:
            return index, device
    raise SliceError(f"the driver does not list {card.id}{error_text}")


def mebibytes(request: PlanRequest, step: int = 1) -> int:
    """Rounds the requested memory down to a multiple of `step` MiB, so that two halves always fit.

    Raises `SliceError` instead of returning 0, because a cap of 0 means no cap.
    """
    rounded = request.memory_bytes // (step * MIB) * step
    if rounded <= 0:
        raise SliceError(
            f"{request.memory_bytes} bytes round down to nothing: "
            f"this card's memory is handed out in steps of {step} MiB"
        )
    return rounded


def cores_or_share(request: PlanRequest) -> int:
    """Returns the requested percentage of the cores, or else the slice's share of the memory.

    This is for drivers that require a compute quota.
    """
    if request.cores_percent is not None:
        return request.cores_percent
    # Add back the byte that is lost when `50%` is taken of an odd size.
    share = (request.memory_bytes + 1) * 100 // request.card.memory_total_bytes
    return min(max(share, 1), 100)


def percent_held(units: int, of: int, asked: int) -> int:
    """Returns the percentage that `units` of `of` compute units give, at most `asked`."""
    return min(asked, -(-units * 100 // of))

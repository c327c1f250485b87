"""Helps the vendors' slicing code to find a card, wait for a driver's change, and raise errors."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from accelscope.model.absent import Absent
from accelscope.model.plan import CardRef, SliceError

T = TypeVar("T")

_TIMEOUT_SECONDS, _PAUSE_SECONDS = 2.0, 0.02


def or_raise(answer: T | Absent, purpose: str) -> T:
    """Returns a driver's result, or raises `SliceError` ("cannot `purpose`") if it is absent."""
    if isinstance(answer, Absent):
        raise SliceError(f"cannot {purpose}: {answer.detail}")
    return answer


def poll_until(condition: Callable[[], T]) -> T:
    """Polls `condition` until it is true or a short timeout passes, and returns its last result.

    A driver call may return before the change is visible, and udev always creates nodes later.
    """
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
    return result


def wait_or_raise(postcondition: Callable[[], T | None], failure: str) -> T:
    """Like `poll_until`, but raises `SliceError` with the message `failure` on a timeout."""
    if result := poll_until(postcondition):
        return result
    raise SliceError(failure)


def find_card(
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

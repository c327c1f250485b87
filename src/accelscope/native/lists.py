"""Lists that the caller allocates and the driver fills."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from accelscope.model.absent import Absent, Reason
from accelscope.native.library import Failure

S = TypeVar("S", bound=ctypes.Structure)

MAX_ROWS = 262_144
_FIRST_CAPACITY = 128
_ATTEMPTS = 6


def fill_rows(
    symbol: str,
    row: type[S],
    too_small: int,
    fill: Callable[[Any, ctypes.c_uint], Failure | None],
) -> list[S] | Absent | Failure:
    """Offer `fill` a buffer and its capacity, and grow both while it answers `too_small`.

    It starts with a real buffer: that saves a call, and not every vendor takes NULL.
    """
    capacity = _FIRST_CAPACITY
    for _ in range(_ATTEMPTS):
        # Twice the room, as drivers have grown their rows without a new symbol.
        rows = (row * (2 * capacity))()
        count = ctypes.c_uint(capacity)
        failure = fill(rows, count)
        if failure is None:
            if count.value > capacity:
                detail = f"{symbol} claims {count.value} rows in a buffer of {capacity}"
                return Absent(Reason.INVALID_DATA, detail)
            return list(rows[: count.value])
        if failure.code != too_small:
            return failure
        if count.value > MAX_ROWS or capacity == MAX_ROWS:
            return Absent(Reason.TRUNCATED, f"{symbol} asks for more than {MAX_ROWS} rows")
        capacity = min(max(count.value + count.value // 4 + 16, 2 * capacity), MAX_ROWS)
    return Absent(Reason.TRUNCATED, f"the list of {symbol} outgrew {_ATTEMPTS} buffers in a row")

"""The process list, whose row size is disputed.

Every layout starts with the pid and the memory, so one process reads right under all of them.
From the second on, a wrong size would make up pids.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from accelscope.model.absent import Absent
from accelscope.model.reading import MAX_PID
from accelscope.native.library import Failure
from accelscope.native.lists import fill_rows
from accelscope.vendors.iluvatar.abi import ROW_SIZES
from accelscope.vendors.nvml.abi import ProcessInfoV1

FILLER = 0xA5
_UNWRITTEN = int.from_bytes(bytes([FILLER]) * 8, "little")


def fill_rows_of_any_size(
    symbol: str,
    row: type[ctypes.Structure],
    too_small: int,
    fill: Callable[[Any, ctypes.c_uint], Failure | None],
) -> list[ProcessInfoV1] | Absent | Failure:
    """As `fill_rows`, whose buffer has room for rows of twice the header's size."""
    written = b""

    def fill_marked(buffer: Any, count: ctypes.c_uint) -> Failure | None:
        nonlocal written
        ctypes.memset(buffer, FILLER, ctypes.sizeof(buffer))
        failure = fill(buffer, count)
        written = bytes(buffer)
        return failure

    rows = fill_rows(symbol, row, too_small, fill_marked)
    return parse_rows(written, len(rows)) if isinstance(rows, list) else rows


def parse_rows(buffer: bytes, count: int) -> list[ProcessInfoV1]:
    """By the first size under which every row was written and has a possible pid.

    If there is none, by the header's: the caller then reports the rows that are impossible.
    """

    def rows_of(size: int) -> list[ProcessInfoV1]:
        return [ProcessInfoV1.from_buffer_copy(buffer, n * size) for n in range(count)]

    for size in ROW_SIZES:
        rows = rows_of(size)
        if all(0 < row.pid <= MAX_PID and row.usedGpuMemory != _UNWRITTEN for row in rows):
            return rows
    return rows_of(ROW_SIZES[0])

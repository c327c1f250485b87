"""Sets of compute units, as the bits of an integer."""

from __future__ import annotations

from accelscope.model.plan import SliceError


def free_mask(units: int, length: int, taken: int, quantum: int = 1) -> int:
    """The lowest free window of `length` units, or else the lowest free quanta, apart."""
    starts = range(0, units - quantum + 1, quantum)
    for start in starts:
        window = _run(start, length)
        if start + length <= units and not window & taken:
            return window
    free = [_run(start, quantum) for start in starts if not _run(start, quantum) & taken]
    if len(free) * quantum < length:
        raise SliceError(
            f"{length} compute units are asked for, and {len(free) * quantum} of {units} are free"
        )
    return sum(free[: length // quantum])


def ranges(mask: int) -> str:
    """Such as `0-7,16-23`."""
    edges = mask ^ (mask << 1)
    bits = [bit for bit in range(edges.bit_length()) if edges >> bit & 1]
    return ",".join(f"{first}-{end - 1}" for first, end in zip(bits[::2], bits[1::2], strict=True))


def _run(start: int, length: int) -> int:
    return ((1 << length) - 1) << start

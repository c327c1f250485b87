"""Rounds a requested share to the units that drivers allot: MiB, percent and compute units."""

from __future__ import annotations

from accelscope.model.plan import PlanRequest, SliceError
from accelscope.model.units import MIB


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


def free_mask(units: int, length: int, taken: int, quantum: int = 1) -> int:
    """Picks `length` free compute units, and returns them as a bit mask.

    Takes the lowest contiguous run if there is one, and otherwise the lowest free groups of
    `quantum` units.
    """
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
    """Formats a bit mask as ranges, such as `0-7,16-23`."""
    edges = mask ^ (mask << 1)
    bits = [bit for bit in range(edges.bit_length()) if edges >> bit & 1]
    return ",".join(f"{first}-{end - 1}" for first, end in zip(bits[::2], bits[1::2], strict=True))


def _run(start: int, length: int) -> int:
    return ((1 << length) - 1) << start

"""Rounding a share to what a vendor can hand out."""

from __future__ import annotations

from accelscope.model.plan import Request, SliceError
from accelscope.model.units import MIB


def mebibytes(request: Request, step: int = 1) -> int:
    """Down to a multiple of `step`, so that two halves always fit. Never 0, which lifts a cap."""
    rounded = request.memory_bytes // (step * MIB) * step
    if rounded <= 0:
        raise SliceError(
            f"{request.memory_bytes} bytes round down to nothing: "
            f"this card's memory is handed out in steps of {step} MiB"
        )
    return rounded


def cores_or_share(request: Request) -> int:
    """For a driver that must have a compute quota: by default, the slice's share of the memory."""
    if request.cores_percent is not None:
        return request.cores_percent
    # The extra byte is the one that `50%` of an odd size lost.
    share = (request.memory_bytes + 1) * 100 // request.card.memory_total_bytes
    return min(max(share, 1), 100)


def percent_held(units: int, of: int, asked: int) -> int:
    """What a mask of whole compute units leaves of the percentage that was asked for."""
    return min(asked, -(-units * 100 // of))

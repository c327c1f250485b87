"""Taking figures back once they are too old to be served."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.annotations import shapes
from accelscope.model.snapshot import Accelerator, BackendState, Snapshot

_IDENTITY = ("name", "bus_address")
_VITAL_SIGNS = ("memory_used_bytes", "cores_utilization_percent", "temperature_celsius")


def fault_of(card: Accelerator) -> Absent | None:
    """Why the card as a whole gave no reading."""
    why = card.processes
    if not isinstance(why, Absent) or why.reason is Reason.UNSUPPORTED:
        return None
    # Each detail names its own call, so only the reasons can agree.
    signs = (getattr(card, name) for name in _VITAL_SIGNS)
    return why if all(isinstance(s, Absent) and s.reason is why.reason for s in signs) else None


def is_health_current(card: Accelerator) -> bool:
    """Whether an issue that the card no longer lists has ended.

    A health query that failed proves nothing. One that can never answer, as for ECC on a card
    without it, is no reason to keep an issue that another source reported.
    """
    verdict = card.unhealthy
    is_final = isinstance(verdict, bool) or verdict.reason in (*NOT_OFFERED, Reason.PERMISSION)
    return is_final and not fault_of(card)


def withdrawn_card(card: Accelerator, why: Absent) -> Accelerator:
    figures: dict[str, Any] = {
        name: why
        for name, shape in shapes(Accelerator).items()
        if shape.may_be_absent and name not in _IDENTITY
    }
    return replace(card, processes_incomplete=None, **figures)


def withdrawn(snapshot: Snapshot, why: Absent) -> Snapshot:
    return replace(
        snapshot,
        backends=tuple(
            backend
            if backend.state is BackendState.NOT_PRESENT
            else replace(backend, state=BackendState.FAILED, reason=why.reason, detail=why.detail)
            for backend in snapshot.backends
        ),
        accelerators=tuple(withdrawn_card(card, why) for card in snapshot.accelerators),
    )

"""Makes the figures of a card or a snapshot absent, when they must no longer be served."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from accelscope.model.absent import Absent
from accelscope.model.annotations import shapes
from accelscope.model.snapshot import Accelerator, BackendState, Snapshot

_IDENTITY = ("name", "bus_address")


def withdrawn_card(card: Accelerator, why: Absent) -> Accelerator:
    """Returns the card with its identity, and every other figure absent for this reason."""
    figures: dict[str, Any] = {
        name: why
        for name, shape in shapes(Accelerator).items()
        if shape.may_be_absent and name not in _IDENTITY
    }
    return replace(card, processes_incomplete=None, **figures)


def withdrawn(snapshot: Snapshot, why: Absent) -> Snapshot:
    """Returns the snapshot with every card withdrawn, and every present backend failed."""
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

"""Taking figures back once they are too old to be served."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from accelscope.model.absent import Absent
from accelscope.model.annotations import shapes
from accelscope.model.snapshot import Accelerator, BackendState, Snapshot

_IDENTITY = ("name", "bus_address")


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

"""How deep preflight can get with each vendor, as data for the support matrix."""

from __future__ import annotations

from typing import NamedTuple

from accelscope.preflight.rows import MEASURED, SIMULATED
from accelscope.vendors.runtimes import runtime_of


class Reach(NamedTuple):
    """What the code is built to observe. None of it says that a card has shown it."""

    depth: str  # Of the slice as a whole, which the memory cap decides.
    loaded: str  # Only `simulated` can be promised where no card has shown the evidence.
    quota: str
    compute: str  # With nothing added. PyTorch or a workload makes it `measured`.
    evidence: str


def reach_of(manufacturer: str) -> Reach | None:
    if (runtime := runtime_of(manufacturer)) is None:
        return None
    is_confirmed = any(witness.confirmed for witness in runtime.witnesses)
    signs = (w.what + ("" if w.confirmed else " (unconfirmed)") for w in runtime.witnesses)
    return Reach(
        depth=MEASURED,
        loaded=MEASURED if is_confirmed else SIMULATED,
        quota=MEASURED,
        compute=MEASURED if runtime.runs_ptx else SIMULATED,
        evidence=", or ".join(signs),
    )

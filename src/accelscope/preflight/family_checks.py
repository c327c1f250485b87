"""Checks that a memory cap counts every way of allocating that CUDA and HIP have.

A family is a group of calls that take memory, such as pools or arrays. A route is how a program
finds those calls. A preloaded library can miss either, and PyTorch uses several of both.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from accelscope.model.units import MIB
from accelscope.preflight.limit_checks import refusal_of
from accelscope.preflight.results import MEASURED, OK, SIMULATED, PreflightFinding, mib, verdict
from accelscope.probe.client import Probe, ProbeError

HELD, PASSED, ABSENT = "held", "passed", "absent"
_STEP_BYTES = 4 * MIB  # A multiple of every driver's granularity.


def check_families(
    first: PreflightFinding,
    probe: Probe,
    is_drivers_cap: bool,
    free_on_card: Callable[[], int | None],
) -> PreflightFinding:
    """Fills the slice, and checks that each family is then refused by each route.

    `first` is the finding of `check_quota`, whose allocation the probe holds before and after.
    """
    if (first.state, first.depth) != (OK, MEASURED) or not (ways := probe.families()):
        return first
    cap, past = first.evidence["memoryLimitBytes"], first.evidence["pastBytes"]
    size = max(2, (past - cap) // _STEP_BYTES) * _STEP_BYTES
    # A family that fails with room to spare would be refused later for a reason other than the cap.
    rows = [_with_room(probe, family, route) for family, route in ways]
    try:
        _fill(probe, past - first.evidence["underBytes"], size // 2)
        for row in rows:
            if row["result"] != ABSENT:
                row |= _when_full(probe, row, size, is_drivers_cap)
        free = free_on_card()
    finally:
        probe.free(keep=1)
    evidence = {**first.evidence, "familyBytes": size, "families": rows}
    if passed := _named(rows, PASSED):
        detail = f"with the slice full at its cap of {mib(cap)}, {mib(size)} more were given by"
        return verdict(False, f"{detail} {passed}", evidence)
    if free is None or free < size:
        detail = "not observed for each allocation family: the card itself may have been full"
        return PreflightFinding(OK, SIMULATED, detail, evidence)
    held = {row["family"] for row in rows if row["result"] == HELD}
    detail = f"{first.detail}; {len(held)} allocation families are held"
    if absent := _named(rows, ABSENT):
        detail += f"; not tried: {absent}"
    return verdict(True, detail, evidence)


def _with_room(probe: Probe, family: str, route: str) -> dict[str, Any]:
    row = {"family": family, "route": route, "call": None, "result": None, "reason": None}
    try:
        return row | {"call": probe.allocate_by(family, route, _STEP_BYTES)}
    except ProbeError as error:
        if error.kind not in ("missing", "returned"):
            raise
        return row | {"result": ABSENT, "reason": str(error)}


def _when_full(
    probe: Probe, row: dict[str, Any], size: int, is_drivers_cap: bool
) -> dict[str, str]:
    try:
        probe.allocate_by(row["family"], row["route"], size)
    except ProbeError as error:
        if error.kind != "returned":
            raise
        return {"result": HELD, "reason": str(error)}
    if is_drivers_cap and row["family"] == "managed":
        return {"result": ABSENT, "reason": "the driver may keep managed memory on the host"}
    return {"result": PASSED}


def _fill(probe: Probe, refused_bytes: int, least_bytes: int) -> None:
    """Allocates until less than `least_bytes` is left, given that `refused_bytes` do not fit."""
    size = least_bytes << (refused_bytes // least_bytes).bit_length()
    while (size := size // 2) >= least_bytes:
        refusal_of(probe, size)


def _named(rows: list[dict[str, Any]], result: str) -> str:
    """Names each family with this result, with its routes unless all have it, and the reason."""
    parts = []
    for family in dict.fromkeys(row["family"] for row in rows if row["result"] == result):
        own = [row for row in rows if row["family"] == family]
        found = [row for row in own if row["result"] == result]
        routes = "" if found == own else f", {' and '.join(row['route'] for row in found)}"
        parts.append(f"{family} ({found[0]['reason'] or found[0]['call']}{routes})")
    return ", ".join(parts)

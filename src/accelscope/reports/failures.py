"""Decides whether a card failed its run, and keeps a failed card from looking sound.

`appraise`, `report`, `rank` and `accept` all use this one rule. A scheduler may read only the
version "1" fields, which have no place for a failure. A failed card's report therefore offers no
rate and no usable memory there, and keeps what was measured in `evidence.withheld`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from accelscope.model.absent import Reason
from accelscope.reports.format import CAPABILITY, Json, ReportError, mapping, texts
from accelscope.reports.validation import check_shape

# Correcting a stray bit is what ECC is for, and by default DCGM's diagnostics fail no card for it.
# More corrected errors than this within an hour point to a weak cell.
MOST_CORRECTED_ERRORS = 10

_WHY = {
    "reason": Reason.INVALID_DATA.value,
    "detail": "the card failed, so this figure is only in evidence.withheld",
}


def recorded_failures(errors_observed: object, evidence: Mapping[str, Any]) -> list[str]:
    """Lists the reasons why a card should get no work, whatever its other figures are."""
    found = texts(evidence.get("failures"))
    corrected = mapping(evidence.get("memory")).get("ecc_corrected")
    excused = corrected if type(corrected) is int and 0 < corrected <= MOST_CORRECTED_ERRORS else 0
    if isinstance(errors_observed, int) and errors_observed > excused:
        found.append(f"the memory test saw errors ({errors_observed})")
    return found


def withhold_if_failed(capability: Json, evidence: Json, absent: Json) -> None:
    """Moves a failed card's rates and usable memory into its evidence, in place."""
    memory = mapping(capability.get("memory"))
    if not recorded_failures(memory.get("errors_observed"), evidence):
        return
    rates, usable = capability["throughput"], memory.get("usable_bytes")
    evidence["withheld"] = {"throughput": rates, "usable_bytes": usable}
    capability["throughput"], memory["usable_bytes"] = [], None
    for path in ("memory.usable_bytes", *(f"throughput.{each['precision']}" for each in rates)):
        absent.setdefault(path, _WHY)


def as_measured(capability: Json, evidence: Json) -> Json:
    """Returns a card's capability with any withheld figures put back, for people to read."""
    withheld, memory = mapping(evidence.get("withheld")), capability["memory"]
    if not (withheld and recorded_failures(memory["errors_observed"], evidence)):
        return capability
    restored = capability | {
        "throughput": withheld.get("throughput"),
        "memory": memory | {"usable_bytes": withheld.get("usable_bytes")},
    }
    try:
        check_shape(restored, CAPABILITY, "evidence.withheld", is_partial=True)
    except ReportError:
        return capability
    return restored

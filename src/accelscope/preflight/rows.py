"""What preflight answers: a row for each card and capability."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from accelscope.model.verdict import Outcome, judge

SCHEMA_VERSION = 1

OK, NOT_DECLARED, UNAVAILABLE = STATES = ("ok", "not-declared", "unavailable")
DECLARED, SIMULATED, MEASURED = DEPTHS = ("declared", "simulated", "measured")

DETECTED, PROCESS_MEMORY, PROCESS_CORES = READING = ("detected", "process-memory", "process-cores")
INJECTION, LOADED, QUOTA, COMPUTE, CO_TENANCY, VISIBILITY, RECLAIM = SLICING = (
    "slice-injection",
    "sliced-runtime-loaded",
    "sliced-quota-in-force",
    "sliced-compute-limit",
    "co-tenancy",
    "slice-visibility",
    "slice-reclaim",
)
CAPABILITIES = READING + SLICING


class Finding(NamedTuple):
    state: str
    depth: str
    detail: str
    evidence: Mapping[str, Any] = {}


class Row(NamedTuple):
    manufacturer: str
    accelerator: str | None  # None if the vendor's cards could not be listed.
    capability: str
    state: str
    depth: str
    detail: str
    evidence: Mapping[str, Any]

    @property
    def is_unproven(self) -> bool:
        """Whether it is about slices and nothing failed, but nothing was observed either."""
        return self.capability in SLICING and self.state == OK and self.depth != MEASURED

    def described(self) -> str:
        return f"{self.capability} on {self.accelerator or self.manufacturer}: {self.detail}"


class Report(NamedTuple):
    node: str
    timestamp: str
    rows: tuple[Row, ...]

    def outcome(self) -> Outcome:
        """Passed only if the memory cap was seen to hold on every card that offers slices."""
        failures = [row.described() for row in self.rows if row.state == UNAVAILABLE]
        caps = [row for row in self.rows if row.capability == QUOTA and row.state != NOT_DECLARED]
        unproven = [row.described() for row in caps if row.is_unproven]
        if not self.rows:
            unproven = ["no card was found, so no cap was tried; `accelscope doctor` says why"]
        elif not caps:
            unproven = ["no card offers slices, so no cap was tried; the rows say why"]
        cards = f"{len(caps)} card{'s' * (len(caps) != 1)}"
        return judge(failures, unproven, f"the memory cap was seen to hold on {cards}")

    def to_dict(self) -> dict[str, Any]:
        rows = [row._asdict() for row in self.rows]
        return {"schema": SCHEMA_VERSION, **self._asdict(), "rows": rows}


def verdict(holds: bool, detail: str, evidence: Mapping[str, Any]) -> Finding:
    """Of something that was observed in a running container."""
    return Finding(OK if holds else UNAVAILABLE, MEASURED, detail, evidence)


def mib(size_bytes: int) -> str:
    return f"{size_bytes >> 20} MiB"


def slice_depth(rows: Iterable[Row], manufacturer: str) -> str | None:
    """How far the memory cap was shown on every one of a maker's cards that offers slices.

    It is `unavailable` if any row about slices failed, and None if there is nothing to go by.
    """
    own = [row for row in rows if row.manufacturer == manufacturer and row.capability in SLICING]
    if any(row.state == UNAVAILABLE for row in own):
        return UNAVAILABLE
    depths = [row.depth for row in own if row.capability == QUOTA and row.state == OK]
    return min(depths, key=DEPTHS.index, default=None)

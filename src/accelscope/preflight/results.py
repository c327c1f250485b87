"""Defines preflight's results, a row for each card and capability, and stores the newest rows.

They are stored in the state folder, where the node labels read them.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from accelscope.host.atomic import replace_state_file
from accelscope.model.verdict import Outcome, judge

SCHEMA_VERSION = 1
FILE_NAME = "preflight.json"
_MAX_BYTES = 16 << 20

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


class PreflightFinding(NamedTuple):
    """The result of one check.

    `state` says whether the capability works. `depth` says how that is known: declared by the
    driver or the recipe, simulated from a plan, or measured in a running container.
    """

    state: str
    depth: str
    detail: str
    evidence: Mapping[str, Any] = {}


class PreflightRow(NamedTuple):
    """A finding, with the card and the capability that it is about."""

    manufacturer: str
    accelerator: str | None  # None if the vendor's cards could not be listed.
    capability: str
    state: str
    depth: str
    detail: str
    evidence: Mapping[str, Any]

    @property
    def is_unproven(self) -> bool:
        """Whether this is a slice check that did not fail, but was not measured either."""
        return self.capability in SLICING and self.state == OK and self.depth != MEASURED

    def described(self) -> str:
        return f"{self.capability} on {self.accelerator or self.manufacturer}: {self.detail}"


class PreflightReport(NamedTuple):
    """All rows of one preflight run."""

    node: str
    timestamp: str
    rows: tuple[PreflightRow, ...]

    def outcome(self) -> Outcome:
        """Judges the run.

        It passes only if the memory cap held on every card that offers slices.
        """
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


def verdict(holds: bool, detail: str, evidence: Mapping[str, Any]) -> PreflightFinding:
    """Returns a measured finding, for something that was observed in a running container."""
    return PreflightFinding(OK if holds else UNAVAILABLE, MEASURED, detail, evidence)


def mib(size_bytes: int) -> str:
    return f"{size_bytes >> 20} MiB"


def slice_depth(rows: Iterable[PreflightRow], manufacturer: str) -> str | None:
    """Returns the lowest depth at which the memory cap was shown on a vendor's sliceable cards.

    Returns `unavailable` if any slice check failed, and None if no card has a result for the cap.
    """
    own = [row for row in rows if row.manufacturer == manufacturer and row.capability in SLICING]
    if any(row.state == UNAVAILABLE for row in own):
        return UNAVAILABLE
    depths = [row.depth for row in own if row.capability == QUOTA and row.state == OK]
    return min(depths, key=DEPTHS.index, default=None)


def last_report(state_dir: str) -> PreflightReport | None:
    """Loads the stored report, or None if there is none. Raises ValueError if it cannot be read."""
    path = os.path.join(state_dir, FILE_NAME)
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    try:
        plain = json.loads(data)
        if plain["schema"] != SCHEMA_VERSION:
            raise ValueError(f"its schema is {plain['schema']!r}, and not {SCHEMA_VERSION}")
        rows = tuple(
            PreflightRow(*(row[key] for key in PreflightRow._fields)) for row in plain["rows"]
        )
        if any(row.state not in STATES or row.depth not in DEPTHS for row in rows):
            raise ValueError("a row has an unknown state or depth")
        return PreflightReport(plain["node"], plain["timestamp"], rows)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        why = error if isinstance(error, ValueError) else repr(error)
        raise ValueError(f"{path} is not a preflight report: {why}") from None


def save_results(
    state_dir: str,
    report: PreflightReport,
    is_whole_node: bool,
    manufacturers: tuple[str, ...] = (),
) -> None:
    """Stores a report. The caller holds preflight's lock.

    After a run on some cards, the other cards keep their stored rows. The exception is the cards of
    `manufacturers`, the vendors that the run covered completely.
    """
    try:
        before = None if is_whole_node else last_report(state_dir)
    except ValueError:
        before = None
    if before:
        renewed = {(row.manufacturer, row.accelerator) for row in report.rows}
        renewed |= {(row.manufacturer, None) for row in report.rows}
        others = [row for row in before.rows if (row.manufacturer, row.accelerator) not in renewed]
        others = [row for row in others if row.manufacturer not in manufacturers]
        report = report._replace(rows=(*others, *report.rows))
    content = json.dumps(report.to_dict(), indent=2).encode()
    replace_state_file(os.path.join(os.path.abspath(state_dir), FILE_NAME), content)

"""The support matrix in docs/vendors.md, from the code's declarations and from evidence/.

How deep preflight can get with each vendor, as data for the support matrix.

What each maker's reader is built to measure of a process. None of it says that a card did.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from accelscope.crosscheck.evidence import DOCUMENT, SUMMARY, escaped
from accelscope.crosscheck.platform import LINUX
from accelscope.crosscheck.verdicts import (
    AGREES,
    CORES,
    DISAGREES,
    PREFLIGHT,
    TOTAL,
    USED,
    WORKLOAD,
    ComparisonRow,
    CrosscheckError,
)
from accelscope.preflight.results import MEASURED, QUOTA, SIMULATED
from accelscope.vendors.common.compute import runtime_of
from accelscope.vendors.common.listing import tools_of
from tools.hardware_steps import Record, read_records
from tools.stored_evidence import Stored, read_evidence


class MaxDepth(NamedTuple):
    """What the code is built to observe. None of it says that a card has shown it."""

    depth: str  # Of the slice as a whole, which the memory cap decides.
    loaded: str  # Only `simulated` can be promised where no card has shown the evidence.
    quota: str
    compute: str  # With nothing added. PyTorch or a workload makes it `measured`.
    evidence: str


def reach_of(manufacturer: str) -> MaxDepth | None:
    if (runtime := runtime_of(manufacturer)) is None:
        return None
    is_confirmed = any(indicator.confirmed for indicator in runtime.indicators)
    signs = (w.what + ("" if w.confirmed else " (unconfirmed)") for w in runtime.indicators)
    return MaxDepth(
        depth=MEASURED,
        loaded=MEASURED if is_confirmed else SIMULATED,
        quota=MEASURED,
        compute=MEASURED if runtime.runs_ptx else SIMULATED,
        evidence=", or ".join(signs),
    )


class Support(NamedTuple):
    title: str
    read_through: str
    process_memory: str  # The unit that the driver counts in.
    process_cores: str | None  # None if the driver has no such figure.


SUPPORT = {
    "nvidia": Support("NVIDIA", "NVML", "Bytes", "Yes, except in MIG mode"),
    "amd": Support("AMD", "sysfs, KFD and fdinfo", "Bytes", "Occupancy of CUs; not on RDNA"),
    "thead": Support("T-Head", "HGML", "Bytes", "Yes, except in MIG mode"),
    "hygon": Support("Hygon", "ROCm SMI, HSA and KFD", "Bytes", "Occupancy of CUs"),
    "metax": Support("MetaX", "MXSML", "Bytes", None),
    "iluvatar": Support("Iluvatar", "ixml", "Bytes", "Once the driver has given a sample"),
    "mthreads": Support("MThreads", "MTML, `mthreads-gmi` and procfs", "MiB", "When it is not 0"),
    "cambricon": Support("Cambricon", "CNDev", "KiB", "For the pids that the driver lists"),
    "ascend": Support("Ascend", "DCMI", "Bytes", None),
    "intel": Support("Intel", "fdinfo", "Bytes", "By engine"),
}


EVIDENCE = Path(__file__).parent.parent / "evidence"
_TITLES = (
    *("Vendor", "Data source", "Memory per process", "Utilization per process"),
    *("Preflight depth", "Verified on hardware"),
)


def folders_in(evidence: Path) -> list[Path]:
    return sorted(path for path in evidence.iterdir() if path.is_dir())


def why_refused(stored: Stored) -> str | None:
    if stored.document["onHardware"] is not True or stored.document["whyNotOnHardware"]:
        return "it is not from hardware"
    if any(row.verdict == DISAGREES for row in (*stored.rows, *stored.judged_anew)):
        return "a row disagrees"
    if stored.no_longer_agreeing():
        return "its tool's output does not bear its rows out"
    return None


def matrix(evidence: Path = EVIDENCE) -> str:
    accepted = []
    for folder in folders_in(evidence):
        try:
            records = read_records(folder)
            if records and not (folder / DOCUMENT).exists():
                print(f"{folder} marks nothing: crosscheck left no result", file=sys.stderr)
                continue
            stored = read_evidence(folder)
        except CrosscheckError as error:
            raise SystemExit(str(error)) from None
        if why := why_refused(stored):
            print(f"{folder} marks nothing: {why}", file=sys.stderr)
        else:
            accepted.append((stored, records))
    rows = [
        _TITLES,
        ("---",) * len(_TITLES),
        *(_row(manufacturer, accepted) for manufacturer in SUPPORT),
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    is_empty = not any(row[-1] for row in rows[2:])
    return "**No vendor has been verified on hardware.**\n\n" * is_empty + table


def _row(manufacturer: str, accepted: Sequence[tuple[Stored, list[Record]]]) -> tuple[str, ...]:
    support, reach = SUPPORT[manufacturer], reach_of(manufacturer)
    page = f"vendors/{manufacturer}.md"
    return (
        f"[{support.title}]({page})",
        support.read_through,
        support.process_memory,
        support.process_cores or "No",
        f"Memory cap `{reach.quota}`; compute cap `{reach.compute}`"
        if reach
        else "Cannot test its slices",
        "<br>".join(
            dict.fromkeys(mark for each in accepted for mark in _marks(manufacturer, *each))
        ),
    )


def _marks(manufacturer: str, stored: Stored, records: Sequence[Record]) -> Iterator[str]:
    platform = stored.document.get("platform", LINUX)  # Version 1 could mark nothing elsewhere.
    under = "" if platform == LINUX else f", under {platform}"
    for card in (card for card in stored.document["cards"] if card["manufacturer"] == manufacturer):
        rows = [r for r in stored.rows if r.accelerator == card["id"] and r.verdict == AGREES]
        by_steps = (each.verifies for each in records if each.has_verified(card["id"]))
        if shown := ", ".join(dict.fromkeys([*_shown(manufacturer, rows), *by_steps])):
            driver = card["driverVersion"] or "unknown"
            name = escaped(f"{card['name'] or card['pciId']}, driver {driver}{under}")
            yield f"[{name}](../evidence/{quote(stored.folder.name)}/{SUMMARY}): {shown}"


def _shown(manufacturer: str, agreeing: Sequence[ComparisonRow]) -> Iterator[str]:
    """Our agent is no witness, and a call that answers zeros agrees on an empty card."""
    tools = {tool.name for tool in tools_of(manufacturer)}
    by_tool = [row for row in agreeing if row.source in tools and row.ours]
    computed = [row for row in agreeing if (row.source, row.figure) == (WORKLOAD, CORES)]
    claims = {
        "card memory": {TOTAL, USED} <= {row.figure for row in by_tool if row.pid is None},
        "process memory": any(row.figure == USED and row.pid for row in by_tool),
        "card compute": any(row.pid is None for row in computed),
        "process compute": any(row.pid for row in computed),
        "slice's memory cap": any((r.source, r.figure) == (PREFLIGHT, QUOTA) for r in agreeing),
    }
    return (claim for claim, holds in claims.items() if holds)

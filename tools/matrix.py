"""The support matrix in docs/vendors.md, from the code's declarations and from evidence/."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from accelscope.crosscheck.evidence import DOCUMENT, SUMMARY
from accelscope.crosscheck.hardware import LINUX
from accelscope.crosscheck.rows import (
    AGREES,
    CORES,
    DISAGREES,
    PREFLIGHT,
    TOTAL,
    USED,
    WORKLOAD,
    CrosscheckError,
    Row,
)
from accelscope.crosscheck.stored import Stored, read_evidence
from accelscope.crosscheck.summary import escaped
from accelscope.preflight.reach import reach_of
from accelscope.preflight.rows import QUOTA
from accelscope.vendors.smi.catalog import tools_of
from accelscope.vendors.support import SUPPORT
from tools.hardware_steps import Record, read_records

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
    rows = [_TITLES, ("---",) * len(_TITLES), *(_row(maker, accepted) for maker in SUPPORT)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    is_empty = not any(row[-1] for row in rows[2:])
    return "**No vendor has been verified on hardware.**\n\n" * is_empty + table


def _row(maker: str, accepted: Sequence[tuple[Stored, list[Record]]]) -> tuple[str, ...]:
    support, reach = SUPPORT[maker], reach_of(maker)
    page = f"vendors/{maker}.md"
    return (
        f"[{support.title}]({page})",
        support.read_through,
        support.process_memory,
        support.process_cores or "No",
        f"Memory cap `{reach.quota}`; compute cap `{reach.compute}`" if reach else "No slices",
        "<br>".join(dict.fromkeys(mark for each in accepted for mark in _marks(maker, *each))),
    )


def _marks(maker: str, stored: Stored, records: Sequence[Record]) -> Iterator[str]:
    platform = stored.document.get("platform", LINUX)  # Version 1 could mark nothing elsewhere.
    under = "" if platform == LINUX else f", under {platform}"
    for card in (card for card in stored.document["cards"] if card["manufacturer"] == maker):
        rows = [r for r in stored.rows if r.accelerator == card["id"] and r.verdict == AGREES]
        by_steps = (each.verifies for each in records if each.has_verified(card["id"]))
        if shown := ", ".join(dict.fromkeys([*_shown(maker, rows), *by_steps])):
            driver = card["driverVersion"] or "unknown"
            name = escaped(f"{card['name'] or card['pciId']}, driver {driver}{under}")
            yield f"[{name}](../evidence/{quote(stored.folder.name)}/{SUMMARY}): {shown}"


def _shown(maker: str, agreeing: Sequence[Row]) -> Iterator[str]:
    """Our agent is no witness, and a call that answers zeros agrees on an empty card."""
    tools = {tool.name for tool in tools_of(maker)}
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

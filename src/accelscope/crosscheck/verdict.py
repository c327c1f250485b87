"""The verdict of a whole cross-check, from its rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accelscope.crosscheck.instance import USED_MIB
from accelscope.crosscheck.rows import (
    AGENT,
    AGREES,
    DISAGREES,
    PREFLIGHT,
    USED,
    WORKLOAD,
    Row,
)
from accelscope.model.snapshot import Accelerator, Backend, BackendState, label_of
from accelscope.model.verdict import Outcome, judge
from accelscope.preflight.rows import NOT_DECLARED, QUOTA

_DOCTOR = "`accelscope doctor` says why"


def verdict_of(
    cards: Sequence[Accelerator],
    rows: Sequence[Row],
    backends: Sequence[Backend],
    with_slices: bool,
) -> Outcome:
    """Passes only if each card's memory agreed with a source that is not ours.

    `backends` are those whose cards were all to be checked.
    """
    labels: dict[str | None, str] = {c.id: label_of(c) for c in cards}
    failures = [
        f"{labels.get(row.accelerator, row.manufacturer)}: {row.figure} disagrees: {row.detail}"
        for row in rows
        if row.verdict == DISAGREES
    ]
    unproven = [] if cards else [f"no card was found, so nothing was checked; {_DOCTOR}"]
    for card in cards:
        own = [row for row in rows if row.accelerator == card.id]
        unproven += (f"{labels[card.id]}: {why}" for why in _gaps(card, own))
    unproven += (
        f"the cards of {backend.name} could not be read; {_DOCTOR}"
        for backend in backends
        if backend.state is BackendState.FAILED
    )
    established = "each card's memory agrees with the vendor's tool or with the workload"
    if with_slices:
        caps = [r for r in rows if (r.source, r.figure) == (PREFLIGHT, QUOTA)]
        unproven += (
            f"{labels.get(row.accelerator, row.manufacturer)}: no memory cap was seen to hold: "
            f"{row.detail}"
            for row in caps
            if row.verdict != AGREES and row.ours != NOT_DECLARED
        )
        if not any(row.verdict == AGREES for row in caps):
            unproven.append("no memory cap was seen to hold; `accelscope preflight` says why")
        established += ", and a slice's cap holds"
    return judge(failures, unproven, established)


def _gaps(card: Accelerator, rows: Sequence[Row]) -> Iterator[str]:
    """A total alone is not enough: it is the memory in use that we report."""
    outside = [row for row in rows if row.source != AGENT]
    used = [row for row in outside if row.figure == USED]
    if not any(row.verdict == AGREES for row in used):
        used.sort(key=lambda row: row.source == WORKLOAD)
        why = f" ({used[0].detail})" if used else ""
        was_read = isinstance(card.memory_used_bytes, int)
        remedy = "it needs the vendor's tool, or a workload that runs" if was_read else _DOCTOR
        yield f"its memory was compared with no outside source{why}; {remedy}"
    shares = [row for row in rows if row.figure == USED_MIB]
    if shares and not any(row.verdict == AGREES and row in outside for row in shares):
        yield f"the pod's memory was not compared with the vendor's tool ({shares[0].detail})"

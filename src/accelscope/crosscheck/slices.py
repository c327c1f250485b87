"""Preflight's rows about slices, as verdicts."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.crosscheck.rows import (
    ABSENT,
    AGREES,
    DISAGREES,
    NO_SECOND_SOURCE,
    PREFLIGHT,
    Row,
    Subject,
    subject_of,
)
from accelscope.model.snapshot import Accelerator
from accelscope.preflight import rows
from accelscope.preflight.brief import Brief, PreflightError
from accelscope.preflight.run import run_preflight


def slice_rows(brief: Brief, cards: Sequence[Accelerator]) -> list[Row]:
    """A preflight that cannot begin costs only its own rows."""
    try:
        report = run_preflight(brief)
    except (PreflightError, OSError) as error:
        subjects = (subject_of(card, PREFLIGHT).about(rows.QUOTA) for card in cards)
        return [subject.row(ABSENT, f"preflight did not run: {error}") for subject in subjects]
    return [
        Subject(row.manufacturer, row.accelerator, PREFLIGHT, row.capability).row(
            verdict_of_row(row), row.detail, row.state, row.depth
        )
        for row in report.rows
        if row.capability in rows.SLICING
    ]


def verdict_of_row(row: rows.Row) -> str:
    """Only what was seen from inside a running container is a second source."""
    is_seen = row.depth == rows.MEASURED
    if row.state == rows.OK:
        return AGREES if is_seen else NO_SECOND_SOURCE
    return DISAGREES if is_seen and row.state == rows.UNAVAILABLE else ABSENT

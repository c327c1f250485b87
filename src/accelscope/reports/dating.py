"""Works out which of two appraisal runs came first, even if a host's clock was wrong.

A run moves the previous run's files into earlier/TIME/, so the folders also show the order.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

from accelscope.model.times import duration_flag
from accelscope.model.units import when
from accelscope.reports.format import EARLIER_FOLDER
from accelscope.reports.report_file import Report
from accelscope.reports.validation import parse_time

_CLOCK_SKEW = timedelta(minutes=5)


def now() -> datetime:
    return datetime.now(timezone.utc)


def started(report: Report) -> datetime:
    """Returns when the report's run started."""
    found = parse_time(report.payload["probed_at"]) if report.payload else None
    assert found is not None
    return found


def why_too_old(report: Report, max_age_seconds: float | None) -> str | None:
    if max_age_seconds is None or (now() - started(report)).total_seconds() <= max_age_seconds:
        return None
    return f"it was measured {when(started(report))}, over {duration_flag(max_age_seconds)} ago"


def folder_of(path: Path) -> Path:
    return Path(os.path.abspath(path)).parent


def out_folder_of(path: Path) -> Path:
    """Returns the folder that the file's run wrote to, before any move to earlier/TIME/."""
    folder = folder_of(path)
    return folder.parent.parent if folder.parent.name == EARLIER_FOLDER else folder


def was_set_aside(path: Path, by: Path) -> bool:
    """Whether the folders show that `path` was written before `by`, whatever their dates."""
    return folder_of(path) != out_folder_of(path) == folder_of(by)


def with_dates_checked(reports: Sequence[Report]) -> Iterator[Report]:
    """Marks each report that is dated in the future, or later than the run that replaced it."""
    latest = now() + _CLOCK_SKEW
    current = {
        folder_of(report.path): report
        for report in reports
        if report.payload and report.has_trusted_key and not report.problems
    }
    for report in reports:
        why = None
        if report.payload:
            date, later = started(report), current.get(out_folder_of(report.path))
            if date > latest:
                why = f"it is dated {when(date)}, which is in the future"
            elif later and was_set_aside(report.path, later.path) and date > started(later):
                why = f"it is dated {when(date)}, after the run that replaced it ({later.path})"
        yield replace(report, misdated=why) if why else report

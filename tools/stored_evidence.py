"""Reads a folder of evidence, and judges its tools' output anew with today's code."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from accelscope.crosscheck.compare_cards import judge
from accelscope.crosscheck.evidence import DOCUMENT, FORMAT, OUTPUTS, RECORDING, VERSION
from accelscope.crosscheck.readings import addresses_of
from accelscope.crosscheck.verdicts import (
    AGREES,
    VERDICTS,
    ComparisonFinding,
    ComparisonRow,
    CrosscheckError,
    settled,
)
from accelscope.host.files import read_bytes
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.recording import RecordingError, open_recording
from accelscope.vendors.common.listing import tools_of

_NOT_KEPT = Absent(Reason.UNSUPPORTED, "the evidence has no run with these arguments")


class Stored(NamedTuple):
    folder: Path
    document: Mapping[str, Any]
    rows: list[ComparisonRow]
    readings: list[Snapshot]
    judged_anew: list[ComparisonRow]  # The rows that rest on a tool's output and two readings.

    def no_longer_agreeing(self) -> list[ComparisonRow]:
        """A better parser may turn other verdicts into agreement. It may not lose one."""
        agreeing = {row[:-1] for row in self.judged_anew if row.verdict == AGREES}
        figures = ("name", "memoryTotalBytes", "memoryUsedBytes", "processes")
        return [
            row
            for row in self.rows
            if row.verdict == AGREES and row.figure in figures and row[:-1] not in agreeing
            if row.source in (tool.name for tool in tools_of(row.manufacturer))
        ]


def read_evidence(folder: Path) -> Stored:
    """Raises CrosscheckError for whatever is no whole evidence of a version that we know."""
    try:
        document = json.loads(read_bytes(str(folder / DOCUMENT)))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise CrosscheckError(f"{folder / DOCUMENT} is not accelscope's evidence")
        if document.get("version") not in range(1, VERSION + 1):
            found = f"{folder} has format version {document.get('version')!r}"
            raise CrosscheckError(f"{found}, and this accelscope reads up to {VERSION}; upgrade it")
        rows = [
            ComparisonRow(*(row[key] for key in ComparisonRow._fields)) for row in document["rows"]
        ]
        if unknown := {row.verdict for row in rows} - set(VERDICTS):
            raise ValueError(f"{unknown.pop()!r} is no verdict")
        with open_recording(str(folder / RECORDING)) as recording:
            readings = list(recording)
            if recording.is_damaged:
                raise ValueError("a part of its recording is cut")
        return Stored(folder, document, rows, readings, _judged(folder, document, readings))
    except OSError as error:
        raise CrosscheckError(f"{error.filename or folder}: {error.strerror}") from None
    except RecordingError as error:
        raise CrosscheckError(str(error)) from None
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise CrosscheckError(f"the evidence in {folder} is damaged: {error!r}") from None


def _judged(
    folder: Path, document: Mapping[str, Any], readings: list[Snapshot]
) -> list[ComparisonRow]:
    by_manufacturer: dict[str, list[list[ComparisonFinding]]] = {}
    for each in document["comparisons"]:
        manufacturer, before, after = (
            each["manufacturer"],
            readings[each["before"]],
            readings[each["after"]],
        )
        runs = (document["runs"][at] for at in each["runs"])
        answers = {tuple(run["arguments"]): _answer(folder, run) for run in runs}
        for tool in (tool for tool in tools_of(manufacturer) if tool.name == each["tool"]):
            listing = tool.read(
                lambda *arguments, kept=answers: kept.get(arguments, _NOT_KEPT),
                addresses_of(before, manufacturer),
            )
            workloads = dict(each.get("workloads", {}))  # Version 1 has none.
            findings = judge(manufacturer, tool, listing, before, after, workloads)
            by_manufacturer.setdefault(manufacturer, []).append(findings)
    return [row for findings in by_manufacturer.values() for row in settled(findings)]


def _answer(folder: Path, run: Mapping[str, Any]) -> str | Absent:
    text = read_bytes(str(folder / OUTPUTS / Path(run["output"]).name)).decode(
        "utf-8-sig", "replace"
    )
    return text if run["failure"] is None else Absent(Reason.DRIVER_ERROR, run["failure"])

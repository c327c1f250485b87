"""Renders the result of `accelscope accept` as text for a terminal, and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from accelscope.model.absent import Absent
from accelscope.model.units import counted
from accelscope.model.verdict import Verdict
from accelscope.reports.acceptance import Acceptance, CardVerdict
from accelscope.reports.baselines import Compared
from accelscope.reports.findings import AcceptanceFinding
from accelscope.views.layout import Cell, Column, Note, Page, Row, Terminal
from accelscope.views.reports import facts

WORDS = {Verdict.PASSED: "Passed", Verdict.FAILED: "Failed", Verdict.NOT_PROVEN: "Not proven"}
_STYLES = {Verdict.PASSED: "green", Verdict.FAILED: "red", Verdict.NOT_PROVEN: "yellow"}
_COLUMNS = (
    Column("VERDICT"),
    Column("CARD", least=20),
    Column("WEAKEST FIGURE", least=14, drop=1),
    Column("NAME", least=10, drop=2),
)
_MOST_NAMED = 3


def weakest(judged: CardVerdict) -> str:
    """Names the card's figure that is worst against its baseline, with the difference."""
    rows = [row for row in judged.compared if row.change is not None and row.figure.is_judged]
    row = max(rows, key=lambda row: row.shortfall, default=None)
    return f"{row.figure.label} {row.difference}" if row else ""


def notes(result: Acceptance) -> list[str]:
    """Lists the notes. One that several cards share is given once."""
    places: dict[str, list[str]] = {}
    for judged in result.cards:
        for each in judged.notes:
            places.setdefault(each.detail, []).append(judged.place)

    def who(named: Sequence[str]) -> str:
        if len(named) == len(result.cards) > 1:
            return "every card"
        more = len(named) - _MOST_NAMED
        return ", ".join(named[:_MOST_NAMED]) + (f" and {counted(more, 'other')}" * (more > 0))

    shared = [f"{who(named)}: {detail}" for detail, named in places.items()]
    return [each.detail for each in result.notes] + shared


def unchecked(result: Acceptance) -> list[str]:
    """Names what the buyer did not ask to be checked, so that a pass does not seem to cover it."""
    terms = {
        "the number of cards (--expect)": result.terms.expect,
        "the reports' age (--max-age)": result.terms.max_age_seconds,
        "a challenge (--challenge)": result.terms.challenge,
    }
    return [name for name, value in terms.items() if value is None]


def verdict_text(result: Acceptance, terminal: Terminal) -> str:
    """Renders a row for each card, with its findings under it."""
    page = Page(terminal)
    rows: list[Row] = []
    for judged in result.cards:
        name = facts.model_name(judged.card) if judged.card else ""
        word = Cell(WORDS[judged.verdict], _STYLES[judged.verdict])
        rows.append([word, Cell(judged.place), Cell(weakest(judged)), Cell(name, "dim")])
        rows += [Note(Cell(f.detail, _STYLES[f.verdict]), True) for f in judged.findings]
    page.table(_COLUMNS, rows)
    page.gap()
    for finding in result.findings:
        page.say(finding.detail, _STYLES[finding.verdict], f"{WORDS[finding.verdict]}: ")
    for text in notes(result):
        page.say(text, "dim", "Note: ")
    if names := unchecked(result):
        page.say(", ".join(names), "dim", "Not checked: ")
    return page.text().lstrip("\n")


def verdict_document(result: Acceptance) -> dict[str, Any]:
    """Returns what `accept --json` prints, except the overall verdict."""
    return {
        "schema": 1,
        "tolerancePercent": result.terms.tolerance_percent,
        **_findings(result),
        "cards": [
            {
                "hostname": judged.hostname,
                "busAddress": judged.bus_address,
                "verdict": judged.verdict.value,
                **_findings(judged),
                "name": judged.card and judged.card.name,
                "path": str(judged.path),
                "figures": [_figure(row) for row in judged.compared if row.baseline],
            }
            for judged in result.cards
        ],
    }


def _findings(holder: Acceptance | CardVerdict) -> dict[str, Any]:
    def entry(finding: AcceptanceFinding) -> dict[str, str]:
        return {"figure": finding.figure, "detail": finding.detail}

    return {
        "findings": [entry(each) | {"verdict": each.verdict.value} for each in holder.findings],
        "notes": [*map(entry, holder.notes)],
    }


def _figure(row: Compared) -> dict[str, Any]:
    assert row.baseline is not None
    return {
        "figure": row.figure.path,
        "value": None if isinstance(row.figure.value, Absent) else row.figure.value,
        "isBurst": row.figure.is_burst,
        "baseline": row.baseline.value,
        "baselineSource": "reference" if row.baseline.is_reference else "median",
        "baselineCards": row.baseline.cards,
    }

"""Compares two appraisal reports of one card, and warns if their conditions differ."""

from __future__ import annotations

import math
from typing import NamedTuple

from accelscope.model.absent import Absent
from accelscope.model.units import counted
from accelscope.reports.cards import Card
from accelscope.reports.evidence import engine, versions
from accelscope.reports.figures import ReportFigure, compute_units, figures
from accelscope.views.reports import facts

_LEAST_CHANGE = 0.01
_SAME_AIR_CELSIUS = 2
_SAME_DURATION_RATIO = 0.75  # A run ends once the card is steady, so no two are equally long.
_UNRECORDED = "not recorded"
_CONDITIONS = {"quick": "Quick run", "forced": "Forced", "contended": "Contended"}


class Change(NamedTuple):
    """One row of a comparison, formatted for display."""

    label: str
    before: str
    after: str
    amount: str = ""
    verdict: str = ""  # "better", "worse", why it is neither, or empty.


class ReportComparison(NamedTuple):
    """The figures that changed, how many did not, and any differences in conditions or identity."""

    changes: list[Change]
    unchanged: int
    warnings: list[str]
    identity: list[str]

    def closing(self, before: Card, older: int) -> str:
        """Returns the text under the table. `older` counts the reports that were not compared."""
        status = facts.status_of(before.report).word.lower()
        return (
            f"Unchanged to within {_LEAST_CHANGE:.0%}: {counted(self.unchanged, 'figure')}. "
            f"The earlier report is {before.path} ({status})."
            + (f" Not compared: {counted(older, 'older report')}." if older else "")
        )


def compare(before: Card, after: Card) -> ReportComparison:
    old, new = ({figure.path: figure for figure in figures(card)} for card in (before, after))
    methods = {(engine(card), card.probe_version) for card in (before, after)}
    changes = [_change(old.get(path), new.get(path), len(methods) == 1) for path in new | old]
    found = [change for change in changes if change]
    unchanged = sum(
        not change and not isinstance(new[path].value, Absent)
        for path, change in zip(new | old, changes, strict=True)
    )
    moved = _differing(facts.identity(before), facts.identity(after))
    return ReportComparison(
        found + _other_units(before, after),
        unchanged,
        _warnings(before, after),
        [f"{each.label}: {each.before}, then {each.after}." for each in moved],
    )


def _change(
    old: ReportFigure | None, new: ReportFigure | None, is_same_method: bool
) -> Change | None:
    """Describes how one figure changed, or returns None if it did not."""
    if old is None or new is None:
        label = next(figure.label for figure in (old, new) if figure)
        return Change(label, old.text if old else "no entry", new.text if new else "no entry")
    label = new.label
    if isinstance(old.value, Absent) and isinstance(new.value, Absent):
        return None
    if old.is_burst != new.is_burst:
        return Change(old.label if new.is_burst else label, old.brief, new.brief)
    if isinstance(old.value, Absent) or isinstance(new.value, Absent):
        return Change(label, old.text, new.text)
    if old.is_ceiling != new.is_ceiling:
        return Change(label, old.brief, new.brief, "", "not comparable")
    was, now = (math.inf if value is None else value for value in (old.value, new.value))
    ratio = now / was - 1 if 0 < was < math.inf and now < math.inf else None
    if was == now or (ratio is not None and abs(ratio) < _LEAST_CHANGE):
        return None
    if not is_same_method:
        verdict = "not comparable"
    elif ratio is not None and abs(ratio) <= max(old.spread or 0, new.spread or 0):
        verdict = "within spread"
    elif not new.better:
        verdict = ""
    elif old.spread is None or new.spread is None:
        verdict = "no spread"
    else:
        verdict = "better" if (now > was) == (new.better > 0) else "worse"
    return Change(label, old.text, new.text, "" if ratio is None else f"{ratio:+,.1%}", verdict)


def _other_units(before: Card, after: Card) -> list[Change]:
    pairs = {each: (compute_units(before, each), compute_units(after, each)) for each in after.tops}
    return [
        Change(f"{precision} units", was, now)
        for precision, (was, now) in pairs.items()
        if was != now and not any(isinstance(c.tops[precision], Absent) for c in (before, after))
    ]


def _differing(old: dict[str, str], new: dict[str, str]) -> list[Change]:
    return [
        Change(label, old.get(label, _UNRECORDED), new.get(label, _UNRECORDED))
        for label in new | old
        if old.get(label) != new.get(label)
    ]


def _warnings(before: Card, after: Card) -> list[str]:
    old, new = (
        facts.environment(card)
        | {label: "yes" if card.evidence.get(key) else "no" for key, label in _CONDITIONS.items()}
        for card in (before, after)
    )
    airs = [air for air in (before.ambient_c, after.ambient_c) if not isinstance(air, Absent)]
    spans = [span for span in (before.duration_s, after.duration_s) if not isinstance(span, Absent)]
    is_alike = {
        "Air": len(airs) == 2 and max(airs) - min(airs) <= _SAME_AIR_CELSIUS,
        "Duration": len(spans) == 2 and min(spans) >= max(spans) * _SAME_DURATION_RATIO,
    }
    # The run's duration already tells a long burn-in from a short one.
    is_alike["Burn-in"] = "Burn-in" in old and "Burn-in" in new
    if old.get("Engine") != new.get("Engine"):  # Another engine implies other libraries.
        is_alike |= {f"{name} version": True for c in (before, after) for name in versions(c)}
    differences = "; ".join(
        f"{change.label}: {change.before}, then {change.after}"
        for change in _differing(old, new)
        if not is_alike.get(change.label)
    )
    warnings = []
    if differences:
        warnings.append(
            f"The environments differ, so a change may not be the card's. {differences}."
        )
    if not airs:
        warnings.append("Neither run recorded the air temperature, so it may have differed.")
    return warnings

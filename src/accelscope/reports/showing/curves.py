"""A card's throughput and thermal curves, with those of its previous report behind them."""

from __future__ import annotations

from collections.abc import Iterator

from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.reports import evidence
from accelscope.reports.cards import Card, text_of, why_absent
from accelscope.reports.format import PRECISIONS, Json, mapping
from accelscope.reports.showing.charts import Line, chart
from accelscope.reports.showing.markup import Markup, tag

_THERMAL = (
    ("tops", "Rate", "TOPS"),
    ("temperature_c", "Temperature", "°C"),
    ("power_w", "Power", "W"),
    ("clock_mhz", "Clock", "MHz"),
)


def curves(card: Card, previous: Card | None) -> Iterator[Markup]:
    thermal, rates = [*_thermal(card, previous)], [*_rates(card, previous)]
    if not (thermal or rates):
        yield tag("p", "This report holds no curves.", class_="quiet")
        return
    legend = _legend(card, previous) if previous and previous.evidence else None
    if thermal:
        load = text_of(evidence.thermal(card).get("precision"))
        yield tag("h3", f"Thermal curves, under {load} load" if load else "Thermal curves", legend)
        yield tag("div", thermal, class_="charts")
        yield from _unread(card)
    if rates:
        yield tag("h3", "Throughput curves", legend)
        yield tag("div", rates, class_="charts")


def _thermal(card: Card, previous: Card | None) -> Iterator[Markup]:
    now, before = evidence.thermal(card), evidence.thermal(previous) if previous else {}
    if before.get("precision") != now.get("precision"):
        before = {}  # Another load says nothing of this one.
    onset = None if isinstance(card.time_to_throttle_s, Absent) else card.time_to_throttle_s
    for key, title, unit in _THERMAL:
        if lines := _lines(now, before, key):
            yield chart(title, unit, lines, onset)


def _rates(card: Card, previous: Card | None) -> Iterator[Markup]:
    kind = " burst" if evidence.is_quick(card) else ""
    for precision in PRECISIONS:
        before = evidence.product(previous, precision) if previous else {}
        if lines := _lines(evidence.product(card, precision), before, "tops"):
            yield chart(precision + kind, "TOPS", lines)


def _lines(now: Json, before: Json, key: str) -> list[Line]:
    if not (curve := evidence.curve(now, key)):
        return []
    return [Line(evidence.curve(before, key), "before"), Line(curve, "now")]


def _unread(card: Card) -> Iterator[Markup]:
    titles: dict[str, list[str]] = {}
    for key, title, _ in _THERMAL:
        if not evidence.curve(evidence.thermal(card), key):
            path = f"evidence.thermal.curve.{key}"
            has_reason = path in mapping(card.evidence.get("absent"))
            why = (
                why_absent(card.evidence, path).detail if has_reason else "the run did not read it"
            )
            titles.setdefault(why, []).append(title.lower())
    for why, names in titles.items():
        yield tag("p", f"No curve of {' or '.join(names)}: {why}.", class_="quiet")


def _legend(card: Card, previous: Card) -> Markup:
    runs = (("now", card), ("before", previous))
    keys = (tag("span", units.when(run.probed_at), class_=f"key {style}") for style, run in runs)
    return tag("span", keys, class_="legend")

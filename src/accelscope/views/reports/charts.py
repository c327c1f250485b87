"""Draws an appraisal's throughput and thermal curves as inline SVG, over the previous run's.

Lines stretch to the page's width, while labels keep their size.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.reports import evidence
from accelscope.reports.cards import Card, why_absent
from accelscope.reports.evidence import Curve
from accelscope.reports.format import PRECISIONS, Json, mapping, text_of
from accelscope.views.reports.markup import Markup, tag

_LEAST_SPAN = 1e-9
_THERMAL = (
    ("tops", "Rate", "TOPS"),
    ("temperature_c", "Temperature", "°C"),
    ("power_w", "Power", "W"),
    ("clock_mhz", "Clock", "MHz"),
)


class ChartLine(NamedTuple):
    """One curve of a chart."""

    curve: Curve
    style: str  # A class of the style sheet.


class _Axis(NamedTuple):
    """An axis with evenly spaced ticks."""

    low: float
    high: float
    step: float

    def share(self, value: float) -> float:
        return 100 * (value - self.low) / (self.high - self.low)

    def ticks(self) -> list[tuple[str, float]]:
        count = math.floor((self.high - self.low) / self.step + 1e-6)
        values = [self.low + self.step * n for n in range(count + 1)]
        return [(f"{value:,.6g}", self.share(value)) for value in values]


def chart(
    title: str, unit: str, lines: Sequence[ChartLine], onset_s: float | None = None
) -> Markup:
    """Draws one chart, with a caption about the last line and a mark where throttling began.

    The vertical axis starts at 0, so that noise is not exaggerated.
    """
    points = [(t, value) for line in lines for t, value in line.curve if value is not None]
    values = [value for _, value in points]
    last = max(t for t, _ in points) or 1
    across = _axis(0, last)._replace(high=max(last, _LEAST_SPAN))
    up = _axis(min(0, *values), max(0, *values) * 1.05)
    own = [value for _, value in lines[-1].curve if value is not None]
    extent = f"{units.digits(min(own))} to {units.digits(max(own))} {unit}"
    drawing = tag(
        "svg",
        (
            tag("path", d="".join(_strokes(each.curve, across, up)), class_=each.style)
            for each in lines
        ),
        viewBox="0 0 100 100",
        preserveAspectRatio="none",
    )
    plot = tag(
        "svg",
        _grid(across, up),
        _onset(across.share(onset_s)) if onset_s is not None and onset_s <= last else None,
        drawing,
        role="img",
        aria_label=f"{title}: {extent}, over {units.seconds(last)}",
    )
    caption = tag("figcaption", tag("b", title), tag("span", extent))
    return tag("figure", caption, tag("div", plot, class_="plot"))


def _axis(low: float, high: float) -> _Axis:
    span = max(high - low, _LEAST_SPAN) if high > low else 1
    decade = 10 ** math.floor(math.log10(span / 4))
    step = next(decade * m for m in (1, 2, 2.5, 5, 10, 20) if decade * m * 4.01 >= span)
    start = math.floor(low / step) * step
    return _Axis(start, max(math.ceil(high / step) * step, start + step), step)


def _grid(across: _Axis, up: _Axis) -> Iterator[Markup]:
    for label, share in up.ticks():
        y = f"{100 - share:.2f}%"
        yield tag("line", x1=0, x2="100%", y1=y, y2=y, class_="rule")
        yield tag("text", label, x=-6, y=y, dy=4, text_anchor="end")
    for label, share in across.ticks():
        yield tag("text", f"{label} s", x=f"{share:.2f}%", y="100%", dy=17, text_anchor="middle")


def _onset(share: float) -> Iterator[Markup]:
    x, is_late = f"{share:.2f}%", share > 60
    yield tag("line", x1=x, x2=x, y1=0, y2="100%", class_="onset")
    side = {"dx": -5, "text_anchor": "end"} if is_late else {"dx": 5}
    yield tag("text", "throttled", x=x, y="100%", dy=-6, class_="onset", **side)


def _strokes(curve: Curve, across: _Axis, up: _Axis) -> Iterator[str]:
    """Yields SVG path segments. A missing sample breaks the line, and a lone sample is a dot."""
    for _, run in groupby(curve, key=lambda point: point[1] is None):
        points = [
            f"{across.share(t):.2f},{100 - up.share(value):.2f}"
            for t, value in run
            if value is not None
        ]
        if points:
            yield f"M{points[0]}L{' '.join(points)}"


def curves(card: Card, previous: Card | None) -> Iterator[Markup]:
    """Yields the headings and charts of all of a card's curves."""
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
        before = {}  # Curves under different loads do not compare.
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


def _lines(now: Json, before: Json, key: str) -> list[ChartLine]:
    if not (curve := evidence.curve(now, key)):
        return []
    return [ChartLine(evidence.curve(before, key), "before"), ChartLine(curve, "now")]


def _unread(card: Card) -> Iterator[Markup]:
    """Yields a note for the thermal curves that the report lacks, with the reason."""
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

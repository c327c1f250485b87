"""Builds the Usage view and its CSV download: each owner's use in a period, over all nodes."""

from __future__ import annotations

import math
import time
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import fields
from http import HTTPStatus
from itertools import pairwise
from typing import NamedTuple

from accelscope.agent.history_routes import csv_response
from accelscope.agent.http import Response
from accelscope.agent.web.charts import DAY, HOUR, Period, Scale, Span, round_up
from accelscope.agent.web.context import LOCAL, PageError, View, ViewContext, link
from accelscope.agent.web.fleet import card_row, reasons_among
from accelscope.agent.web.wording import amount_text, moment_text, url_time
from accelscope.history.answers import (
    NO_OWNER,
    OTHER_OWNERS,
    UNUSED,
    USAGE_GROUPINGS,
    History,
    HistoryError,
    Timeline,
    UsageReport,
    UsageRow,
)
from accelscope.history.merge import FleetUsage, NodeUsage, merged_row, usage_of_nodes
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import epoch_seconds
from accelscope.sampling.nodes import ask_each
from accelscope.views.usage import remarks, usage_csv

PERIODS = {
    "1d": "Day",
    "7d": "Week",
    "30d": "30 days",
    "month": "This month",
    "last-month": "Last month",
    "1y": "Year",
}
_DAYS = {"1d": 1, "7d": 7, "30d": 30, "1y": 365}
_STEPS = {60: "minute", 900: "15 minutes", HOUR: "hour", 6 * HOUR: "6 hours", DAY: "day"}
_COARSEST_KEPT = 900  # Old sums are kept by the quarter of an hour, whatever step is asked for.
_MOST_BARS = 62
_COLOURS = 6  # The largest owners get one each, and the rest share one more.
_OWNERS_PER_NODE = 32
_MOST_ROWS, _MOST_OFFENDERS = 200, 8
_REFRESH_SECONDS = 60
_TONES = {"red": "bad", "yellow": "doubtful", "dim": "plain"}
_NO_HISTORY = Absent(Reason.NOT_REQUESTED, "the agent runs with --no-history")


class ChartedFigure(NamedTuple):
    """What the chart can show."""

    title: str
    field: str  # Of TimelineRow.
    unit: str
    divisor: float


MEASURES = {
    "held": ChartedFigure("Held", "held_seconds", "card-hours", HOUR),
    "busy": ChartedFigure("Busy", "busy_seconds", "card-hours", HOUR),
    "idle": ChartedFigure("Idle", "idle_seconds", "card-hours", HOUR),
    "energy": ChartedFigure("Energy", "energy_joules", "kWh", 3.6e6),
}


class BarSegment(NamedTuple):
    """One owner's piece of a bar."""

    span: Span
    y: float
    height: float
    colour: int
    text: str


class Bars(NamedTuple):
    """A stacked bar chart."""

    step: str
    scale: Scale
    parts: list[BarSegment]
    gaps: list[Span]
    legend: list[tuple[int, str]]


def usage_view(context: ViewContext) -> View:
    by, period = context.choice("by", USAGE_GROUPINGS, "user"), _period(context)
    measure = context.choice("chart", MEASURES, "held")
    usage, histories = _usage(context, period, by)
    rows = usage.report.rows if usage.report else ()
    owners = [row for row in rows if row.name != UNUSED]
    titles = _card_titles(usage) if by == "card" else {}
    coloured = [row.name for row in owners[:_COLOURS]]
    kept = {name: context.parameters.get(name) for name in ("by", "period", "since", "until")}
    is_custom = bool(kept["since"] or kept["until"])

    def url(**changes: str | None) -> str:
        return link("usage", **{**kept, "chart": context.parameters.get("chart"), **changes})

    holders = [
        (machine, row, holder)
        for machine in context.machines
        for row in (card_row(machine, card) for card in machine.cards)
        for holder in row.holders
        if holder.idle_seconds
    ]
    values: dict[str, object] = {
        "by": by,
        "groupings": [(name, name.capitalize(), url(by=name)) for name in USAGE_GROUPINGS],
        "period": period,
        "preset": None if is_custom else kept["period"] or "30d",
        "presets": [(n, t, url(period=n, since=None, until=None)) for n, t in PERIODS.items()],
        "measure": measure,
        "measures": [(name, each.title, url(chart=name)) for name, each in MEASURES.items()],
        "unit": MEASURES[measure].unit,
        "csv_url": link(
            "usage.csv", by=by, since=url_time(period.since), until=url_time(period.until)
        ),
        "report": usage.report if rows else None,
        "summed": usage.report and _summed_period(usage.report),
        "rows": [(row, _colour(row.name, coloured)) for row in owners[:_MOST_ROWS]],
        "rows_left_out": max(len(owners) - _MOST_ROWS, 0),
        "unused": next((row for row in rows if row.name == UNUSED), None),
        "total": merged_row("total", rows) if rows else None,
        "incomplete": usage.incomplete,
        "reasons": reasons_among(*(getattr(r, f.name) for r in owners for f in fields(r))),
        "titles": titles,
        "has_no_owner": any(row.name == NO_OWNER for row in owners),
        "is_simulated": len(context.machines) > 1
        and any(node.coverage and node.coverage.simulated for node in usage.nodes),
        "remarks": [(text, _TONES[style]) for text, style in remarks(usage)],
        "offenders": sorted(filter(_idle_time, owners), key=_idle_time)[::-1][:_MOST_OFFENDERS],
        "idle_now": sorted(holders, key=lambda each: -(each[2].idle_seconds or 0))[:_MOST_ROWS],
        "bars": None,
        "why_no_chart": None,
    }
    if rows:
        try:
            values["bars"] = _bars(histories, period, by, MEASURES[measure], coloured, titles)
        except HistoryError as error:
            values["why_no_chart"] = str(error)
    return View("usage.html", values, _REFRESH_SECONDS)


def usage_download(context: ViewContext) -> Response:
    usage, _ = _usage(context, _period(context), context.choice("by", USAGE_GROUPINGS, "user"))
    if usage.report is None:
        why = " ".join(text for text, _ in remarks(usage))
        raise PageError(HTTPStatus.SERVICE_UNAVAILABLE, why)
    return csv_response(usage_csv(usage.report, usage.incomplete))


def _period(context: ViewContext) -> Period:
    since, until, now = context.time("since"), context.time("until"), context.now
    preset = context.choice("period", PERIODS, "30d")
    until = None if until is None else min(until, now)
    if preset in _DAYS:
        end = now if until is None else until
        usual = Period(max(end - DAY * _DAYS[preset], 0), end)
    else:
        year, month, *_ = time.localtime(now)
        this, last = (time.mktime((year, month - n, 1, 0, 0, 0, 0, 0, -1)) for n in (0, 1))
        usual = Period(this, max(now, this + 1)) if preset == "month" else Period(last, this)
    period = Period(
        usual.since if since is None else since, usual.until if until is None else until
    )
    if period.seconds <= 0:
        raise PageError(HTTPStatus.BAD_REQUEST, "the period must start before it ends, and by now")
    return period


def _usage(context: ViewContext, period: Period, by: str) -> tuple[FleetUsage, dict[str, History]]:
    """Sums the nodes' usage, and returns it with the histories that are in the sum.

    A node that is known not to answer is not asked, so that the page does not wait for it.
    """
    if len(context.machines) == 1 and context.machines[0].history is None:
        raise PageError(HTTPStatus.NOT_FOUND, f"There is no usage to show: {_NO_HISTORY.detail}.")
    histories, missing = dict[str, History](), list[NodeUsage]()
    for machine in context.machines:
        name, snapshot = machine.key or machine.title, machine.snapshot
        if machine.key == LOCAL and len(context.machines) > 1 and not machine.cards:
            continue
        if machine.key != LOCAL and isinstance(snapshot, Absent):
            missing.append(NodeUsage(name, snapshot))
        elif machine.history is None:
            missing.append(NodeUsage(name, _NO_HISTORY))
        else:
            histories[f"{name} (2)" if name in histories else name] = machine.history
    usage = usage_of_nodes(histories, *period, by)
    counted = (n.name for n in usage.nodes if isinstance(n.report, UsageReport) and not n.same_as)
    return usage._replace(nodes=[*usage.nodes, *missing]), {n: histories[n] for n in counted}


def _summed_period(report: UsageReport) -> Period:
    return Period(epoch_seconds(report.since) or 0, epoch_seconds(report.until) or 0)


def _card_titles(usage: FleetUsage) -> dict[str, str]:
    """Maps the names of the rows by card to each card's node and label."""
    return {
        name: f"{node.coverage.node} {card.label}"
        for node in usage.nodes
        if node.coverage
        for card in node.coverage.cards
        for name in (card.id, f"{node.name}/{card.id}")
    }


def _idle_time(row: UsageRow) -> float:
    """Returns the idle time that an owner answers for. The processes in no job are no owner."""
    return 0 if isinstance(row.idle_seconds, Absent) or row.name == NO_OWNER else row.idle_seconds


def _colour(name: str, coloured: Sequence[str]) -> int:
    return coloured.index(name) if name in coloured else _COLOURS


def _bars(
    histories: Mapping[str, History],
    period: Period,
    by: str,
    measure: ChartedFigure,
    coloured: Sequence[str],
    titles: Mapping[str, str],
) -> Bars:
    """Stacks the owners' use in each step, over all nodes."""
    least = period.seconds / _MOST_BARS
    step = next((s for s in _STEPS if s >= least), 7 * DAY * math.ceil(least / (7 * DAY)))

    def ask(node: str) -> Timeline:
        return histories[node].timeline(*period, by, step, _OWNERS_PER_NODE)

    timelines = dict(zip(histories, ask_each(list(histories), ask), strict=True))
    # Each node rounds the edges to what it has kept, so the coarsest steps are the common ones.
    edges = min((t.edges for t in timelines.values() if t.rows), key=len, default=period)
    stacks: list[dict[int, float]] = [{} for _ in edges[1:]]
    for node, timeline in timelines.items():
        middles = [(since + until) / 2 for since, until in pairwise(timeline.edges)]
        places = [stacks[max(bisect(edges[:-1], middle) - 1, 0)] for middle in middles]
        for row in timeline.rows:
            colour = min(_colour(name, coloured) for name in (row.name, f"{node}/{row.name}"))
            for stack, value in zip(places, getattr(row, measure.field), strict=False):
                if value is not None:
                    stack[colour] = stack.get(colour, 0) + value / measure.divisor
    names = {colour: titles.get(name, name) for colour, name in enumerate(coloured)}
    names[_COLOURS] = f"{OTHER_OWNERS} and {UNUSED}" if measure.unit == "kWh" else OTHER_OWNERS
    most = max((sum(stack.values()) for stack in stacks), default=0)
    scale = Scale(round_up(most), "{:,.6g}".format)
    parts, gaps = list[BarSegment](), list[Span]()
    for stack, since, until in zip(stacks, edges, edges[1:], strict=False):
        whole, below = period.span(since, until), 0.0
        if not stack:
            gaps.append(whole)
        span = Span(round(whole.x + whole.width / 10, 2), round(whole.width * 0.8, 2))
        for colour, value in sorted(item for item in stack.items() if item[1] > 0):
            top, when = scale.y(below + value), f"{moment_text(since)} to {moment_text(until)}"
            text = f"{names[colour]}: {amount_text(value)} {measure.unit}, {when}"
            parts.append(BarSegment(span, top, round(scale.y(below) - top, 2), colour, text))
            below += value
    legend = [(colour, names[colour]) for colour in sorted({part.colour for part in parts})]
    if step < _COARSEST_KEPT and len(stacks) < period.seconds // step - 1:
        step = _COARSEST_KEPT
    return Bars(_STEPS.get(step, f"{step // DAY} days"), scale, parts, gaps, legend)

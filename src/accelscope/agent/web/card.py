"""Builds the Card view: one card's charts, and who was on it at the chosen time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import NamedTuple

from accelscope.agent.web.charts import DAY, HOUR, Period, Scale, Span, Step, Trace, round_up, trace
from accelscope.agent.web.context import LOCAL, Machine, PageError, View, ViewContext, link
from accelscope.agent.web.fleet import card_row, idle_seconds_of, reasons_among
from accelscope.agent.web.wording import moment_text, url_time
from accelscope.history.answers import (
    CardSeries,
    Coverage,
    History,
    HistoryError,
    KnownCard,
    NoReading,
)
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, label_of
from accelscope.model.units import GIB, MIB, epoch_seconds
from accelscope.views.wording import percent_text, size_text

RANGES = {
    "1h": ("Hour", HOUR),
    "6h": ("6 hours", 6 * HOUR),
    "1d": ("Day", DAY),
    "7d": ("Week", 7 * DAY),
    "30d": ("Month", 30 * DAY),
    "1y": ("Year", 365 * DAY),
}
_POINTS = 180
_NO_READING = "the history has no reading of this card yet"
_REFRESH_SECONDS = 5
_SLOW_REFRESH_SECONDS = 30  # For the ranges that are costly to read, and change slowly.


class Chart(NamedTuple):
    """One figure of the card over the period."""

    title: str
    summary: str | None  # None if nothing was measured.
    scale: Scale
    trace: Trace


class ChartColumn(NamedTuple):
    """A step of the charts. A click on it chooses its time."""

    span: Span
    url: str
    text: str


def card_view(context: ViewContext) -> View:
    key, card_id = context.parameters.get("node", LOCAL), context.parameters.get("id", "")
    machine = next((each for each in context.machines if each.key == key), None)
    if machine is None:
        raise PageError(HTTPStatus.NOT_FOUND, f"this agent does not read the node {key!r}")
    asked_range, at = context.choice("range", RANGES, "1d"), context.time("at")
    live = next((card for card in machine.cards if card.id == card_id), None)
    coverage = _coverage(machine)
    cards = coverage.cards if isinstance(coverage, Coverage) else ()
    known = next((card for card in cards if card.id == card_id), None)
    is_listed = isinstance(coverage, Coverage) or machine.history is None
    if not (live or known) and is_listed:
        raise PageError(HTTPStatus.NOT_FOUND, f"the node has no card with the id {card_id[:100]!r}")
    # A day's charts of a history that has just begun would be nearly all gap.
    is_new = isinstance(coverage, Coverage) and (coverage.first or 0) > context.now - HOUR
    chosen_range = "1h" if is_new and "range" not in context.parameters else asked_range
    seconds = RANGES[chosen_range][1]
    # The charts end now, unless the chosen time would then be left of them.
    end = context.now if at is None or at >= context.now - seconds else at + seconds / 2
    period = Period(max(end - seconds, 0), end)

    def url(moment: float | None, range_name: str = chosen_range) -> str:
        time = None if moment is None else url_time(moment)
        return link("card", node=key, id=card_id, range=range_name, at=time)

    values: dict[str, object] = {
        "machine": machine,
        "card_id": card_id,
        "label": label_of(live) if live else known.label if known else card_id,
        "name": known and known.name,
        "row": live and card_row(machine, live),
        "range": chosen_range,
        "ranges": [(name, title, url(at, name)) for name, (title, _) in RANGES.items()],
        "period": period,
        "at": at,
        "now_url": url(None),
        "charts": [],
        "why_no_charts": coverage if isinstance(coverage, str) else _NO_READING,
        "read_at": None,
        "why_nobody": "The card is not being read now." if at is None else "That is not known.",
        **_occupants(live if at is None else None),
    }
    if known and machine.history:
        try:
            series = machine.history.series(card_id, *period, _POINTS)
            values |= _past(machine.history, card_id, at, context.now, period, url)
        except HistoryError as error:
            values["why_no_charts"] = str(error)
        else:
            values["charts"] = _charts(series, period, known)
            values["columns"] = _columns(series, period, url)
    return View("card.html", values, _REFRESH_SECONDS if seconds <= DAY else _SLOW_REFRESH_SECONDS)


def _coverage(machine: Machine) -> Coverage | str:
    """Returns what the node's history covers, or why it cannot be read."""
    if machine.history is None:
        return "the agent runs with --no-history"
    if machine.key != LOCAL and isinstance(machine.snapshot, Absent):
        return f"the node does not answer ({machine.snapshot.detail})"
    try:
        coverage = machine.history.coverage()
    except HistoryError as error:
        return str(error)
    return coverage.stopped if coverage.stopped and not coverage.cards else coverage


def _occupants(card: Accelerator | None) -> dict[str, object]:
    """Returns the values for the table of a card's processes."""
    processes = () if card is None or isinstance(card.processes, Absent) else card.processes
    shown = [
        figure
        for p in processes
        for figure in (p.user, p.owner, p.name, p.memory_used_bytes, p.cores_utilization_percent)
    ]
    if card:
        shown += [card.memory_used_bytes, card.cores_utilization_percent]
        shown += [card.temperature_celsius, card.power_usage_watts, card.unhealthy]
    return {
        "then": card,
        "processes": [(process, idle_seconds_of([process])) for process in processes],
        "reasons": reasons_among(*shown),
    }


def _past(
    history: History,
    card_id: str,
    at: float | None,
    now: float,
    period: Period,
    url: Callable[[float], str],
) -> dict[str, object]:
    """Returns who was on the card at the chosen time, and links that move that time."""
    stride = period.seconds / 24
    moment = now if at is None else at
    before, after = history.reading_before(moment - stride), None
    values: dict[str, object] = {}
    if at is not None:
        after = history.reading_after(at + stride)
        try:
            snapshot = history.snapshot_at(at)
        except NoReading as gap:
            before, after = gap.before, gap.after
            values["why_nobody"] = "Nothing was measured at this time."
        else:
            values = _occupants(next((c for c in snapshot.accelerators if c.id == card_id), None))
            values["why_nobody"] = "The card was not listed at this time."
            values["read_at"] = epoch_seconds(snapshot.timestamp)
    # A URL holds whole seconds, and the reading that is shown is the last one up to its time.
    values["earlier_url"] = None if before is None else url(math.ceil(before))
    values["later_url"] = None if after is None else url(math.ceil(after))
    return values


def _steps(series: CardSeries, figures: Sequence[float | None]) -> list[Step]:
    start, step = series.start, series.step_seconds
    return [
        Step(start + step * index, start + step * (index + 1), value)
        for index, value in enumerate(figures)
        if value is not None
    ]


def _figures(
    series: CardSeries,
) -> list[tuple[str, Sequence[float | None], Callable[[float], str]]]:
    """Lists each figure's title, values and format."""
    return [
        ("Busy", series.cores_utilization_percent, percent_text),
        ("Memory", series.memory_used_bytes, lambda size: size_text(round(size))),
        ("Power", series.power_usage_watts, "{:.0f} W".format),
        ("Temperature", series.temperature_celsius, "{:.0f}°C".format),
    ]


def _charts(series: CardSeries, period: Period, card: KnownCard) -> list[Chart]:
    charts = []
    for title, figures, text in _figures(series):
        steps = _steps(series, figures)
        values = [step.value for step in steps]
        most = max(values, default=0)
        if figures is series.memory_used_bytes:
            scale = _memory_scale(max(most, card.memory_total_bytes or 0))
        else:
            is_power = figures is series.power_usage_watts
            scale = Scale(round_up(max(most, 10 if is_power else 100)), text)
        # A step that was measured only in part counts as a whole one.
        summary = f"mean about {text(sum(values) / len(values))}" if values else None
        charts.append(Chart(title, summary, scale, trace(steps, period, scale)))
    return charts


def _memory_scale(most: float) -> Scale:
    unit, name = (GIB, "GiB") if most >= 2 * GIB else (MIB, "MiB")
    return Scale(2 * unit * max(math.ceil(most / unit / 2), 1), lambda v: f"{v / unit:.0f} {name}")


def _columns(series: CardSeries, period: Period, url: Callable[[float], str]) -> list[ChartColumn]:
    columns, figures = [], _figures(series)
    for index in range(min(len(values) for _, values, _ in figures)):
        since = series.start + series.step_seconds * index
        until = min(since + series.step_seconds, period.until)
        if until <= max(since, period.since):
            continue
        middle = (max(since, period.since) + until) / 2
        measured = [
            f"{title} {text(value)}"
            for title, values, text in figures
            if (value := values[index]) is not None
        ]
        text = f"{moment_text(middle)}: {', '.join(measured) or 'not measured'}"
        columns.append(ChartColumn(period.span(since, until), url(middle), text))
    return columns

"""Draws a card's panel: a heading, the metrics that the card list omits, and history charts."""

from __future__ import annotations

from typing import NamedTuple

from accelscope.model.absent import Absent
from accelscope.model.health import fault_of
from accelscope.model.snapshot import Accelerator, Activity
from accelscope.model.text import inert, wrapped
from accelscope.tui.card_list import clock, condition, fan, link, traffic
from accelscope.tui.history import CHARTED
from accelscope.tui.lines import Line, Painter, fit_spans, width_of, wrap_phrases
from accelscope.tui.state import ScreenCard
from accelscope.views.cells import FAULTS, partitions_of
from accelscope.views.charts import chart, readings_in
from accelscope.views.layout import Cell, Span
from accelscope.views.slices import cores_cell, memory_cell, slices_of
from accelscope.views.wording import claim_texts, duration_text, troubles

_NARROWEST_CHART = 19
_COMFORTABLE_CHART = 31
_HEADROOM = 1.25
_MAX_WARNINGS = 3
_UNITS = {
    "sm_percent": "SM",
    "sm_occupancy_percent": "occupancy",
    "tensor_percent": "tensor",
    "memory_percent": "bandwidth",
    "fp16_percent": "FP16",
    "fp32_percent": "FP32",
    "fp64_percent": "FP64",
}


class _Chart(NamedTuple):
    """One chart: the metric that it plots, the current value, and the top of its scale."""

    title: str
    figure: str
    now: Cell
    top: float | Absent | None  # Without a number, the scale follows the highest reading.
    style: str


def heading(show: Painter, card: ScreenCard, interval: float | None) -> Line:
    """Draws the panel's title rule. Given an `interval`, it says how far back the charts go."""
    figures = card.figures
    name = figures.name if isinstance(figures.name, str) else figures.id
    readings = readings_in(_chart_width(show.width), show.terminal.ascii_only)
    period = (
        interval
        and f"last {duration_text(readings * max(interval, card.spacing)).removeprefix('0m')}"
    )
    asides = (figures.bus_address, figures.driver_version if show.width >= 100 else None, period)
    aside = show.dot.join(text for text in asides if isinstance(text, str))
    return show.rule(f"{card.title}{show.dot}{name}", aside)


def facts(show: Painter, card: Accelerator) -> list[Line]:
    """Draws the card's warnings, claims, further metrics, partitions and slices."""
    if (why := fault_of(card)) and why.reason in FAULTS:
        return [show.text_line(f" {FAULTS[why.reason]}: {why.detail}", "red")]

    def fact(name: str, *cells: Cell) -> list[Span]:
        spans: list[Span] = [(name, "dim")]
        for cell in cells:
            spans += [(" ", None), show.span(cell)]
        return spans

    state = condition(show, card)
    found = troubles(card)
    alarms = [
        [show.span(Cell(line, trouble.style))]
        for trouble in found[:_MAX_WARNINGS]
        for line in _lines_of(show, trouble.text)
    ]
    if more := found[_MAX_WARNINGS:]:
        alarms.append([show.span(Cell(f"and {len(more)} more", more[0].style))])
    phrases = [
        *(alarms or [fact("throttling", state) if state.mark else [show.span(state)]]),
        # With no alarm, `state` already names the claims.
        *([show.span(Cell(text, "dim"))] for text in claim_texts(card) if alarms),
        fact("clock", clock(show, card.cores_clock_megahertz, card.cores_clock_max_megahertz)),
        fact("memory", clock(show, card.memory_clock_megahertz)),
        fact("PCIe", link(show, card)),
        fact("rx", traffic(show, card.pcie_receive_bytes_per_second)),
        fact("tx", traffic(show, card.pcie_transmit_bytes_per_second)),
        fact("fan", fan(show, card)),
        fact("encoder", show.percent(card.encoder_utilization_percent)),
        fact("decoder", show.percent(card.decoder_utilization_percent)),
    ]
    if isinstance(activity := card.activity, Activity):
        units = ((name, getattr(activity, figure)) for figure, name in _UNITS.items())
        phrases += [fact(name, show.percent(percent)) for name, percent in units]
    lines = wrap_phrases(phrases, show.width - 1, show.dot)
    parts = [
        fact(f"/{number}", show.text(partition.profile), show.memory(partition)[1])
        for number, partition in enumerate(partitions_of(card))
    ]
    parts += [
        fact("slice", Cell(share.name, "cyan"), memory_cell(show, share), cores_cell(show, share))
        for share in slices_of(card)
    ]
    return [
        Line([(" ", None), *spans])
        for spans in lines + wrap_phrases(parts, show.width - 1, show.dot)
    ]


def _lines_of(show: Painter, text: str) -> list[str]:
    """Wraps the text to at most two lines. The details dialog has the whole text."""
    width = max(show.width - 1, 1)
    lines = wrapped(inert(text, show.terminal.ascii_only), width, break_words=True)
    return [*lines[:1], show.terminal.cut(" ".join(lines[1:]), width)][: len(lines)]


def charts(show: Painter, card: ScreenCard, height: int) -> list[Line]:
    """Draws the card's charts side by side. `height` includes the line of titles."""
    shown = _charts(show, card.figures)[: _charts_across(show.width)]
    width = _chart_width(show.width)
    if width < 2 or height < 2:
        return []
    lines: list[list[Span]] = [[(" ", None)] for _ in range(height)]
    axis: Span = (show.terminal.glyph("│", "|"), "dim")
    plain = show.terminal.ascii_only
    for spec in shown:
        values = card.history.newest(spec.figure, readings_in(width, plain))
        top = spec.top
        if top is None or isinstance(top, Absent):
            top = _HEADROOM * max([1, *filter(None, values)])
        name, now = (f"{spec.title} ", spec.style), show.span(spec.now)
        if (rest := width - width_of([name, now])) >= 0:
            lines[0] += name, now, (" " * (rest + 1), None)
        else:
            lines[0] += fit_spans([name], width + 1)
        rows = chart(values, top, width, height - 1, plain)
        style = spec.style
        for line, row in zip(lines[1:], rows, strict=True):
            line += (row, style), axis
    return [Line(spans) for spans in lines]


def _charts_across(screen: int) -> int:
    few = min(max(screen // _NARROWEST_CHART, 1), 4)
    return min(max(few, screen // _COMFORTABLE_CHART), len(CHARTED))


def _chart_width(screen: int) -> int:
    return (screen - 1) // _charts_across(screen) - 1


def _charts(show: Painter, card: Accelerator) -> list[_Chart]:
    load, rate = card.cores_utilization_percent, card.pcie_receive_bytes_per_second
    return [
        _Chart("busy", "cores_utilization_percent", show.percent(load), 100, "cyan"),
        _Chart(
            "memory",
            "memory_used_bytes",
            show.size(card.memory_used_bytes),
            card.memory_total_bytes,
            "green",
        ),
        _Chart("power", "power_usage_watts", show.power(card), card.power_limit_watts, "yellow"),
        _Chart(
            "temp", "temperature_celsius", show.temperature(card.temperature_celsius), 100, "red"
        ),
        _Chart(
            "clock",
            "cores_clock_megahertz",
            clock(show, card.cores_clock_megahertz, card.cores_clock_max_megahertz),
            card.cores_clock_max_megahertz,
            "blue",
        ),
        _Chart("PCIe rx", "pcie_receive_bytes_per_second", traffic(show, rate), None, "magenta"),
    ]

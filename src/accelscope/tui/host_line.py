"""Draws the line under the title: the CPU, memory and load of the selected card's host."""

from __future__ import annotations

from accelscope.model.absent import Absent
from accelscope.model.snapshot import HostUsage, Snapshot
from accelscope.tui.lines import Line, Painter, wrap_phrases
from accelscope.tui.state import ScreenState
from accelscope.views.layout import Cell, Span, bar
from accelscope.views.wording import share_text

_MEDIUM_WIDTH = 110
_BAR = 10


def host_line(show: Painter, state: ScreenState) -> list[Line]:
    """Draws the line from the snapshot, so a recording or a remote node shows its own host."""
    source = state.chosen_source
    snapshot = state.nodes[source]
    if not isinstance(snapshot, Snapshot):  # The list of cards says why.
        return []
    host = snapshot.host
    phrases: list[list[Span]]
    if isinstance(host, Absent):
        phrases = [[("CPU, memory and load ", "dim"), show.span(show.absent(host))]]
    else:
        phrases = [_cpu(show, host), _memory(show, host), _load(show, host), *_swap(show, host)]
    if len(state.nodes) > 1:
        phrases.insert(0, [(show.terminal.cut(state.node_label(source), 20), "cyan")])
    return [
        Line([(" ", None), *spans]) for spans in wrap_phrases(phrases, show.width - 1, show.dot)[:1]
    ]


def _cpu(show: Painter, host: HostUsage) -> list[Span]:
    percent, count = host.cpu_percent, host.cpu_count
    spans: list[Span] = [("CPU ", "dim")]
    cell = show.percent(percent)
    if not isinstance(percent, Absent):
        spans += _bar(show, percent / 100, "cyan")
    spans.append(show.span(cell._replace(text=cell.text.rjust(4))))
    return spans if isinstance(count, Absent) else [*spans, (f" of {count}", "dim")]


def _memory(show: Painter, host: HostUsage) -> list[Span]:
    used, total = host.memory_used_bytes, host.memory_total_bytes
    spans: list[Span] = [("host memory ", "dim")]
    if isinstance(used, int) and isinstance(total, int) and total:
        spans += _bar(show, used / total, "red" if used >= 0.9 * total else "green")
    return [*spans, show.span(_share(show, used, total))]


def _swap(show: Painter, host: HostUsage) -> list[list[Span]]:
    if host.swap_total_bytes == 0:
        return []
    return [
        [("swap ", "dim"), show.span(_share(show, host.swap_used_bytes, host.swap_total_bytes))]
    ]


def _load(show: Painter, host: HostUsage) -> list[Span]:
    spans: list[Span] = [("load", "dim")]
    for load in (host.load_1_minute, host.load_5_minutes, host.load_15_minutes):
        cell = show.absent(load) if isinstance(load, Absent) else Cell(f"{load:.2f}")
        spans += [(" ", None), show.span(cell)]
    return spans


def _share(show: Painter, used: int | Absent, total: int | Absent) -> Cell:
    if isinstance(used, Absent) or isinstance(total, Absent):
        return show.size(used)
    return Cell(share_text(used, total))


def _bar(show: Painter, fraction: float, style: str) -> list[Span]:
    if show.width < _MEDIUM_WIDTH:
        return []
    return [*bar(fraction, _BAR, show.terminal.glyph("■·", "#."), style), (" ", None)]

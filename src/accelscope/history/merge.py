"""Sums the usage of several nodes, and keeps count of the nodes that did not answer."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from json.encoder import encode_basestring_ascii
from operator import attrgetter
from typing import Any

from accelscope.history.answers import Coverage, History, HistoryError, UsageReport, UsageRow
from accelscope.history.fan_out import why_unread
from accelscope.model.absent import Absent
from accelscope.model.encode import encode
from accelscope.model.figure import json_keys
from accelscope.model.snapshot import SCHEMA_VERSION
from accelscope.model.tuples import NamedTuple
from accelscope.model.units import utc_text

_VALUES_OF = attrgetter(*json_keys(UsageRow))
# The JSON of a row that has every figure, none of them a lower bound.
_WHOLE_ROW = (
    '{"name": %s, "heldSeconds": %r, "busySeconds": %r, "idleSeconds": %r, "peakMemoryBytes": %r, '
    '"energyJoules": %r, "busyIncomplete": null, "idleIncomplete": null, "memoryIncomplete": null, '
    '"energyIncomplete": null, "absent": {}}'
)


class NodeUsage(NamedTuple):
    """One node's part of a sum."""

    name: str
    report: UsageReport | Absent
    coverage: Coverage | None = None
    same_as: str | None = None  # An earlier name for the same agent. This part is then not added.


class FleetUsage(NamedTuple):
    """The usage of one or more nodes."""

    report: UsageReport | None  # None if no node answered.
    nodes: Sequence[NodeUsage]

    @property
    def incomplete(self) -> Absent | None:
        """Why every sum is a lower bound: the nodes that are missing from it."""
        missing = {
            n.name: n.report for n in self.nodes if isinstance(n.report, Absent) and not n.same_as
        }
        if not missing:
            return None
        count = sum(not node.same_as for node in self.nodes)
        detail = f"{len(missing)} of {count} nodes not counted: {', '.join(missing)}"
        return Absent(next(iter(missing.values())).reason, detail)

    def to_json(self, with_nodes: bool = True) -> str:
        """Returns what `usage --json` prints. Some node must have answered."""
        assert self.report is not None
        if not with_nodes:
            return usage_json(self.report)
        return usage_json(
            self.report,
            rowsIncomplete=self.incomplete and _why(self.incomplete),
            nodes=[_node_dict(node) for node in self.nodes],
        )


def usage_json(report: UsageReport, **more: object) -> str:
    """Returns a report as JSON. A year has many jobs, so most rows are written from a template."""
    plain = {"schema": SCHEMA_VERSION, **encode(replace(report, rows=())), **more}
    del plain["absent"]
    head, _, tail = json.dumps(plain).partition('"rows": []')
    return f'{head}"rows": [{", ".join(map(_row_json, report.rows))}]{tail}'


def _row_json(row: UsageRow) -> str:
    name, held, busy, idle, peak, energy, low_busy, low_idle, low_peak, low_energy = _VALUES_OF(row)
    is_low = low_busy or low_idle or low_peak or low_energy
    if is_low or Absent in (type(busy), type(idle), type(peak), type(energy)):
        return json.dumps(encode(row))
    return _WHOLE_ROW % (encode_basestring_ascii(name), held, busy, idle, peak, energy)


def usage_of_nodes(
    histories: Mapping[str, History], since: float | None, until: float | None, by: str
) -> FleetUsage:
    """Asks each named history at the same time, and sums the answers."""

    def ask(name: str) -> NodeUsage:
        try:
            coverage = histories[name].coverage()
            return NodeUsage(name, histories[name].usage(since, until, by), coverage)
        except HistoryError as error:
            return NodeUsage(name, why_unread(error))

    if len(histories) == 1:
        nodes = [ask(name) for name in histories]
    else:
        from accelscope.sampling.nodes import ask_each

        nodes = ask_each(list(histories), ask)
    first_names: dict[str, str] = {}
    # An agent that answered under one name is not missing because it failed under another.
    for position in sorted(range(len(nodes)), key=lambda n: isinstance(nodes[n].report, Absent)):
        node = nodes[position]
        if agent_id := getattr(histories[node.name], "agent_id", None):
            first = first_names.setdefault(agent_id, node.name)
            if first != node.name:
                same = next(each for each in nodes if each.name == first)
                nodes[position] = same._replace(name=node.name, same_as=first)
    reports = {
        node.name: node.report
        for node in nodes
        if isinstance(node.report, UsageReport) and not node.same_as
    }
    return FleetUsage(merged_usage(reports) if reports else None, nodes)


def merged_usage(reports: Mapping[str, UsageReport]) -> UsageReport:
    """Adds up one report from each named node.

    Owners with one name are one owner. Cards never are: an id that is made from a bus address
    repeats on like machines, so such a card is named NODE/ID.
    """
    every = list(reports.values())
    if len(every) == 1:
        return every[0]
    by, parts = every[0].by, dict[str, list[UsageRow]]()
    counts = Counter(row.name for report in every for row in report.rows)
    for node, report in reports.items():
        for row in report.rows:
            name = f"{node}/{row.name}" if by == "card" and counts[row.name] > 1 else row.name
            parts.setdefault(name, []).append(row)
    rows = [merged_row(name, same) for name, same in parts.items()]
    observed = [report for report in every if report.rows] or every
    return replace(
        every[0],
        since=min(report.since for report in observed),
        until=max(report.until for report in observed),
        unobserved_seconds=_sum(report.unobserved_seconds for report in every),
        unused_seconds=_sum(report.unused_seconds for report in every),
        rows=tuple(sorted(rows, key=lambda row: (-row.held_seconds, row.name))),
    )


def merged_row(name: str, rows: Sequence[UsageRow]) -> UsageRow:
    """Adds up rows. A figure that only some of them have becomes a lower bound."""
    busy = _combined(_sum, [(row.busy_seconds, row.busy_incomplete) for row in rows])
    idle = _combined(_sum, [(row.idle_seconds, row.idle_incomplete) for row in rows])
    # A peak is that of one node. The nodes' peaks need not have been at the same time.
    peak = _combined(max, [(row.peak_memory_bytes, row.memory_incomplete) for row in rows])
    energy = _combined(_sum, [(row.energy_joules, row.energy_incomplete) for row in rows])
    values, whys = zip(busy, idle, peak, energy, strict=True)
    return UsageRow(name, _sum(row.held_seconds for row in rows), *values, *whys)


def _combined(
    combine: Callable[[list[Any]], Any], parts: Sequence[tuple[float | Absent, Absent | None]]
) -> tuple[Any, Any]:
    """Combines the measured parts, and gives a reason if the result is only a lower bound."""
    measured = [value for value, _ in parts if not isinstance(value, Absent)]
    if not measured:
        return parts[0][0], None
    whys = (value if isinstance(value, Absent) else why for value, why in parts)
    return combine(measured), next((why for why in whys if why), None)


def _sum(values: Iterable[float]) -> float:
    return round(sum(values), 6)


def _why(absent: Absent) -> dict[str, str]:
    return {"reason": absent.reason.value, "detail": absent.detail}


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else utc_text(seconds + 0.0005)


def _node_dict(node: NodeUsage) -> dict[str, Any]:
    report, coverage = node.report, node.coverage
    return {
        "name": node.name,
        "node": coverage and coverage.node,
        "unreachable": _why(report) if isinstance(report, Absent) else None,
        "observed": isinstance(report, UsageReport) and bool(report.rows),
        "sameAs": node.same_as,
        "first": _time(coverage.first if coverage else None),
        "last": _time(coverage.last if coverage else None),
        "stopped": coverage and coverage.stopped,
        "simulated": coverage and coverage.simulated,
    }

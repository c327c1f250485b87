"""Compares the memory that the agent serves for a pod with the vendor tool's processes.

This is `crosscheck --instance`. It checks the pod's own route, the snapshot and /metrics.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from accelscope.crosscheck.compare_agent import (
    GAUGE,
    METRICS,
    SNAPSHOT,
    AgentResponses,
    read_responses,
)
from accelscope.crosscheck.compare_cards import matched
from accelscope.crosscheck.compare_processes import OUR_SOURCE
from accelscope.crosscheck.readings import Readings
from accelscope.crosscheck.verdicts import (
    ABSENT,
    AGENT,
    AGREES,
    DISAGREES,
    NO_SECOND_SOURCE,
    ComparedSubject,
    ComparisonFinding,
    ComparisonRow,
    compare_sizes,
    downgraded,
    processes_of,
    read_until_settled,
    subject_of,
    why_text,
    without_ours,
)
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Owner
from accelscope.model.units import MIB, utc_text
from accelscope.sampling.remote import AgentClient
from accelscope.vendors.common.listing import Size, Tool, ToolListing, added

USED_MIB, TOTAL_MIB = "memoryUsedMiB", "memoryTotalMiB"
_ROUTE = "/instances/NAMESPACE/NAME/metrics"
_SERIES = {
    USED_MIB: "accelscope_instance_memory_used_bytes",
    TOTAL_MIB: "accelscope_instance_memory_total_bytes",
}
_LEFT_OUT = Absent(Reason.INVALID_DATA, "the route leaves the pod's metric out")
_TIMEOUTS_TO_WAIT = 3


class Pod(NamedTuple):
    """The pod that --instance names."""

    namespace: str
    name: str

    def is_(self, owner: Owner | Absent | None) -> bool:
        return isinstance(owner, Owner) and (owner.namespace, owner.pod) == self


class _View(NamedTuple):
    """The agent's answers on all three routes at one time."""

    responses: AgentResponses
    answer: Any  # The JSON from the pod's own route.


def ask_for(agent: AgentClient, pod: Pod) -> Any:
    """Fetches the JSON of the pod's own route, or returns why there is none."""
    route = f"/instances/{quote(pod.namespace, safe='')}/{quote(pod.name, safe='')}/metrics"
    return agent.get(route, json.loads, "JSON")


def compare_instance(
    readings: Readings, agent: AgentClient, pod: Pod, cards: list[Accelerator]
) -> list[ComparisonRow]:
    """Checks the pod's used memory, its cap and the capability gauge on each of its cards."""

    def view() -> _View | Absent:
        responses = read_responses(
            agent, utc_text(time.time()), _TIMEOUTS_TO_WAIT * readings.timeout
        )
        if isinstance(responses, Absent):
            return responses
        answer = ask_for(agent, pod)
        return answer if isinstance(answer, Absent) else _View(responses, answer)

    def once() -> list[ComparisonFinding]:
        before = view()
        manufacturers = dict.fromkeys(card.manufacturer for card in cards)
        listings = {
            manufacturer: readings.listing(manufacturer)[:2] for manufacturer in manufacturers
        }
        after = before if isinstance(before, Absent) else view()
        if isinstance(before, Absent) or isinstance(after, Absent):
            assert isinstance(after, Absent)
            subjects = (subject_of(card, AGENT).about(USED_MIB) for card in cards)
            return [ComparisonFinding(subject.row(ABSENT, why_text(after))) for subject in subjects]
        served = {card.id: card for card in after.responses.snapshot.accelerators}
        return [
            finding
            for card in (served.get(card.id, card) for card in cards)
            for finding in _card(pod, card, before, after, *listings[card.manufacturer])
        ]

    return read_until_settled(once)


def share_of(answer: Any, card_id: str) -> dict[str, Any] | None:
    """Returns the entry for one card in a pod's JSON."""
    shares = answer.get("accelerators") if isinstance(answer, dict) else None
    listed = shares if isinstance(shares, list) else ()
    return next((s for s in listed if isinstance(s, dict) and s.get("id") == card_id), None)


def _card(
    pod: Pod, card: Accelerator, before: _View, after: _View, tool: Tool, listing: ToolListing
) -> Iterator[ComparisonFinding]:
    subject = subject_of(card, tool.name)
    theirs = _tools_sum(pod, card, after.responses, tool, listing)
    first, last = (_figures(pod, card, view, USED_MIB) for view in (before, after))
    incomplete = None if isinstance(listing.processes, Absent) else listing.processes.incomplete
    is_fresh = before.responses.is_fresh and after.responses.is_fresh
    caveat = (
        incomplete.detail if incomplete else None if is_fresh else "the agent's reading is older"
    )
    for route in last:
        finding = downgraded(
            compare_sizes(subject.about(USED_MIB), first[route], last[route], theirs), caveat
        )
        row = finding.row
        ours, other = (
            int(v) // MIB if isinstance(v, int) else None for v in (row.ours, row.theirs)
        )
        row = row._replace(ours=ours, theirs=other, detail=f"{route}: {row.detail}")
        yield finding._replace(row=row, part=route)
    yield ComparisonFinding(_cap(pod, card, after))
    yield ComparisonFinding(
        _gauge(subject.about("measuresProcessMemory"), card, after.responses, theirs)
    )


def _figures(pod: Pod, card: Accelerator, view: _View, key: str) -> dict[str, int | Absent]:
    """Returns one of the pod's figures from each route, in bytes."""
    listed = (each for each in view.responses.instances if isinstance(each, dict))
    same = next((each for each in listed if (each.get("namespace"), each.get("name")) == pod), None)
    own = _figure(share_of(view.answer, card.id), key)
    series = view.responses.find(_SERIES[key], id=card.id, namespace=pod.namespace, pod=pod.name)
    return {
        _ROUTE: own,
        SNAPSHOT: _figure(share_of(same, card.id), key),
        METRICS: int(series.value) if series else own if isinstance(own, Absent) else _LEFT_OUT,
    }


def _figure(share: dict[str, Any] | None, key: str) -> int | Absent:
    if share and isinstance(share.get(key), int):
        return int(share[key]) * MIB
    try:
        why = (share or {})["absent"][key]
        return Absent(Reason(why["reason"]), str(why["detail"]))
    except (KeyError, TypeError, ValueError):
        return _LEFT_OUT


def _tools_sum(
    pod: Pod, card: Accelerator, responses: AgentResponses, tool: Tool, listing: ToolListing
) -> Size | Absent:
    """Sums the tool's sizes for the pod's pids, rounded up to MiB as the agent's sum is."""
    if tool.is_process_source:
        return OUR_SOURCE
    if isinstance(listing.cards, Absent) or isinstance(listing.processes, Absent):
        return next(part for part in listing if isinstance(part, Absent))
    cards = [c for c in responses.snapshot.accelerators if c.manufacturer == card.manufacturer]
    if (listed := matched(cards, listing).get(card.id)) is None:
        return Absent(Reason.UNSUPPORTED, "it does not list the card")
    pids = {row.pid for row in processes_of(card) if pod.is_(row.owner)}
    if not pids:
        return Absent(Reason.UNSUPPORTED, "the pod has no process on the card to look up")
    elsewhere = {row.pid for each in cards if each.id != card.id for row in processes_of(each)}
    if tool.sums_over_cards and pids & elsewhere:
        return Absent(Reason.UNSUPPORTED, "it sums a process over its cards")
    rows = (r for r in listing.processes.rows if listed.key in r.cards or not r.cards)
    size = added(row.memory_used for row in rows if row.pid in pids)
    if isinstance(size, Absent):
        return size
    shown, least, most = (-(-each // MIB) * MIB for each in (size[0], *size[2:]))
    return Size(shown, MIB, least, most)


def _cap(pod: Pod, card: Accelerator, view: _View) -> ComparisonRow:
    """Compares the pod's cap on each route with the agent's ledger, since no tool shows a cap."""
    subject = subject_of(card, AGENT).about(TOTAL_MIB)
    totals = _figures(pod, card, view, TOTAL_MIB)
    if isinstance(own := totals[_ROUTE], Absent):
        return subject.row(ABSENT, why_text(own))
    mode = (share_of(view.answer, card.id) or {}).get("mode")
    slices = () if isinstance(card.slices, Absent) else card.slices
    caps = [each.memory_limit_bytes for each in slices if pod.is_(each.owner)]
    if not caps and mode != "Sliced":
        return subject.row(NO_SECOND_SOURCE, f"the pod holds no slice (mode {mode})", own // MIB)
    cap = -(-sum(caps) // MIB)
    holds = mode == "Sliced" and set(totals.values()) == {cap * MIB}
    shown = ", ".join("none" if isinstance(t, Absent) else str(t // MIB) for t in totals.values())
    detail = f"the mode is {mode}; the routes give {shown} MiB, and the pod's slices have {cap} MiB"
    return subject.row(AGREES if holds else DISAGREES, detail, own // MIB, cap)


def _gauge(
    subject: ComparedSubject, card: Accelerator, responses: AgentResponses, theirs: Size | Absent
) -> ComparisonRow:
    gauge = responses.find(GAUGE, id=card.id, entry_point="memory")
    if gauge is None:
        return subject.row(DISAGREES, "the gauge has no series")
    if gauge.value != 1:
        why = card.measures_process_memory
        why = why if isinstance(why, Absent) else Absent(Reason.INVALID_DATA, "the gauge is 0")
        return without_ours(subject, why, None if isinstance(theirs, Absent) else True)
    if isinstance(theirs, Absent):
        return subject.row(NO_SECOND_SOURCE, f"{subject.source}: {theirs.detail}", True)
    if not theirs.most_bytes:
        return subject.row(NO_SECOND_SOURCE, f"{subject.source} has no row for the pod", True)
    return subject.row(AGREES, f"the gauge is 1, and {subject.source} has the metric", True, True)

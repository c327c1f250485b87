"""Builds the Fleet view: every node's cards, the free ones first, and who holds the others."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from accelscope.agent.web.context import LOCAL, Machine, View, ViewContext, link
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault_of, issues_of
from accelscope.model.snapshot import Accelerator, BackendState, Process, label_of
from accelscope.model.usage import Usage, sum_up
from accelscope.selection import availability
from accelscope.selection.availability import Availability, availability_of
from accelscope.views.cells import FAULTS
from accelscope.views.wording import IssueText, claim_texts, owner_text, troubles

LIVE_REFRESH_SECONDS = 2
# A larger page takes longer to make, so it is asked for less often.
_CARDS_PER_SECOND = 80
_LEAST_IDLE_SECONDS = 300  # As in the history's sums.
_STATES = {
    availability.FREE: ("Free", "good"),
    availability.PARTLY_FREE: ("Part free", "good"),
    availability.IN_USE: ("In use", "plain"),
    availability.UNKNOWN: ("Unknown", "unknown"),
    availability.UNAVAILABLE: ("Unusable", "bad"),
}


class CardUser(NamedTuple):
    """One user's processes on a card, in one job, pod or container."""

    user: str
    owner: str | None
    programs: list[str]
    usage: Usage
    idle_seconds: float | None  # None unless all of its processes have long been idle.


class FleetRow(NamedTuple):
    """A card, with what the page says about it."""

    card: Accelerator
    label: str
    url: str
    availability: Availability
    state: str
    tone: str
    holders: list[CardUser]
    troubles: list[IssueText]
    remarks: list[str]

    @property
    def is_free(self) -> bool:
        return self.availability.state == availability.FREE

    @property
    def is_held_idle(self) -> bool:
        return any(holder.idle_seconds for holder in self.holders)


class NodeRows(NamedTuple):
    """A node, its cards in the page's order, and why some of their figures are absent."""

    machine: Machine
    rows: list[FleetRow]
    reasons: list[Absent]

    @property
    def free(self) -> int:
        return sum(row.is_free for row in self.rows)

    @property
    def problems(self) -> list[str]:
        """Describes each backend that may be hiding cards."""
        snapshot = self.machine.snapshot
        backends = () if isinstance(snapshot, Absent) else snapshot.backends
        return [
            f"The {backend.name} backend is {backend.state}: {backend.detail}"
            for backend in backends
            if backend.reason and (backend.state is BackendState.FAILED or not self.rows)
        ]

    @property
    def is_unreachable(self) -> bool:
        why = self.machine.snapshot
        return isinstance(why, Absent) and why.reason is not Reason.NO_BASELINE


def fleet_view(context: ViewContext) -> View:
    nodes = [node for node in map(_node_rows, context.machines) if _is_shown(node, context)]
    nodes.sort(key=lambda node: (not node.rows, -node.free, not _has_free_part(node)))
    rows = [row for node in nodes for row in node.rows]
    values: dict[str, object] = {
        "nodes": nodes,
        "cards": len(rows),
        "states": Counter(row.availability.state for row in rows),
        "held_idle": sum(row.is_held_idle for row in rows),
        "troubled": sum(row.tone == "bad" or bool(issues_of(row.card)) for row in rows),
        "unreachable": sum(node.is_unreachable for node in nodes),
    }
    return View("fleet.html", values, max(LIVE_REFRESH_SECONDS, len(rows) // _CARDS_PER_SECOND))


def card_row(machine: Machine, card: Accelerator) -> FleetRow:
    verdict, holders, found = availability_of(card), _holders(card), troubles(card)
    state, tone = _STATES[verdict.state]
    remarks = claim_texts(card)
    if fault := fault_of(card):
        state = FAULTS.get(fault.reason, "no reading").capitalize()
        is_harmless = fault.reason in (Reason.SUSPENDED, Reason.NOT_REQUESTED, Reason.NO_BASELINE)
        tone = "unknown" if is_harmless else "bad"
        remarks += [] if found else [fault.detail]
    elif isinstance(card.processes, Absent):
        remarks.append(f"its processes could not be read: {card.processes.detail}")
    elif card.processes_incomplete:
        remarks.append(f"it may have more processes: {card.processes_incomplete.detail}")
    is_explained = remarks or (found if tone == "bad" else holders)
    if verdict.why and (verdict.state == availability.PARTLY_FREE or not is_explained):
        remarks.append(verdict.why)
    url = link("card", node=machine.key, id=card.id)
    return FleetRow(card, label_of(card), url, verdict, state, tone, holders, found, remarks)


def idle_seconds_of(processes: list[Process]) -> float | None:
    """Returns how long all these processes have been idle, if that is known and long."""
    times = [p.idle_seconds for p in processes if not isinstance(p.idle_seconds, Absent)]
    is_long = len(times) == len(processes) and min(times) >= _LEAST_IDLE_SECONDS
    return min(times) if is_long else None


def reasons_among(*figures: object) -> list[Absent]:
    return list(dict.fromkeys(figure for figure in figures if isinstance(figure, Absent)))


def _holders(card: Accelerator) -> list[CardUser]:
    groups: dict[tuple[str, str | None], list[Process]] = {}
    for process in () if isinstance(card.processes, Absent) else card.processes:
        owner = process.owner
        place = None if owner is None or isinstance(owner, Absent) else owner_text(owner)
        user = process.user if isinstance(process.user, str) else f"pid {process.pid}"
        groups.setdefault((user, place), []).append(process)
    holders = [
        CardUser(
            user,
            place,
            sorted({process.name for process in processes if isinstance(process.name, str)}),
            sum_up(user, [(card, process) for process in processes]),
            idle_seconds_of(processes),
        )
        for (user, place), processes in groups.items()
    ]
    return sorted(holders, key=_memory_of, reverse=True)


def _memory_of(holder: CardUser) -> int:
    memory = holder.usage.memory_used_bytes
    return -1 if isinstance(memory, Absent) else memory


def _node_rows(machine: Machine) -> NodeRows:
    rows = [card_row(machine, card) for card in machine.cards]
    # Within a state the machine's own order stays, so that rows do not jump about with the load.
    rows.sort(key=lambda row: availability.STATES.index(row.availability.state))
    shown: list[object] = []
    for row in rows:
        card = row.card
        shown += [card.memory_used_bytes, card.memory_total_bytes, card.cores_utilization_percent]
        shown += [card.temperature_celsius, card.power_usage_watts, card.unhealthy]
        shown += [holder.usage.memory_used_bytes for holder in row.holders]
    return NodeRows(machine, rows, reasons_among(*shown))


def _has_free_part(node: NodeRows) -> bool:
    return any(row.availability.state == availability.PARTLY_FREE for row in node.rows)


def _is_shown(node: NodeRows, context: ViewContext) -> bool:
    """Hides a machine with no cards if it only serves the page for other nodes."""
    is_only_a_server = node.machine.key == LOCAL and len(context.machines) > 1
    return not is_only_a_server or bool(node.rows or node.problems)

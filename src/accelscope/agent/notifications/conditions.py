"""Finds the conditions that hold on a node, and decides whether an earlier one has ended.

A condition has ended only if a reading shows that. One that cannot be observed goes on.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from accelscope.agent.notifications.state import ConditionKey, ExpectedCard, IdleProcess
from accelscope.history.idle import idleness
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault_of, is_health_current, why_unhealthy
from accelscope.model.snapshot import Accelerator, Process, Snapshot, label_of
from accelscope.model.units import counted, epoch_seconds, exact_sizes, size
from accelscope.model.usage import LEAST_CONTEXT_BYTES, owner_of

NODE, HISTORY, LOST, UNHEALTHY, IDLE = "node", "history", "lost", "unhealthy", "idle"
MEMORY_CAP, CORES_CAP = "memory_cap", "cores_cap"
# How long a condition must last before it is announced, if one reading does not prove it.
CONFIRM_SECONDS = 10.0
CONFIRM_CORES_SECONDS = 60.0  # A compute cap holds on average, not in every reading.
_BROKEN = (Reason.TIMED_OUT, Reason.CRASHED, Reason.DRIVER_ERROR, Reason.VERSION_MISMATCH)
# The driver is starting, is released after SIGHUP, or is late, so its cards may yet be listed.
_LISTING_LATER = (Reason.NO_BASELINE, Reason.NOT_REQUESTED, Reason.STALE)
# These hide the same processes in every reading, so not one that was listed before.
_ALWAYS_HIDDEN = (Reason.PERMISSION, Reason.OTHER_NAMESPACE, Reason.NOT_REQUESTED)
_MOST_PROCESSES_NAMED = 10


class NodeStatus(NamedTuple):
    """What is known about a node at one moment. With no snapshot and no outage, nothing is."""

    node: str
    name: str  # For people.
    snapshot: Snapshot | None = None
    outage: str | None = None  # Why the node gives no readings.
    history: bool | str | None = None  # True while it is kept, or why it stopped. None is unknown.
    is_this_agent: bool = False  # A node that is this agent itself, and is not reviewed twice.


class Condition(NamedTuple):
    """Something that needs attention, with the words for its two messages."""

    title: str
    detail: str
    end_title: str
    type: str = "failure"
    confirm_seconds: float = 0.0
    holders: tuple[IdleProcess, ...] = ()


class ConditionFinder:
    """Finds the conditions that a node's status shows, and those that it proves to have ended.

    `known` gains the cards that it shows.

    Cards are matched by slot, because a card that is lost when the agent starts has no UUID, and
    because a replacement ends the old card's conditions.
    """

    def __init__(
        self, status: NodeStatus, known: dict[str, ExpectedCard], idle_after: float
    ) -> None:
        self._status = status
        self._known = known
        self._idle_after = idle_after
        self._cards: dict[str, list[Accelerator]] = {}  # Several chips may share a slot.
        for card in status.snapshot.accelerators if status.snapshot else ():
            self._cards.setdefault(self._slot_of(card), []).append(card)
        self._moved = self._remember_cards()

    def _slot_of(self, card: Accelerator) -> str:
        if isinstance(card.bus_address, str):
            return card.bus_address
        same = (
            slot
            for slot, known in self._known.items()
            if known.id == card.id or (fault_of(card) and known.label == label_of(card))
        )
        return next(same, card.id)

    def _remember_cards(self) -> dict[str, str]:
        """Updates the known cards, and returns the new slot of each card that has left its old."""
        slots = {card.id: slot for slot, cards in self._cards.items() for card in cards}
        for slot, (card, *_) in self._cards.items():
            if slot not in self._known or not fault_of(card):
                self._known[slot] = ExpectedCard(card.id, label_of(card))
        return {
            old: slots[known.id]
            for old, known in self._known.items()
            if old not in self._cards and known.id in slots
        }

    def conditions(self) -> dict[ConditionKey, Condition]:
        """Returns the conditions that the status shows."""
        return dict([*self._of_node(), *self._of_cards(), *self._of_slices(), *self._of_idlers()])

    def has_ended(self, key: ConditionKey) -> bool:
        """Whether the status proves the end of a condition that it does not show."""
        if key.kind in (NODE, IDLE):  # An idle owner also has its holders to outlast.
            return self._status.snapshot is not None or self._status.is_this_agent
        if key.kind == HISTORY:
            return self._status.history is True
        cards = self._cards_in(key.slot)
        return bool(cards) and all(_is_clear_of(key, card) for card in cards)

    def may_still_idle(self, holder: IdleProcess) -> bool:
        """Whether the process has been seen neither to work nor to leave its card.

        Its `idle_seconds` is not asked, since that starts again when an agent restarts.
        """
        cards = self._cards_in(holder.slot)
        for card in cards:
            if isinstance(card.processes, Absent):
                return True
            same = [process for process in card.processes if _is_same(holder, process)]
            if any(idleness(card, process) is not False for process in same):
                return True
            gap = card.processes_incomplete
            if not same and gap and gap.reason not in _ALWAYS_HIDDEN:
                return True
        return not cards

    def _cards_in(self, slot: str) -> list[Accelerator]:
        return self._cards.get(self._moved.get(slot, slot), [])

    def _key(self, kind: str, slot: str = "", subject: str = "") -> ConditionKey:
        return ConditionKey(self._status.node, kind, slot, subject)

    def _of_node(self) -> Iterator[tuple[ConditionKey, Condition]]:
        name, outage, history = self._status.name, self._status.outage, self._status.history
        if outage is not None:
            titles = f"{name} has stopped answering", f"{name} answers again"
            yield (
                self._key(NODE),
                Condition(titles[0], outage, titles[1], confirm_seconds=CONFIRM_SECONDS),
            )
        if isinstance(history, str):
            detail = f"{history}\nMonitoring goes on, but usage is not being recorded."
            titles = f"{name}: the history has stopped", f"{name}: the history is kept again"
            yield self._key(HISTORY), Condition(titles[0], detail, titles[1])

    def _of_cards(self) -> Iterator[tuple[ConditionKey, Condition]]:
        snapshot = self._status.snapshot
        if snapshot is None:
            return
        is_list_final = not any(backend.reason in _LISTING_LATER for backend in snapshot.backends)
        for slot, known in self._known.items():
            subject = f"{self._status.name}: card {known.label}"
            about, back = f"Card: {known.id} in {slot}", f"{subject} answers again"
            if is_list_final and not self._cards_in(slot):
                detail = f"The card is no longer listed.\n{about}"
                lost = Condition(f"{subject} is lost", detail, back, "failure", CONFIRM_SECONDS)
                yield self._key(LOST, slot), lost
            for card in self._cards.get(slot, ()):
                fault, damage = fault_of(card), why_unhealthy(card)
                if fault and fault.reason is Reason.DEVICE_LOST:
                    detail = f"{damage or fault.detail}\n{about}"
                    yield self._key(LOST, slot), Condition(f"{subject} is lost", detail, back)
                elif fault and fault.reason in _BROKEN:
                    lines = filter(None, (f"{fault.reason}: {fault.detail}", damage, about))
                    title = f"{subject} does not answer"
                    lost = Condition(title, "\n".join(lines), back, "failure", CONFIRM_SECONDS)
                    yield self._key(LOST, slot), lost
                elif damage and not fault:
                    title, end = f"{subject} is unhealthy", f"{subject} reports no fault any more"
                    yield self._key(UNHEALTHY, slot), Condition(title, f"{damage}\n{about}", end)

    def _of_slices(self) -> Iterator[tuple[ConditionKey, Condition]]:
        for slot, card in self._each_card():
            for one in () if isinstance(card.slices, Absent) else card.slices:
                over = []
                if one.memory_over_limit is True and isinstance(one.memory_used_bytes, int):
                    used, cap = exact_sizes(one.memory_used_bytes, one.memory_limit_bytes)
                    over.append((MEMORY_CAP, "memory", used, cap, 0.0))
                if one.cores_over_limit is True:
                    used, cap = f"{one.cores_utilization_percent}%", f"{one.cores_limit_percent}%"
                    over.append((CORES_CAP, "compute", used, cap, CONFIRM_CORES_SECONDS))
                subject = f"{self._status.name}: slice {one.name}"
                for kind, what, used, cap, confirm in over:
                    condition = Condition(
                        f"{subject} is over its {what} cap",
                        f"It uses {used} of card {label_of(card)}, and its cap is {cap}.",
                        f"{subject} is no longer over its {what} cap",
                        "warning",
                        confirm,
                    )
                    yield self._key(kind, slot, one.name), condition

    def _of_idlers(self) -> Iterator[tuple[ConditionKey, Condition]]:
        """Yields one condition for each owner, so that a job on eight cards makes one message."""
        idlers: defaultdict[str, list[tuple[IdleProcess, str]]] = defaultdict(list)
        for slot, card in self._each_card():
            for process in () if isinstance(card.processes, Absent) else card.processes:
                seconds = process.idle_seconds
                is_long = isinstance(seconds, (int, float)) and seconds >= self._idle_after
                if is_long and _holds_memory(process) and idleness(card, process) is True:
                    holder = IdleProcess(slot, process.pid, _text(process.start_time))
                    idlers[_owner_name(process)].append((holder, _idle_line(card, process)))
        for owner, rows in idlers.items():
            lines = [line for _, line in rows[:_MOST_PROCESSES_NAMED]]
            if more := len(rows) - len(lines):
                lines.append(f"And {more} more.")
            subject = f"{self._status.name}: {owner}"
            condition = Condition(
                f"{subject} holds memory idle",
                "\n".join(lines),
                f"{subject} no longer holds memory idle",
                "warning",
                holders=tuple(holder for holder, _ in rows),
            )
            yield self._key(IDLE, subject=owner), condition

    def _each_card(self) -> Iterator[tuple[str, Accelerator]]:
        return ((slot, card) for slot, cards in self._cards.items() for card in cards)


def duration_in_words(seconds: float) -> str:
    """Returns a duration in the largest unit of which it has at least two."""
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(int(seconds // length), unit)
    return counted(int(max(seconds, 0)), "second")


def _is_clear_of(key: ConditionKey, card: Accelerator) -> bool:
    if fault := fault_of(card):
        # If the driver could suspend the card, the card answers.
        return key.kind == LOST and fault.reason is Reason.SUSPENDED
    if key.kind == LOST:
        return True
    if key.kind == UNHEALTHY:
        return is_health_current(card)
    if isinstance(card.slices, Absent):
        return False
    verdicts = (
        one.memory_over_limit if key.kind == MEMORY_CAP else one.cores_over_limit
        for one in card.slices
        if one.name == key.subject
    )
    return all(verdict is False or verdict is None for verdict in verdicts)


def _holds_memory(process: Process) -> bool:
    """Whether a process is worth a message. A display server or a monitor is idle by design."""
    memory = process.memory_used_bytes
    is_small = isinstance(memory, int) and memory < LEAST_CONTEXT_BYTES
    return not is_small and process.kinds != ("graphics",)


def _is_same(holder: IdleProcess, process: Process) -> bool:
    started = _text(process.start_time)
    is_reused = bool(started and holder.started) and not _is_same_start(started, holder.started)
    return process.pid == holder.pid and not is_reused


def _is_same_start(one: str, other: str) -> bool:
    """Start times are derived from the time of boot, which moves when the clock is corrected."""
    first, second = epoch_seconds(one), epoch_seconds(other)
    return first is None or second is None or abs(first - second) < 60


def _owner_name(process: Process) -> str:
    user = f"user {process.user}" if isinstance(process.user, str) else "an unknown user"
    for grouping in ("pod", "job", "container"):
        if isinstance(name := owner_of(grouping, process)[1], str):
            return f"pod {name}" if grouping == "pod" else f"{grouping} {name} of {user}"
    return user


def _idle_line(card: Accelerator, process: Process) -> str:
    memory, seconds = process.memory_used_bytes, process.idle_seconds
    assert isinstance(seconds, (int, float))
    name = f" ({process.name})" if isinstance(process.name, str) else ""
    amount = size(memory) if isinstance(memory, int) else "an unmeasured amount"
    return (
        f"Process {process.pid}{name} holds {amount} on card {label_of(card)}, "
        f"and has been idle for {duration_in_words(seconds)}."
    )


def _text(value: str | Absent) -> str:
    return value if isinstance(value, str) else ""

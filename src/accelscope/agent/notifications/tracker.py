"""Turns the nodes' statuses into one message when a condition starts and one when it ends."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection

from accelscope.agent.notifications.conditions import (
    IDLE,
    Condition,
    ConditionFinder,
    NodeStatus,
    duration_in_words,
)
from accelscope.agent.notifications.state import (
    THIS_MACHINE,
    ConditionKey,
    Ended,
    Message,
    NotifierState,
    Ongoing,
)

# How long a condition must stay away before it has ended: the first time, and after each relapse.
CLEAR_SECONDS = (20.0, 600.0, 3600.0)
RELAPSE_SECONDS = 3600.0  # A condition that is back this soon after its end is flapping.


class ConditionTracker:
    """Updates the state's conditions from statuses. It is not thread-safe."""

    def __init__(
        self,
        state: NotifierState,
        idle_after: float,
        clock: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self._state = state
        self._idle_after = idle_after
        self._clock = clock
        self._wall_clock = wall_clock
        # By node: since when each unannounced condition holds, and each announced one does not.
        self._seen_since: dict[str, dict[ConditionKey, float]] = {}
        self._clear_since: dict[str, dict[ConditionKey, float]] = {}

    def keep_only(self, nodes: Collection[str], scope: str) -> None:
        """Forgets the nodes that are no longer watched, and the cards that other flags chose."""
        state = self._state
        if scope != state.scope:
            state.scope = scope
            state.cards.pop(THIS_MACHINE, None)
        state.cards = {node: cards for node, cards in state.cards.items() if node in nodes}
        state.ongoing = {key: one for key, one in state.ongoing.items() if key.node in nodes}

    def review(self, status: NodeStatus) -> list[Message]:
        """Returns the messages that this status calls for."""
        known = self._state.cards.setdefault(status.node, {})
        finder = ConditionFinder(status, known, self._idle_after)
        conditions = finder.conditions()
        return self._starts(status.node, finder, conditions) + self._ends(
            status.node, finder, conditions
        )

    def _starts(
        self, node: str, finder: ConditionFinder, conditions: dict[ConditionKey, Condition]
    ) -> list[Message]:
        now, ongoing, messages = self._clock(), self._state.ongoing, []
        # A hung card is stale and timed out by turns, so only proof of an end resets the wait.
        seen = self._seen_since[node] = {
            key: since
            for key, since in self._seen_since.get(node, {}).items()
            if key in conditions or not finder.has_ended(key)
        }
        for key, condition in conditions.items():
            if key.kind == IDLE and key not in ongoing:
                # A process's owner may get its name late, or lose it for a while.
                alike = (o for k, o in ongoing.items() if k[:2] == key[:2])
                told = {holder[:2] for one in alike for holder in one.holders}
                if all(holder[:2] in told for holder in condition.holders):
                    continue
            if key not in ongoing:
                if now - seen.setdefault(key, now) < condition.confirm_seconds:
                    continue
                del seen[key]
                ongoing[key] = self._started(key, condition)
                messages.append(ongoing[key].start)
            holders = ongoing[key].holders
            holders += [holder for holder in condition.holders if holder not in holders]
        return messages

    def _started(self, key: ConditionKey, condition: Condition) -> Ongoing:
        now, detail = self._wall_clock(), condition.detail
        before = self._state.ended.pop(key, None)
        relapses = 0
        if before and now - before.time < RELAPSE_SECONDS and key.kind != IDLE:
            relapses = before.relapses + 1
            wait = duration_in_words(_clear_seconds(relapses))
            detail += f"\nThis keeps coming back, so it ends only after {wait} without it."
        start = Message(condition.title, detail, condition.type, now)
        return Ongoing(start, condition.end_title, relapses)

    def _ends(
        self, node: str, finder: ConditionFinder, conditions: dict[ConditionKey, Condition]
    ) -> list[Message]:
        now, state, messages = self._clock(), self._state, []
        before = self._clear_since.get(node, {})
        clear = self._clear_since[node] = {}
        for key, ongoing in [item for item in state.ongoing.items() if item[0].node == node]:
            ongoing.holders = list(filter(finder.may_still_idle, ongoing.holders))
            if key in conditions or ongoing.holders or not finder.has_ended(key):
                continue
            clear[key] = before.get(key, now)
            if (waited := now - clear[key]) >= _clear_seconds(ongoing.relapses):
                del clear[key], state.ongoing[key]
                today = self._wall_clock()
                lasted = duration_in_words(today - waited - ongoing.start.time)
                body = f"The end was seen {lasted} after the message: {ongoing.start.title}."
                messages.append(Message(ongoing.end_title, body, "success", today))
                state.ended = {
                    k: ended
                    for k, ended in state.ended.items()
                    if today - ended.time < RELAPSE_SECONDS
                } | {key: Ended(today, ongoing.relapses)}
        return messages


def _clear_seconds(relapses: int) -> float:
    return CLEAR_SECONDS[min(max(relapses, 0), len(CLEAR_SECONDS) - 1)]

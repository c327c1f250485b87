"""Logs a line when the agent, a backend or a card changes state."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from accelscope.agent.responses import Responses
from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import json_keys
from accelscope.model.health import fault_of, is_health_current, issues_of
from accelscope.model.snapshot import Accelerator, BackendState, Owner, label_of

_HIDING_REASONS = (Reason.PERMISSION, Reason.OTHER_NAMESPACE)
_FINE = ""
_READY = "ready"
_GOOD = (_FINE, _READY, BackendState.OK)
SETTLE_SECONDS = 10.0
# A subject, its state, and the line to log. Only a new state is logged, not a new detail.
_SubjectState = tuple[str, str, str]


class StateLogger:
    """Remembers each subject's state, and logs the changes.

    A new problem is logged at once. Any other change must last SETTLE_SECONDS first, because a slow
    card's state flaps.
    """

    def __init__(
        self, log: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._log = log
        self._clock = clock
        self._states: dict[str, str] = {}
        self._problems: set[tuple[str, str]] = set()  # Logged since their subject last recovered.
        self._changed_at: dict[tuple[str, str], float] = {}
        self._logged_once: set[str] = set()
        self._issue_codes: dict[str, set[str]] = {}  # Every code that each card has had.

    def review(self, responses: Responses) -> None:
        """Logs what has changed since the last call."""
        now, before, self._changed_at = self._clock(), self._changed_at, {}
        for subject, state, line in (*_subject_states(responses), *self._issue_states(responses)):
            if self._states.get(subject, _FINE) == state:
                continue
            change = (subject, state)
            since = before.get(change, now)
            must_settle = subject in self._states and (state in _GOOD or change in self._problems)
            if must_settle and now < since + SETTLE_SECONDS:
                self._changed_at[change] = since
                continue
            if state in _GOOD:
                self._problems = {problem for problem in self._problems if problem[0] != subject}
            else:
                self._problems.add(change)
            self._states[subject] = state
            self._log(line)
        # What is hidden comes and goes with processes, so each kind is logged only once.
        for card in responses.cards:
            for what, why in _hidden_data(card):
                if (subject := f"{what} on {card.manufacturer} cards") not in self._logged_once:
                    self._logged_once.add(subject)
                    self._log(f"cannot see {subject} ({_reason_text(why)})")

    def _issue_states(self, responses: Responses) -> Iterator[_SubjectState]:
        for card in responses.cards:
            name, issues = _name(card), issues_of(card)
            # Faults are listed first, so of two issues with one code the more severe is kept.
            current = {issue.code: issue for issue in reversed(issues)}
            codes = self._issue_codes.setdefault(card.id, set())
            codes.update(current)
            for code in sorted(codes):
                subject = f"{card.id} issue {code}"
                if issue := current.get(code):
                    line = f"{name} has a {issue.severity} ({code}: {issue.detail})"
                    yield subject, issue.severity, line
                elif is_health_current(card):
                    yield subject, _FINE, f"{name} no longer has the issue {code}"


def _subject_states(responses: Responses) -> Iterator[_SubjectState]:
    if why := responses.why_not_ready:
        yield (
            "agent",
            f"{'feed' if responses.outage else 'cards'} {why.reason}",
            f"not ready ({_reason_text(why)})",
        )
    else:
        yield "agent", _READY, "ready"
    if responses.outage or responses.snapshot is None:
        return
    for backend in responses.snapshot.backends:
        line = f"the {backend.name} backend is {backend.state}"
        if backend.state is BackendState.NOT_PRESENT:
            yield backend.name, _FINE, line
        elif backend.reason is None:
            yield backend.name, backend.state, line
        else:
            state = f"{backend.state} {backend.reason}"
            yield backend.name, state, f"{line} ({backend.reason}: {backend.detail})"
    for card in responses.cards:
        yield from _card_states(card)
    limit = responses.options.max_workloads
    rows = sum(len(c.processes) for c in responses.cards if not isinstance(c.processes, Absent))
    if rows > limit and responses.workloads.over_limit:
        yield "limit", "over", f"over --max-workloads {limit}: the smallest are summed as `other`"
    else:
        yield "limit", _FINE, f"within --max-workloads {limit} again"


def _card_states(card: Accelerator) -> Iterator[_SubjectState]:
    name = _name(card)
    if fault := fault_of(card):
        yield card.id, fault.reason, f"{name} is not read ({_reason_text(fault)})"
    else:
        yield card.id, _FINE, f"{name} is read again"
    if card.unhealthy is True:
        yield f"{card.id} health", "unhealthy", f"{name} is unhealthy"
    elif is_health_current(card):
        verdict = "is healthy again" if card.unhealthy is False else "reports no fault any more"
        yield f"{card.id} health", _FINE, f"{name} {verdict}"
    if not isinstance(card.error_events, Absent):
        for event in card.error_events:
            yield f"{card.id} {event.code}", "seen", f"{name} reported error event {event.code}"


def _hidden_data(card: Accelerator) -> Iterator[tuple[str, Absent]]:
    """Yields what permissions or namespaces hide on a card, each with the reason."""
    if fault_of(card):
        return
    for name, key in json_keys(Accelerator).items():
        if isinstance(why := getattr(card, name), Absent) and why.reason in _HIDING_REASONS:
            yield "every process" if name == "processes_incomplete" else key, why
    for process in () if isinstance(card.processes, Absent) else card.processes:
        owner = process.owner
        for part in (owner.pod, owner.container) if isinstance(owner, Owner) else (owner,):
            if isinstance(part, Absent) and part.reason in _HIDING_REASONS:
                yield "the owner of every process", part


def _name(card: Accelerator) -> str:
    return f"card {label_of(card)} ({card.id})"


def _reason_text(why: Absent) -> str:
    return f"{why.reason}: {why.detail}"

"""A log line when a state changes, and none while it stays."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from accelscope.agent.responses import Responses
from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import json_keys
from accelscope.model.health import fault_of, is_health_current, issues_of
from accelscope.model.snapshot import Accelerator, BackendState, Owner, label_of

_HIDING = (Reason.PERMISSION, Reason.OTHER_NAMESPACE)
_FINE = ""
_READY = "ready"
_GOOD = (_FINE, _READY, BackendState.OK)
SETTLE_SECONDS = 10.0
# A subject, its state, and the line that announces it. A detail may change while a state stays.
_Finding = tuple[str, str, str]


class StateLogger:
    """New trouble is logged at once. Any other change must hold first, since a slow card flaps."""

    def __init__(
        self, log: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._log = log
        self._clock = clock
        self._states: dict[str, str] = {}
        self._troubles: set[tuple[str, str]] = set()  # Logged since their subject last recovered.
        self._changed_at: dict[tuple[str, str], float] = {}
        self._told_of: set[str] = set()
        self._issue_codes: dict[str, set[str]] = {}  # All that each card has had.

    def review(self, edition: Responses) -> None:
        now, before, self._changed_at = self._clock(), self._changed_at, {}
        for subject, state, line in (*_findings(edition), *self._issue_findings(edition)):
            if self._states.get(subject, _FINE) == state:
                continue
            change = (subject, state)
            since = before.get(change, now)
            must_hold = subject in self._states and (state in _GOOD or change in self._troubles)
            if must_hold and now < since + SETTLE_SECONDS:
                self._changed_at[change] = since
                continue
            if state in _GOOD:
                self._troubles = {trouble for trouble in self._troubles if trouble[0] != subject}
            else:
                self._troubles.add(change)
            self._states[subject] = state
            self._log(line)
        # These come and go with processes, so each is said once.
        for card in edition.cards:
            for what, why in _hidden(card):
                if (subject := f"{what} on {card.manufacturer} cards") not in self._told_of:
                    self._told_of.add(subject)
                    self._log(f"cannot see {subject} ({_because(why)})")

    def _issue_findings(self, edition: Responses) -> Iterator[_Finding]:
        for card in edition.cards:
            name, issues = _name(card), issues_of(card)
            # Faults come first, so the graver of two issues with one code is the one that stays.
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


def _findings(edition: Responses) -> Iterator[_Finding]:
    if why := edition.why_not_ready:
        yield (
            "agent",
            f"{'feed' if edition.outage else 'cards'} {why.reason}",
            f"not ready ({_because(why)})",
        )
    else:
        yield "agent", _READY, "ready"
    if edition.outage or edition.snapshot is None:
        return
    for backend in edition.snapshot.backends:
        line = f"the {backend.name} backend is {backend.state}"
        if backend.state is BackendState.NOT_PRESENT:
            yield backend.name, _FINE, line
        elif backend.reason is None:
            yield backend.name, backend.state, line
        else:
            state = f"{backend.state} {backend.reason}"
            yield backend.name, state, f"{line} ({backend.reason}: {backend.detail})"
    for card in edition.cards:
        yield from _card_findings(card)
    limit = edition.contents.max_workloads
    rows = sum(len(c.processes) for c in edition.cards if not isinstance(c.processes, Absent))
    if rows > limit and edition.workloads.over_limit:
        yield "limit", "over", f"over --max-workloads {limit}: the smallest are summed as `other`"
    else:
        yield "limit", _FINE, f"within --max-workloads {limit} again"


def _card_findings(card: Accelerator) -> Iterator[_Finding]:
    name = _name(card)
    if fault := fault_of(card):
        yield card.id, fault.reason, f"{name} is not read ({_because(fault)})"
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


def _hidden(card: Accelerator) -> Iterator[tuple[str, Absent]]:
    if fault_of(card):
        return
    for name, key in json_keys(Accelerator).items():
        if isinstance(why := getattr(card, name), Absent) and why.reason in _HIDING:
            yield "every process" if name == "processes_incomplete" else key, why
    for process in () if isinstance(card.processes, Absent) else card.processes:
        owner = process.owner
        for part in (owner.pod, owner.container) if isinstance(owner, Owner) else (owner,):
            if isinstance(part, Absent) and part.reason in _HIDING:
                yield "the owner of every process", part


def _name(card: Accelerator) -> str:
    return f"card {label_of(card)} ({card.id})"


def _because(why: Absent) -> str:
    return f"{why.reason}: {why.detail}"

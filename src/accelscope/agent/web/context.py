"""Defines what a view is given, and what it returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlencode

from accelscope.history.answers import History
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.model.times import checked_time

LOCAL = ""  # The key of the node that serves the page.


class Machine(NamedTuple):
    """A node as the page knows it."""

    key: str  # Names the node in a URL.
    snapshot: Snapshot | Absent
    history: History | None
    last_answer: float | None = None  # When it last gave a snapshot, in Unix time.
    history_stopped: str | None = None

    @property
    def title(self) -> str:
        if isinstance(self.snapshot, Absent):
            return self.key or "this machine"
        return self.snapshot.node

    @property
    def is_recording(self) -> bool:
        return isinstance(self.snapshot, Snapshot) and self.snapshot.source != "live"

    @property
    def cards(self) -> tuple[Accelerator, ...]:
        return () if isinstance(self.snapshot, Absent) else self.snapshot.accelerators


def distinct(machines: Iterable[Machine]) -> list[Machine]:
    """Leaves out each machine that repeats an earlier one.

    The same nodes file is often copied to every node, so it names the agent that reads it.
    """
    kept: dict[object, Machine] = {}
    for machine in machines:
        is_live = isinstance(machine.snapshot, Snapshot) and not machine.is_recording
        identity = (machine.title, frozenset(card.id for card in machine.cards))
        kept.setdefault(identity if is_live else machine.key, machine)
    return list(kept.values())


class PageError(Exception):
    """The view cannot be shown. The message says why."""

    def __init__(self, status: HTTPStatus, why: str) -> None:
        super().__init__(why)
        self.status = status


class ViewContext(NamedTuple):
    """The nodes, the request's parameters and the time of the request."""

    machines: list[Machine]
    parameters: Mapping[str, str]
    now: float

    def choice(self, name: str, choices: Iterable[str], default: str) -> str:
        """Returns a parameter that must be one of `choices`."""
        if (value := self.parameters.get(name, default)) not in choices:
            why = f"{name}: {value[:64]!r} is not one of {', '.join(choices)}"
            raise PageError(HTTPStatus.BAD_REQUEST, why)
        return value

    def time(self, name: str) -> float | None:
        """Returns a parameter that is a time, in any form that the commands take."""
        try:
            text = self.parameters.get(name)
            return None if text is None else checked_time(text, self.now)
        except ValueError as error:
            raise PageError(HTTPStatus.BAD_REQUEST, f"{name}: {error}") from None


class View(NamedTuple):
    """A template, the values that fill it, and how often the browser asks for it again."""

    template: str
    values: dict[str, object]
    refresh_seconds: float | None


def link(path: str, **parameters: str | None) -> str:
    """Returns a relative URL, which also works under the prefix of a reverse proxy."""
    given = {name: value for name, value in parameters.items() if value}
    return f"{path}?{urlencode(given, safe=':', errors='replace')}" if given else path

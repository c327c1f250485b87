"""Defines what the notifier remembers between runs, and stores it in a small JSON file."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from accelscope.host.atomic import make_folder, replace_state_file

VERSION = 1
MAX_BYTES = 16 << 20
THIS_MACHINE = ""  # Its key among the nodes. The others have their names, as in their URLs.
T = TypeVar("T")


class ConditionKey(NamedTuple):
    """Identifies a condition. `slot` is a card's bus address, or its id if it has none."""

    node: str
    kind: str
    slot: str = ""
    subject: str = ""


class Message(NamedTuple):
    """One notification. `type` is Apprise's: failure, warning, success or info."""

    title: str
    body: str
    type: str
    time: float


class ExpectedCard(NamedTuple):
    """A card that a node has had, so that its disappearance can be noticed."""

    id: str
    label: str


class IdleProcess(NamedTuple):
    """A process that holds memory idle. `started` is empty if its start time is unknown."""

    slot: str
    pid: int
    started: str


@dataclass
class Ongoing:
    """A condition whose start has been announced."""

    start: Message
    end_title: str
    relapses: int = 0  # How many times in a row it has come back soon after it ended.
    holders: list[IdleProcess] = field(default_factory=list)


class Ended(NamedTuple):
    """When a condition ended. It is kept for a while, to recognize flapping."""

    time: float
    relapses: int


@dataclass
class NotifierState:
    """Everything that must outlast a restart. It holds digests of the receivers' URLs only."""

    scope: str = ""  # The flags that choose this machine's cards.
    cards: dict[str, dict[str, ExpectedCard]] = field(default_factory=dict)  # By node and slot.
    ongoing: dict[ConditionKey, Ongoing] = field(default_factory=dict)
    ended: dict[ConditionKey, Ended] = field(default_factory=dict)
    unsent: dict[str, list[Message]] = field(default_factory=dict)  # By receiver.


def encoded(state: NotifierState) -> bytes:
    document = {
        "version": VERSION,
        "scope": state.scope,
        "cards": state.cards,
        "ongoing": [
            [key, one.start, one.end_title, one.relapses, one.holders]
            for key, one in state.ongoing.items()
        ],
        "ended": list(state.ended.items()),
        "unsent": state.unsent,
    }
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"


def decoded(content: bytes) -> NotifierState:
    """Parses the file's content. Raises ValueError if it is damaged or of another version."""
    try:
        document = json.loads(content)
        if (version := document["version"]) != VERSION:
            raise ValueError(f"it has version {version!r:.20}, and this release reads {VERSION}")
        return NotifierState(
            _typed(str, document["scope"]),
            {
                node: {slot: _row(ExpectedCard, card) for slot, card in cards.items()}
                for node, cards in document["cards"].items()
            },
            {
                _row(ConditionKey, key): Ongoing(
                    _row(Message, start),
                    _typed(str, end_title),
                    _typed(int, relapses),
                    [_row(IdleProcess, holder) for holder in holders],
                )
                for key, start, end_title, relapses, holders in document["ongoing"]
            },
            {_row(ConditionKey, key): _row(Ended, ended) for key, ended in document["ended"]},
            {
                receiver: [_row(Message, message) for message in messages]
                for receiver, messages in document["unsent"].items()
            },
        )
    except (AttributeError, KeyError, RecursionError, TypeError) as error:
        raise ValueError("it is not in the expected form") from error


_COLUMNS: dict[type, tuple[Any, ...]] = {
    ConditionKey: (str, str, str, str),
    Message: (str, str, str, (int, float)),
    ExpectedCard: (str, str),
    IdleProcess: (str, int, str),
    Ended: ((int, float), int),
}


def _row(kind: type[T], values: list[Any]) -> T:
    return kind(*(_typed(*pair) for pair in zip(_COLUMNS[kind], values, strict=True)))


def _typed(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(value)
    return value


class StateFile:
    """The state's file. A problem with it is logged, and never stops the notifications."""

    def __init__(self, path: str | None, log: Callable[[str], None]) -> None:
        self._path = path or ""
        self._log = log
        self._lock: int | None = None
        self._saved = b""
        self._is_failing = False

    def open(self) -> NotifierState:
        """Locks the file and returns its state. A damaged file is renamed, not overwritten."""
        if not self._path:
            self._log("no state folder can be written, so a restart will repeat notifications")
            return NotifierState()
        try:
            make_folder(os.path.dirname(self._path))
            self._lock = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return self._read()
        except OSError as error:
            self.close()
            is_taken = isinstance(error, BlockingIOError)
            self._log(
                f"cannot use {self._path} "
                f"({'another agent uses it' if is_taken else error.strerror}), "
                "so a restart will repeat notifications; --history chooses the folder"
            )
            return NotifierState()

    def _read(self) -> NotifierState:
        if not os.path.exists(self._path):
            return NotifierState()
        with open(self._path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        try:
            if len(content) > MAX_BYTES:
                raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
            return decoded(content)
        except ValueError as error:
            aside = f"{self._path}.damaged-{os.urandom(4).hex()}"
            os.rename(self._path, aside)
            self._log(f"cannot read {self._path} ({error}); it is now {aside}")
            return NotifierState()

    def save(self, state: NotifierState) -> None:
        """Writes the state if it differs from what was last written."""
        if self._lock is None or (content := encoded(state)) == self._saved:
            return
        try:
            replace_state_file(self._path, content, 0o600)
            self._saved, self._is_failing = content, False
        except OSError as error:
            if not self._is_failing:
                self._log(
                    f"cannot write {self._path} ({error.strerror}), "
                    "so a restart may repeat notifications"
                )
            self._is_failing = True

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

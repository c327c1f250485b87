"""What a worker and its parent tell each other, and how it crosses the pipe."""

from __future__ import annotations

import pickle

from accelscope.model.absent import Absent
from accelscope.model.reading import CallLog, CardReading, Figures, Round
from accelscope.model.tuples import NamedTuple

_HEADER = 4


class List(NamedTuple):
    """Asks which cards there are."""


class Read(NamedTuple):
    round: Round
    baselines: dict[str, bytes | None]  # Each as the worker pickled it.


class Opened(NamedTuple):
    refusal: Absent | None


class Listed(NamedTuple):
    cards: list[str] | Absent


# The card or None for the driver, the answers since the last, and the calling thread. It is sent
# before each call, and a plain tuple costs a third of what a class does to pickle.
Answered = tuple[str | None, CallLog, int]


class Identified(NamedTuple):
    card: str
    identity: Figures


class Result(NamedTuple):
    card: str
    reading: CardReading
    began: float  # Monotonic, as `ended` is. That clock is the same in every process.
    ended: float
    wall_time: float


def pack(message: object) -> bytes:
    payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(payload).to_bytes(_HEADER, "little") + payload


def unpack(buffer: bytearray) -> list[object]:
    """Takes each whole message out of the buffer. Both ends are one user's own processes."""
    messages, start = [], 0
    while len(buffer) - start >= _HEADER:
        end = start + _HEADER + int.from_bytes(buffer[start : start + _HEADER], "little")
        if end > len(buffer):
            break
        messages.append(pickle.loads(buffer[start + _HEADER : end]))
        start = end
    del buffer[:start]
    return messages

"""One change at a time on each card, so that a driver that hangs on one holds up no other."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

from accelscope.model.plan import Card, SliceError
from accelscope.model.snapshot import label_of
from accelscope.slicing.locks import Busy


class NotYet(SliceError):
    """The room, or the turn, is taken by something that will end."""


class Turns:
    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}
        self._doing: dict[str, str] = {}

    @contextlib.contextmanager
    def on(self, card: Card, patience: float, doing: str) -> Iterator[None]:
        """Raises NotYet if the turn does not come, or the card's lock does not during it."""
        lock = self._locks.setdefault(card.id, threading.Lock())
        if not lock.acquire(timeout=patience):
            raise NotYet(
                f"{label_of(card)} is held by `accelscope device-plugin` (pid {os.getpid()}), "
                f"which is still {self._doing.get(card.id, 'changing it')}"
            )
        self._doing[card.id] = doing
        try:
            yield
        except Busy as error:
            raise NotYet(str(error)) from None
        finally:
            lock.release()

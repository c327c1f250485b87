"""One change at a time on each card, so that a driver that hangs on one holds up no other."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from accelscope.model.plan import Card, SliceError
from accelscope.slicing.disk import Busy
from accelscope.slicing.orders import label_of


class NotYet(SliceError):
    """The room, or the turn, is taken by something that will end."""


class Turns:
    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}

    @contextlib.contextmanager
    def on(self, card: Card, patience: float) -> Iterator[None]:
        """Raises NotYet if the turn does not come, or the ledger's lock does not during it."""
        lock = self._locks.setdefault(card.id, threading.Lock())
        if not lock.acquire(timeout=patience):
            raise NotYet(f"an earlier change on {label_of(card)} is still under way")
        try:
            yield
        except Busy as error:
            raise NotYet(str(error)) from None
        finally:
            lock.release()

"""Sends a worker's results and call logs to the parent, in as few writes as is safe."""

from __future__ import annotations

import _thread
import contextlib
import os
from collections import deque

from accelscope.model.reading import PENDING, CallLog, Figures
from accelscope.vendors.catalog import START_CALLS
from accelscope.workers import messages


class Outbox:
    """The worker's end of the reply pipe. Any thread may use it, and messages keep their order.

    The cards of a round have the same keys and classes, so one pickle for all of them is much
    cheaper than one for each, in both processes.
    """

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._held: list[object] = []
        self._lock = _thread.allocate_lock()

    def hold(self, *batch: object) -> None:
        """Keeps messages until the next `send`."""
        with self._lock:
            self._held += batch

    def send(self, *batch: object) -> None:
        """Sends the messages that were held, and then these."""
        with self._lock, contextlib.suppress(BrokenPipeError):
            held, self._held = [*self._held, *batch], []
            unsent = memoryview(messages.pack(*held) if held else b"")
            while unsent:
                unsent = unsent[os.write(self._pipe, unsent) :]


class StreamedCallLog(dict[str, str]):
    """A call log that sends each call to the parent before it is made, in case it never returns."""

    def __init__(self, card: str | None, outbox: Outbox) -> None:
        self._card = card
        self._outbox = outbox
        self._unsent: CallLog = {}

    def __setitem__(self, source: str, answer: str) -> None:
        super().__setitem__(source, answer)
        self._unsent[source] = answer
        if answer == PENDING:
            self.finish()
            self._outbox.send()

    def update(self, answers: CallLog) -> None:  # type: ignore[override]
        """Adds calls that have already returned."""
        super().update(answers)
        self._unsent |= answers

    def begin(self) -> None:
        """Tells the parent which thread makes the calls."""
        self.finish()
        self._outbox.send()

    def identify(self, identity: Figures) -> None:
        assert self._card is not None
        self._outbox.send(messages.Identified(self._card, identity))

    def finish(self) -> None:
        """Puts the entries that have not been sent into the outbox."""
        unsent, self._unsent = self._unsent, {}
        progress: messages.Progress = (self._card, unsent, _thread.get_native_id())
        self._outbox.hold(progress)


class BatchedCallLog(dict[str, str]):
    """A call log that is sent with the card's result, or sooner if the card is slow.

    A message for each call costs more than the calls do. A hang is still reported with its call,
    because the main thread sends what has been collected. A crash loses the batch, which does no
    harm where several cards share the worker: the parent then reads each card again, alone.
    """

    def __init__(self, card: str, outbox: Outbox) -> None:
        self._card = card
        self._outbox = outbox
        self._thread: int | None = None
        self._identities: deque[Figures] = deque()
        self._has_changed = False
        self._collecting = _thread.allocate_lock()

    def begin(self) -> None:
        """Notes which thread makes the calls."""
        self._thread, self._has_changed = _thread.get_native_id(), True

    def identify(self, identity: Figures) -> None:
        self._identities.append(identity)

    def report_progress(self) -> None:
        """Puts the log of an unfinished reading into the outbox, if it has changed.

        An unchanged log is not sent again, because each message extends the card's deadline.
        Noticing each write is costly, so that starts only here, once the card has proved slow.
        """
        if type(self) is BatchedCallLog:
            self.__class__ = _WatchedCallLog
        self.finish()

    def discard_calls(self) -> None:
        """Keeps the calls out of `finish`, unless the parent has seen part of the log."""
        self._has_changed = self._has_changed and type(self) is not BatchedCallLog

    def finish(self) -> None:
        """Puts what has not been sent into the outbox."""
        with self._collecting:
            batch: list[object] = []
            if self._has_changed:
                self._has_changed = False
                batch.append((self._card, dict.copy(self), self._thread))
            while self._identities:
                identity = self._identities.popleft()
                # Parts go in one message, unless a later part replaces a field of an earlier one.
                while self._identities and identity.keys().isdisjoint(self._identities[0]):
                    identity = identity | self._identities.popleft()
                batch.append(messages.Identified(self._card, identity))
            self._outbox.hold(*batch)


class _WatchedCallLog(BatchedCallLog):
    """A batched log that notices each write, even one that repeats the last call."""

    def __setitem__(self, source: str, answer: str) -> None:
        dict.__setitem__(self, source, answer)
        self._has_changed = True


class FirstCallLog(BatchedCallLog):
    """The batched log of a card's first reading, by which the parent times the driver's start.

    A call that attaches the card is sent at once, and so is the call after it.
    """

    _is_attaching = False

    def __setitem__(self, source: str, answer: str) -> None:
        dict.__setitem__(self, source, answer)
        self._has_changed = True
        if answer == PENDING:
            was_attaching, self._is_attaching = self._is_attaching, source.startswith(START_CALLS)
            if was_attaching or self._is_attaching:
                self.finish()
                self._outbox.send()

"""Starts a replacement for the shared worker while the old worker keeps serving.

A vendor's library can take seconds to open, and readings would otherwise stop for that long.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from accelscope.model.reading import CallLog
from accelscope.workers import messages
from accelscope.workers.process import Worker
from accelscope.workers.start_times import StartTimes

_RETRY_SECONDS = 5.0


class StandbyWorker:
    """Prepares a new worker until it has opened the driver and listed the cards.

    `cards` is set once the worker is ready to take over.
    """

    def __init__(
        self,
        spawn: Callable[[], Worker],
        start_times: StartTimes,
        attaching_request: Callable[[list[str]], messages.Read | None],
    ) -> None:
        """`attaching_request` may return a reading that the worker must finish to be ready."""
        self._spawn = spawn
        self._start_times = start_times
        self._attaching_request = attaching_request
        self._listed: list[str] = []
        self._unread: set[str] = set()
        self._missed_starts = 0
        self.worker: Worker | None = None
        self.is_wanted = False
        self.is_needed = False  # Whether to take over even if the list of cards is unchanged.
        self.answers: CallLog = {}
        self.cards: list[str] | None = None
        self.ready_since = math.inf
        self.wake_at = math.inf
        self._failed: Worker | None = None

    def want(self, is_needed: bool) -> None:
        """Asks for a standby worker to be started."""
        if not self.is_wanted:
            self.is_wanted, self.wake_at = True, 0.0
        self.is_needed |= is_needed

    def advance(self, now: float) -> None:
        """Handles the worker's messages, or spawns the worker if that is due. Never blocks."""
        if self.worker is not None:
            self._listen(self.worker, now)
        elif self.is_wanted and now >= self.wake_at:
            self.wake_at = now + _RETRY_SECONDS
            # Spawn nothing while the last standby worker is still stuck in the kernel.
            if self._failed is None or self._failed.is_gone():
                try:
                    self.worker, self.answers = self._spawn(), {}
                except OSError:
                    return
                self._unread = set()
                self.wake_at = now + self._start_times.to_open(self._missed_starts)

    def take(self) -> Worker | None:
        """Returns the worker and resets this object. The caller must use or kill the worker."""
        worker, self.worker, self.cards = self.worker, None, None
        self.is_wanted = self.is_needed = False
        self.wake_at = self.ready_since = math.inf
        return worker

    def cancel(self) -> None:
        if worker := self.take():
            worker.kill()
            self._failed = worker

    def _listen(self, worker: Worker, now: float) -> None:
        has_failed = False
        for message in worker.receive():
            self.wake_at = now + self._start_times.to_open(self._missed_starts)
            if type(message) is tuple:
                self.answers.update(message[1] if message[0] is None else {})
            elif isinstance(message, messages.Opened) and message.error is None:
                worker.opened = True
                worker.send(messages.List())
            elif isinstance(message, messages.Listed) and isinstance(message.cards, list):
                worker.has_listed, self._listed = True, message.cards
                if request := self._attaching_request(message.cards):
                    self._unread = set(request.baselines)
                    worker.send(request)
            elif isinstance(message, messages.Result):
                worker.attached.add(message.card)
                self._unread.discard(message.card)
            elif not isinstance(message, messages.Identified):
                has_failed = True
        if worker.has_listed and not self._unread and self.cards is None:
            self.cards, self.ready_since, self.wake_at = self._listed, now, math.inf
            self._missed_starts = 0
        if has_failed or worker.hung_up or now >= self.wake_at:
            self._missed_starts += now >= self.wake_at
            is_needed = self.is_needed
            self.cancel()
            if is_needed:  # The old worker goes on serving meanwhile.
                self.is_wanted, self.is_needed, self.wake_at = True, True, now + _RETRY_SECONDS

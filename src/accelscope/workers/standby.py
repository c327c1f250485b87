"""The shared worker's replacement. A library can take seconds to open, so it opens on the side."""

from __future__ import annotations

import math
from collections.abc import Callable

from accelscope.model.reading import CallLog
from accelscope.workers import messages
from accelscope.workers.process import Worker
from accelscope.workers.start_times import StartTimes

_RETRY_SECONDS = 5.0


class StandbyWorker:
    def __init__(
        self,
        hire: Callable[[], Worker],
        start_times: StartTimes,
        attaching_request: Callable[[list[str]], messages.Read | None],
    ) -> None:
        """`attaching_request` gives a reading to finish before it takes over the listed cards."""
        self._spawn = hire
        self._start_times = start_times
        self._attaching_request = attaching_request
        self._listed: list[str] = []
        self._unread: set[str] = set()
        self._missed_starts = 0
        self.worker: Worker | None = None
        self.is_wanted = False
        self.is_needed = False  # Even if it lists the same cards.
        self.answers: CallLog = {}
        self.cards: list[str] | None = None
        self.ready_since = math.inf
        self.alarm = math.inf
        self._failed: Worker | None = None

    def want(self, is_needed: bool) -> None:
        if not self.is_wanted:
            self.is_wanted, self.alarm = True, 0.0
        self.is_needed |= is_needed

    def advance(self, now: float) -> None:
        if self.worker is not None:
            self._listen(self.worker, now)
        elif self.is_wanted and now >= self.alarm:
            self.alarm = now + _RETRY_SECONDS
            if self._failed is None or self._failed.is_gone():  # Never a second behind a stuck one.
                try:
                    self.worker, self.answers = self._spawn(), {}
                except OSError:
                    return
                self._unread = set()
                self.alarm = now + self._start_times.to_open(self._missed_starts)

    def take(self) -> Worker | None:
        """Its worker, which is then the caller's to keep or to kill."""
        worker, self.worker, self.cards = self.worker, None, None
        self.is_wanted = self.is_needed = False
        self.alarm = self.ready_since = math.inf
        return worker

    def cancel(self) -> None:
        if worker := self.take():
            worker.kill()
            self._failed = worker

    def _listen(self, worker: Worker, now: float) -> None:
        has_refused = False
        for message in worker.receive():
            self.alarm = now + self._start_times.to_open(self._missed_starts)
            if type(message) is tuple:
                self.answers.update(message[1] if message[0] is None else {})
            elif isinstance(message, messages.Opened) and message.refusal is None:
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
                has_refused = True
        if worker.has_listed and not self._unread and self.cards is None:
            self.cards, self.ready_since, self.alarm = self._listed, now, math.inf
            self._missed_starts = 0
        if has_refused or worker.hung_up or now >= self.alarm:
            self._missed_starts += now >= self.alarm
            is_needed = self.is_needed
            self.cancel()
            if is_needed:  # The old worker goes on serving meanwhile.
                self.is_wanted, self.is_needed, self.alarm = True, True, now + _RETRY_SECONDS

"""The shared worker's replacement. A library can take seconds to open, so it opens on the side."""

from __future__ import annotations

import math
from collections.abc import Callable

from accelscope.model.reading import Answers
from accelscope.workers import messages
from accelscope.workers.process import Worker

_RETRY_SECONDS = 5.0


class Successor:
    def __init__(self, hire: Callable[[], Worker], timeout: float) -> None:
        self._hire = hire
        self._timeout = timeout
        self.worker: Worker | None = None
        self.is_wanted = False
        self.is_needed = False  # Even if it lists the same cards.
        self.answers: Answers = {}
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
                    self.worker, self.answers, self.alarm = self._hire(), {}, now + self._timeout
                except OSError:
                    return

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
            self.alarm = now + self._timeout
            if type(message) is tuple:
                self.answers.update(message[1])
            elif isinstance(message, messages.Opened) and message.refusal is None:
                worker.opened = True
                worker.send(messages.List())
            elif isinstance(message, messages.Listed) and isinstance(message.cards, list):
                self.cards, self.ready_since, self.alarm = message.cards, now, math.inf
            else:
                has_refused = True
        if has_refused or worker.hung_up or now >= self.alarm:
            is_needed = self.is_needed
            self.cancel()
            if is_needed:  # The old worker goes on serving meanwhile.
                self.is_wanted, self.is_needed, self.alarm = True, True, now + _RETRY_SECONDS

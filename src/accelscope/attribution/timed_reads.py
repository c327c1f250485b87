"""Reads that may never return, asked so that the others still get their answers.

A process that is stuck in a driver blocks whoever reads its command line. So does a dead
directory server or disk.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from accelscope.model.absent import Absent, Reason

Q = TypeVar("Q", bound=Hashable)
A = TypeVar("A")

MAX_STUCK = 32
_STALL_SECONDS = 0.02


class TimedReader(Generic[Q, A]):
    def __init__(self, what: str, answer: Callable[[Q], A], timeout: float) -> None:
        self._answer = answer
        self._timeout = timeout
        self.late = Absent(Reason.TIMED_OUT, f"reading {what} took more than {timeout:g} s")
        self._running: set[Q] = set()  # None of these is asked a second time.

    def is_stuck_on(self, question: Q) -> bool:
        return question in self._running

    def ask(self, questions: Iterable[Q]) -> dict[Q, A | Absent]:
        asked = list(dict.fromkeys(questions))
        if len(self._running) >= MAX_STUCK:
            return dict.fromkeys(asked, self.late)
        queue = deque(question for question in asked if question not in self._running)
        wanted, answers = len(queue), dict[Q, A | Absent]()
        finished = threading.Event()

        def work() -> None:
            while True:
                try:
                    question = queue.popleft()
                except IndexError:
                    return
                answers[question] = self._answer_one(question)
                if len(answers) == wanted:
                    finished.set()

        answered, progress_at = 0, time.monotonic()
        while len(answers) < wanted:
            if len(answers) > answered:
                progress_at = time.monotonic()
            elif queue and len(self._running) < MAX_STUCK:  # The first thread, or all are held up.
                threading.Thread(target=work, name="accelscope-asker", daemon=True).start()
                progress_at = time.monotonic()
            elif time.monotonic() > progress_at + self._timeout:
                break
            answered = len(answers)
            finished.wait(_STALL_SECONDS)
        queue.clear()
        return {question: answers.get(question, self.late) for question in asked}

    def _answer_one(self, question: Q) -> A | Absent:
        self._running.add(question)
        try:
            return self._answer(question)
        except Exception as error:  # One odd file must not cost every other process its name.
            return Absent(Reason.INVALID_DATA, f"the reader failed with {error!r}")
        finally:
            self._running.discard(question)

"""The worker process: opens one vendor's driver, and reads cards at the parent's request.

Requests run in other threads. The main thread runs no vendor code, so it can always exit.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import select
import signal
import time
from _pickle import dumps, loads
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NoReturn, TypeVar

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import CardReading, CardRequest, Driver, Figures, Round, unread
from accelscope.workers import messages
from accelscope.workers.replies import BatchedCallLog, FirstCallLog, Outbox, StreamedCallLog
from accelscope.workers.threads import JobQueue

T = TypeVar("T")
_CardLog = StreamedCallLog | BatchedCallLog
_PR_SET_PDEATHSIG = 1
_CHECK_PARENT_SECONDS = 1.0
_LAST_JOB_SECONDS = 0.02
_CLOSE_SECONDS = 1.0
_LONGEST_BATCH_SECONDS = 0.075  # Less than the sampler's shortest wait for a round.
_BATCHES_PER_TIMEOUT = 10
_LONGEST_QUEUE_SECONDS = 0.025  # A card that waits this long for its turn gets its own thread.


def main(arguments: list[str]) -> NoReturn:
    """The entry point of a worker that was started as a new interpreter."""
    module, root, wakes_cards, parent, is_tied = arguments
    serve(module, Host(root, wakes_cards == "True"), int(parent), is_tied == "True")


def serve(module: str, host: Host, parent: int, die_with_thread: bool) -> NoReturn:
    """Serves requests from file descriptor 0, and writes replies to 1, until the parent is done."""
    try:
        if die_with_thread:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        requests, replies = _detach()
        _Worker(module, host, replies).run(requests, parent)
    finally:
        os._exit(0)


def _detach() -> tuple[int, int]:
    """Closes the files inherited from the parent, and returns the request and reply pipes.

    A stuck worker would otherwise keep another program's pipe open.
    """
    try:
        inherited = [int(name) for name in os.listdir("/proc/self/fd")]
    except OSError:
        inherited = list(range(4096))
    for descriptor in inherited:
        if descriptor > 2:
            with contextlib.suppress(OSError):
                os.close(descriptor)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 2)
    pipes = os.dup(0), os.dup(1)
    os.dup2(null, 0)
    os.dup2(null, 1)  # Keep what vendor libraries print out of the replies.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    return pipes


class _Worker:
    """Holds the open driver, and runs the parent's requests in other threads."""

    def __init__(self, module: str, host: Host, replies: int) -> None:
        self._outbox = Outbox(replies)
        self._answers = StreamedCallLog(None, self._outbox)
        self._driver: Driver | None = None
        self._has_read: set[str] = set()
        self._keeps_call_logs = True
        # Each card's last baseline, with its pickle. The parent usually sends just that back.
        self._baselines: dict[str, tuple[bytes, object]] = {}
        # The logs of the readings in progress, by id().
        self._batches: dict[int, BatchedCallLog] = {}
        self._batch_seconds = _LONGEST_BATCH_SECONDS
        self._hold_until = self._report_at = 0.0
        self._queue = JobQueue()
        self._queue.add([partial(self._open, module, host)])

    def run(self, requests: int, parent: int) -> None:
        buffer = bytearray()
        # A fork of the parent may keep the pipe open, so check the parent's pid as well as for EOF.
        while os.getppid() == parent:
            has_request = select.select([requests], [], [], self._time_to_wait())[0]
            self._queue.start_overdue()
            self._report_progress()
            if not has_request:
                continue
            if not (received := os.read(requests, 1 << 16)):
                break
            buffer += received
            for request in messages.unpack(buffer):
                if isinstance(request, messages.Read):
                    self._start_readings(request)
                else:
                    self._queue.add([self._list])
        self._close()

    def _time_to_wait(self) -> float:
        now = time.monotonic()
        wake_at = min(now + _CHECK_PARENT_SECONDS, self._queue.deadline)
        if self._batches:
            wake_at = min(wake_at, self._report_at)
        return max(wake_at - now, 0)

    def _report_progress(self) -> None:
        """At intervals, sends slow cards' call logs, and the results that were held for them."""
        if self._batches and (now := time.monotonic()) >= self._report_at:
            self._report_at = now + self._batch_seconds
            for batch in self._batches.copy().values():
                batch.report_progress()
            self._outbox.send()

    def _start_readings(self, request: messages.Read) -> None:
        timeout, self._keeps_call_logs = request.round.timeout, request.round.keeps_call_logs
        self._batch_seconds = min(timeout / _BATCHES_PER_TIMEOUT, _LONGEST_BATCH_SECONDS)
        self._queue.retire_after = timeout / 2
        if not self._batches:
            self._hold_until = self._report_at = time.monotonic() + self._batch_seconds
        readings = []
        for card, baseline in request.baselines.items():
            answers: _CardLog
            if len(request.baselines) > 1:
                kind = BatchedCallLog if card in self._has_read else FirstCallLog
                answers = kind(card, self._outbox)
                self._batches[id(answers)] = answers
            else:
                answers = StreamedCallLog(card, self._outbox)
            readings.append(partial(self._read, card, request.round, baseline, answers))
        self._queue.add(readings, min(_LONGEST_QUEUE_SECONDS, self._batch_seconds))

    def _close(self) -> None:
        # Shutting a library down under a running call is not safe.
        if self._queue.finishes_within(_LAST_JOB_SECONDS) and self._driver is not None:
            self._queue.add([self._driver.close])
            self._queue.finishes_within(_CLOSE_SECONDS)

    def _open(self, module: str, host: Host) -> None:
        opened = _guarded(lambda: import_module(module).open_driver(host, self._answers))
        self._driver = None if isinstance(opened, Absent) else opened
        self._answers.finish()
        self._outbox.send(messages.Opened(opened if isinstance(opened, Absent) else None))

    def _list(self) -> None:
        assert self._driver is not None
        cards = _guarded(self._driver.cards)
        self._answers.finish()
        self._outbox.send(messages.Listed(cards))

    def _read(
        self,
        card: str,
        this_round: Round,
        baseline: bytes | None,
        answers: _CardLog,
    ) -> None:
        driver = self._driver
        assert driver is not None
        began = time.monotonic()
        answers.begin()
        pickled, last = self._baselines.pop(card, (None, None))
        if baseline != pickled:
            last = None if baseline is None else loads(baseline)
        request = CardRequest(card, this_round, last, answers, answers.identify)
        reading = _guarded(lambda: driver.read(request))
        if isinstance(reading, Absent):
            reading = unread(reading)
        if reading.baseline is not None:
            # The parent only stores the baseline. As bytes, it needs no import of vendor classes.
            pickled = dumps(reading.baseline)
            self._baselines[card] = (pickled, reading.baseline)
            reading = reading._replace(baseline=pickled)
        if sleeping_calls := reading.sleeping_calls:
            reading = reading._replace(sleeping_calls=None)
            rest = partial(self._read_rest, card, reading, began, answers, sleeping_calls)
            self._queue.add_last(rest)
        else:
            self._finish(card, reading, began, answers)

    def _read_rest(
        self,
        card: str,
        reading: CardReading,
        began: float,
        answers: _CardLog,
        sleeping_calls: Callable[[], Figures],
    ) -> None:
        """Makes a card's sleeping calls, and leaves the next job to another thread meanwhile."""
        answers.begin()
        self._queue.start_next()
        if isinstance(figures := _guarded(sleeping_calls), Absent):
            reading = unread(figures)._replace(baseline=reading.baseline)
        else:
            reading.figures.update(figures)
        self._finish(card, reading, began, answers)

    def _finish(self, card: str, reading: CardReading, began: float, answers: _CardLog) -> None:
        """Sends a card's result, or holds it for a moment if other cards are still being read."""
        self._has_read.add(card)
        if not self._keeps_call_logs and isinstance(answers, BatchedCallLog):
            answers.discard_calls()
        answers.finish()
        self._outbox.hold(messages.Result(card, reading, began, time.monotonic(), time.time()))
        self._batches.pop(id(answers), None)
        if not self._batches or time.monotonic() >= self._hold_until:
            self._outbox.send()


def _guarded(action: Callable[[], T]) -> T | Absent:
    """Returns the result of `action`, or a `driver_error` if it raises."""
    try:
        return action()
    except Exception as error:  # The parent must get a reply, whatever the driver's data caused.
        return Absent(Reason.DRIVER_ERROR, f"the reader failed with {error!r}")

"""The worker itself. Its main thread runs no vendor code, so it can always leave."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import resource
import select
import signal
import threading
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn, TypeVar

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, Answers, CardRequest, Driver, Round, unread
from accelscope.workers import messages

T = TypeVar("T")
_PR_SET_PDEATHSIG = 1
_CHECK_PARENT_SECONDS = 0.5
_CLOSE_SECONDS = 1.0


def main(words: list[str]) -> NoReturn:
    module, root, wakes_cards, parent, is_tied = words
    serve(module, Host(root, wakes_cards == "True"), int(parent), is_tied == "True")


def serve(module: str, host: Host, parent: int, die_with_thread: bool) -> NoReturn:
    """Requests arrive on descriptor 0, and answers leave on 1."""
    try:
        if die_with_thread:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        requests, replies = _detach()
        _Worker(module, host, replies).run(requests, parent)
    finally:
        os._exit(0)


def _detach() -> tuple[int, int]:
    """Let go of the parent's files, so that a stuck worker holds nobody's pipe open."""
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
    os.dup2(null, 1)  # Vendor libraries print.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    return pipes


class _StreamedAnswers(dict[str, str]):
    """Tells the parent of each call before it is made: afterwards may be too late."""

    def __init__(self, card: str | None, send: Callable[[object], None]) -> None:
        self._card = card
        self._send = send
        self._unsent: Answers = {}

    def __setitem__(self, source: str, answer: str) -> None:
        super().__setitem__(source, answer)
        self._unsent[source] = answer
        if answer == PENDING:
            self.flush()

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, {}
        answered: messages.Answered = (self._card, unsent, threading.get_native_id())
        self._send(answered)


class _Worker:
    def __init__(self, module: str, host: Host, replies: int) -> None:
        self._replies = replies
        self._sending = threading.Lock()
        self._answers = _StreamedAnswers(None, self._send)
        self._driver: Driver | None = None
        self._jobs = [self._start(self._open, module, host)]

    def run(self, requests: int, parent: int) -> None:
        buffer = bytearray()
        # A fork of the parent may keep the pipe open, so its end is not the only sign.
        while os.getppid() == parent:
            if not select.select([requests], [], [], _CHECK_PARENT_SECONDS)[0]:
                continue
            if not (received := os.read(requests, 1 << 16)):
                break
            buffer += received
            self._jobs = [job for job in self._jobs if job.is_alive()]
            for request in messages.unpack(buffer):
                if isinstance(request, messages.Read):
                    for card, baseline in request.baselines.items():
                        self._jobs.append(self._start(self._read, card, request.round, baseline))
                else:
                    self._jobs.append(self._start(self._list))
        self._close()

    def _close(self) -> None:
        for job in self._jobs:
            job.join(0.01)
            if job.is_alive():
                return  # Shutting a library down under a running call is not safe.
        if self._driver is not None:
            self._start(self._driver.close).join(_CLOSE_SECONDS)

    def _start(self, job: Callable[..., None], *arguments: Any) -> threading.Thread:
        thread = threading.Thread(target=job, args=arguments, daemon=True)
        thread.start()
        return thread

    def _send(self, message: object) -> None:
        unsent = memoryview(messages.pack(message))
        with self._sending, contextlib.suppress(BrokenPipeError):
            while unsent:
                unsent = unsent[os.write(self._replies, unsent) :]

    def _open(self, module: str, host: Host) -> None:
        opened = _guarded(lambda: import_module(module).open_driver(host, self._answers))
        self._driver = None if isinstance(opened, Absent) else opened
        self._answers.flush()
        self._send(messages.Opened(opened if isinstance(opened, Absent) else None))

    def _list(self) -> None:
        assert self._driver is not None
        cards = _guarded(self._driver.cards)
        self._answers.flush()
        self._send(messages.Listed(cards))

    def _read(self, card: str, this_round: Round, baseline: bytes | None) -> None:
        driver = self._driver
        assert driver is not None
        began = time.monotonic()
        answers = _StreamedAnswers(card, self._send)
        answers.flush()
        request = CardRequest(
            card,
            this_round,
            None if baseline is None else pickle.loads(baseline),
            answers,
            lambda identity: self._send(messages.Identified(card, identity)),
        )
        reading = _guarded(lambda: driver.read(request))
        if isinstance(reading, Absent):
            reading = unread(reading)
        if reading.baseline is not None:
            # The parent only keeps it. As bytes, it needs no import of the vendor's classes there.
            reading = reading._replace(baseline=pickle.dumps(reading.baseline))
        answers.flush()
        self._send(messages.Result(card, reading, began, time.monotonic(), time.time()))


def _guarded(action: Callable[[], T]) -> T | Absent:
    try:
        return action()
    except Exception as error:  # Whatever a driver made us trip over, the parent must hear.
        return Absent(Reason.DRIVER_ERROR, f"the reader failed with {error!r}")

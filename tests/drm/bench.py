"""Drives the real reader as a worker does, with a clock that the test moves."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelscope.drm.devices import DrmDevice, discover
from accelscope.drm.driver import DrmDriver
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import CallLog, CardReading, CardRequest, ProcessReading, Round

SECOND = 10**9


def computing(host: Host) -> list[DrmDevice] | Absent:
    devices = discover(host)
    return devices if isinstance(devices, Absent) else [d for d in devices if d.computes]


class Bench:
    def __init__(self, root: Path) -> None:
        self.now_ns = 1000 * SECOND
        self.driver = DrmDriver(Host(str(root)), computing, lambda: self.now_ns)
        self.identities: dict[str, dict[str, Any]] = {}
        self.answers: dict[str, CallLog] = {}
        self._baselines: dict[str, Any] = {}
        self._rounds = 0

    def read_all(
        self, after_ns: int = SECOND, only: list[str] | None = None, timeout: float = 10
    ) -> dict[str, CardReading]:
        """One round. A card that does not answer within `patience` seconds is left out."""
        self.now_ns += after_ns
        self._rounds += 1
        cards = only or self.driver.cards()
        assert not isinstance(cards, Absent), cards
        this_round = Round(self._rounds, tuple(cards), False, False)
        readings: dict[str, CardReading] = {}

        def read(card: str) -> None:
            self.answers[card] = {}
            identify = self.identities.setdefault(card, {}).update
            baseline = self._baselines.get(card)
            request = CardRequest(card, this_round, baseline, self.answers[card], identify)
            readings[card] = pickle.loads(pickle.dumps(self.driver.read(request)))
            self._baselines[card] = readings[card].baseline

        threads = [threading.Thread(target=read, args=(card,), daemon=True) for card in cards]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(timeout)
        return dict(readings)

    def read(self, after_ns: int = SECOND) -> CardReading:
        (reading,) = self.read_all(after_ns).values()
        return reading


def rows(reading: CardReading) -> dict[int, ProcessReading]:
    assert not isinstance(reading.processes, Absent), reading.processes
    return {row.pid: row for row in reading.processes}


def reason(value: object) -> Reason:
    assert isinstance(value, Absent), value
    return value.reason


def release(fifo: Path) -> None:
    """Lets a reader that hangs on the file go on."""
    descriptor = os.open(fifo, os.O_RDWR)
    fifo.unlink()
    os.close(descriptor)


@contextlib.contextmanager
def refused(*paths: Path) -> Iterator[None]:
    """The paths may not be read, by root either: this thread and its new ones lose that power."""
    libc = ctypes.CDLL(None)
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)  # _LINUX_CAPABILITY_VERSION_3, this thread.
    sets = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    effective, sets[0] = sets[0], 0
    modes = [path.stat().st_mode for path in paths]
    for path in paths:
        path.chmod(0)
    assert libc.capset(header, sets) == 0
    try:
        yield
    finally:
        sets[0] = effective
        libc.capset(header, sets)
        for path, mode in zip(paths, modes, strict=True):
            path.chmod(mode)

"""Collects XID events. The driver queues them between readings, so no thread has to wait."""

from __future__ import annotations

import threading
import time
from collections import Counter
from ctypes import byref, c_ulonglong, c_void_p

from accelscope.model.absent import Absent
from accelscope.model.snapshot import ErrorEvent
from accelscope.model.units import utc_text
from accelscope.vendors.common.library import Failure
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Api, Handle

_MAX_PER_READING = 256


class _Watch:
    def __init__(
        self, event_set: c_void_p, handle: int | None, delivered: Counter[tuple[int, int]]
    ) -> None:
        self.event_set = event_set
        self.handle = handle
        self.delivered = delivered  # By card and XID.
        self.unread: list[int] = []


class XidEvents:
    """One event set for each card, so that a hung or lost card spoils no other card's set.

    An event belongs to the device that it names, whichever set delivers it. If several sets
    deliver it, it counts once.
    """

    def __init__(self) -> None:
        self._watches: dict[int, _Watch] = {}
        self._counted: Counter[tuple[int, int]] = Counter()
        self._lock = threading.Lock()

    def watch(self, calls: Api, index: int, card: Handle) -> Absent | None:
        """Registers for a card's events, once."""
        if index in self._watches:
            return None
        created = c_void_p()
        if refusal := calls.status(["nvmlEventSetCreate"], byref(created)):
            return refusal
        xid = c_ulonglong(abi.EVENT_XID)
        if refusal := calls.status(["nvmlDeviceRegisterEvents"], card, xid, created):
            calls.call("nvmlEventSetFree", created)
            return refusal
        with self._lock:
            # A set that is made late has missed what the others have delivered.
            self._watches[index] = _Watch(created, card.value, self._counted.copy())
        return None

    def take(self, calls: Api, index: int) -> list[int] | Absent:
        """The card's XIDs since the last call, oldest first."""
        if (watch := self._watches.get(index)) is None:
            return []
        event = None
        for _ in range(_MAX_PER_READING):
            event = _next_event(calls, watch.event_set)
            if not isinstance(event, abi.EventData):
                break
            if event.eventType == abi.EVENT_XID:
                self._route(watch, self._card_of(calls, event, index), int(event.eventData))
        with self._lock:
            codes, watch.unread = watch.unread, []
        return event if isinstance(event, Absent) and not codes else codes

    def close(self, calls: Api) -> None:
        while self._watches:
            calls.call("nvmlEventSetFree", self._watches.popitem()[1].event_set)

    def _card_of(self, calls: Api, event: abi.EventData, reader: int) -> int:
        with self._lock:
            known = {watch.handle: index for index, watch in self._watches.items()}
        if not event.device or event.device in known:
            return known.get(event.device, reader)
        index = calls.number(["nvmlDeviceGetIndex"], c_void_p(event.device))
        return index if isinstance(index, int) else -1

    def _route(self, source: _Watch, index: int, code: int) -> None:
        with self._lock:
            source.delivered[index, code] += 1
            if source.delivered[index, code] > self._counted[index, code]:
                self._counted[index, code] += 1
                if index in self._watches:
                    self._watches[index].unread.append(code)


def with_events(seen: tuple[ErrorEvent, ...], codes: list[int]) -> tuple[ErrorEvent, ...]:
    """Adds new XIDs to the counts. The most recent code comes last."""
    events = {event.code: event for event in seen}
    for code in codes:
        count = events.pop(code).count + 1 if code in events else 1
        events[code] = ErrorEvent(code, count, utc_text(time.time()))
    return tuple(events.values())


def _next_event(calls: Api, event_set: c_void_p) -> abi.EventData | Absent | None:
    def attempt(symbol: str) -> abi.EventData | Failure | None:
        event = abi.EventData()
        failure = calls.call(symbol, event_set, byref(event), 0)
        if failure and failure.code == abi.TIMEOUT:
            calls.note(symbol, "ok, with no further event")
            return None
        return failure or event

    return calls.first(("nvmlEventSetWait_v2", "nvmlEventSetWait"), attempt)

"""Collects XID error events from the driver.

The driver queues events between readings, so no thread has to wait for them.
"""

from __future__ import annotations

import _thread
import time
from collections import Counter
from ctypes import byref, c_ulonglong, c_void_p

from accelscope.model.absent import Absent
from accelscope.model.snapshot import ErrorEvent
from accelscope.model.units import utc_text
from accelscope.vendors.common.library import Failure
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Handle, NvmlCalls

_MAX_PER_READING = 256


class _Subscription:
    """One card's event set, and the card's XIDs that no reading has taken yet."""

    def __init__(
        self, event_set: c_void_p, handle: int | None, delivered: Counter[tuple[int, int]]
    ) -> None:
        self.event_set = event_set
        self.handle = handle
        self.delivered = delivered  # By card and XID.
        self.unread: list[int] = []


class XidEvents:
    """Subscribes to the XID events of all cards, and assigns each event to its card.

    Each card has its own event set, so a hung or lost card cannot block the others. An event
    belongs to the device that it names, whichever set delivers it. An event that several sets
    deliver counts once.
    """

    def __init__(self) -> None:
        self._subscriptions: dict[int, _Subscription] = {}
        self._counted: Counter[tuple[int, int]] = Counter()
        self._lock = _thread.allocate_lock()

    def watch(self, calls: NvmlCalls, index: int, card: Handle) -> Absent | None:
        """Registers for a card's events unless already registered.

        Returns the reason on failure.
        """
        if index in self._subscriptions:
            return None
        created = c_void_p()
        if refusal := calls.status(["nvmlEventSetCreate"], byref(created)):
            return refusal
        xid = c_ulonglong(abi.EVENT_XID)
        if refusal := calls.status(["nvmlDeviceRegisterEvents"], card, xid, created):
            calls.call("nvmlEventSetFree", created)
            return refusal
        with self._lock:
            # A new set will not deliver earlier events, so count those as delivered.
            self._subscriptions[index] = _Subscription(created, card.value, self._counted.copy())
        return None

    def take(self, calls: NvmlCalls, index: int) -> list[int] | Absent:
        """Returns the card's XIDs since the last call, oldest first."""
        if (watch := self._subscriptions.get(index)) is None:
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

    def close(self, calls: NvmlCalls) -> None:
        while self._subscriptions:
            calls.call("nvmlEventSetFree", self._subscriptions.popitem()[1].event_set)

    def _card_of(self, calls: NvmlCalls, event: abi.EventData, reader: int) -> int:
        """Returns the index of the card that an event names, or -1 if the lookup fails."""
        with self._lock:
            known = {watch.handle: index for index, watch in self._subscriptions.items()}
        if not event.device or event.device in known:
            return known.get(event.device, reader)
        index = calls.number(["nvmlDeviceGetIndex"], c_void_p(event.device))
        return index if isinstance(index, int) else -1

    def _route(self, source: _Subscription, index: int, code: int) -> None:
        """Queues an XID for its card, unless another set has already delivered that event."""
        with self._lock:
            source.delivered[index, code] += 1
            if source.delivered[index, code] > self._counted[index, code]:
                self._counted[index, code] += 1
                if index in self._subscriptions:
                    self._subscriptions[index].unread.append(code)


def with_events(seen: tuple[ErrorEvent, ...], codes: list[int]) -> tuple[ErrorEvent, ...]:
    """Adds new XIDs to the counts. The most recent code comes last."""
    events = {event.code: event for event in seen}
    for code in codes:
        count = events.pop(code).count + 1 if code in events else 1
        events[code] = ErrorEvent(code, count, utc_text(time.time()))
    return tuple(events.values())


def _next_event(calls: NvmlCalls, event_set: c_void_p) -> abi.EventData | Absent | None:
    def attempt(symbol: str) -> abi.EventData | Failure | None:
        event = abi.EventData()
        failure = calls.call(symbol, event_set, byref(event), 0)
        if failure and failure.code == abi.TIMEOUT:
            calls.note(symbol, "ok, with no further event")
            return None
        return failure or event

    return calls.first(("nvmlEventSetWait_v2", "nvmlEventSetWait"), attempt)

"""XID events. The driver queues them between readings, so no thread has to wait for them."""

from __future__ import annotations

import time
from ctypes import byref, c_ulonglong, c_void_p

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import ErrorEvent
from accelscope.model.timestamps import utc_text
from accelscope.native.library import Failure
from accelscope.vendors.nvml import abi
from accelscope.vendors.nvml.dialect import Api, Handle

_MAX_PER_READING = 256


class EventWatch:
    """One card's event set, so that a card's own thread is the only one to touch it."""

    def __init__(self) -> None:
        self._set: c_void_p | None = None

    def start(self, calls: Api, card: Handle) -> Absent | None:
        if self._set is not None:
            return None
        created = c_void_p()
        if refusal := calls.status(["nvmlEventSetCreate"], byref(created)):
            return refusal
        xid = c_ulonglong(abi.EVENT_XID)
        if refusal := calls.status(["nvmlDeviceRegisterEvents"], card, xid, created):
            calls.call("nvmlEventSetFree", created)
            return refusal
        self._set = created
        return None

    def drain(self, calls: Api, seen: tuple[ErrorEvent, ...]) -> tuple[ErrorEvent, ...] | Absent:
        """`seen` with the queued events added, the most recent code last."""
        if self._set is None:
            return seen
        events = {event.code: event for event in seen}
        for drained in range(_MAX_PER_READING):
            code = self._next(calls)
            # A lost card's events still stand: the last of them says why it was lost.
            is_lost = isinstance(code, Absent) and code.reason is Reason.DEVICE_LOST
            if isinstance(code, Absent) and not drained and not (is_lost and seen):
                return code
            if not isinstance(code, int):
                break
            count = events.pop(code).count + 1 if code in events else 1
            events[code] = ErrorEvent(code, count, utc_text(time.time()))
        return tuple(events.values())

    def close(self, calls: Api) -> None:
        if self._set is not None:
            calls.call("nvmlEventSetFree", self._set)
            self._set = None

    def _next(self, calls: Api) -> int | Absent | None:
        def attempt(symbol: str) -> int | Failure | None:
            event = abi.EventData()
            if failure := calls.call(symbol, self._set, byref(event), 0):
                if failure.code != abi.TIMEOUT:
                    return failure
                calls.note(symbol, "ok, with no further event")
                return None
            return int(event.eventData) if event.eventType == abi.EVENT_XID else None

        return calls.first(("nvmlEventSetWait_v2", "nvmlEventSetWait"), attempt)

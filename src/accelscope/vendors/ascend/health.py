"""A chip's health, and the error codes behind it."""

from __future__ import annotations

import time
from ctypes import byref, c_int, c_uint
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import ErrorEvent
from accelscope.model.timestamps import utc_text
from accelscope.vendors.ascend import abi
from accelscope.vendors.ascend.chip import Chip


def unhealthy(chip: Chip) -> bool | Absent:
    health = chip.number("health")
    if health == abi.HEALTH_NO_DEVICE:
        return Absent(Reason.DEVICE_LOST, "the driver's health call says that the chip is gone")
    return health if isinstance(health, Absent) else health != 0


def raised_codes(chip: Chip) -> frozenset[int] | Absent:
    codes, count = (c_uint * abi.MAX_ERROR_CODES)(), c_int(-1)
    if refusal := chip.status("errorcode_v2", byref(count), codes, abi.MAX_ERROR_CODES):
        return refusal
    if not 0 <= count.value <= abi.MAX_ERROR_CODES:
        return Absent(Reason.INVALID_DATA, f"the driver counts {count.value} error codes")
    return frozenset(codes[: count.value])


class Alarms(NamedTuple):
    """The driver lists the codes that stand now. Each time that one appears is an event."""

    raised: frozenset[int] = frozenset()
    events: tuple[ErrorEvent, ...] = ()

    def after(self, raised: frozenset[int]) -> Alarms:
        events = {event.code: event for event in self.events}
        for code in sorted(raised - self.raised):
            count = events[code].count + 1 if code in events else 1
            events[code] = ErrorEvent(code, count, utc_text(time.time()))
        return Alarms(raised, tuple(events.values()))

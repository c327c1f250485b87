"""Reads an Ascend chip's alarm level and error codes, and reports them as health issues."""

from __future__ import annotations

import time
from ctypes import byref, c_int, c_uint
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault, health_report, warning
from accelscope.model.reading import Figures
from accelscope.model.snapshot import ErrorEvent, HealthIssue
from accelscope.model.units import utc_text
from accelscope.vendors.ascend import abi
from accelscope.vendors.ascend.chip import Chip
from accelscope.vendors.common.figures import ecc_warning

_CODES_SHOWN = 4
_LOOK_UP = "look the codes up in Huawei's fault guide, or run `npu-smi info -t health`"
_GONE = Absent(Reason.DEVICE_LOST, "the driver's health call says that the chip is gone")
_FAULT_LEVELS = {abi.HEALTH_MAJOR: "major", abi.HEALTH_CRITICAL: "critical"}


def chip_health(chip: Chip, raised: frozenset[int] | Absent, uncorrected: int | Absent) -> Figures:
    """Judges the health by the driver's alarm level, as Huawei's exporter does.

    The error codes in `raised` are added as the explanation.
    """
    level = chip.number("health")
    if level == abi.HEALTH_NO_DEVICE:
        return health_report([], _GONE)
    issues = ecc_warning(uncorrected)
    codes = "" if isinstance(raised, Absent) else _describe_codes(chip, raised)
    if isinstance(level, int) and level != 0:
        issues.insert(0, _alarm(level, codes))
    elif codes:
        issues.insert(0, warning("error_code", f"the driver has raised {codes}; {_LOOK_UP}"))
    return health_report(issues, level if isinstance(level, Absent) else None)


def _alarm(level: int, codes: str) -> HealthIssue:
    cause = f": {codes}" if codes else ""
    advice = _LOOK_UP if codes else "run `npu-smi info -t health` for the cause"
    if level == abi.HEALTH_MINOR:
        return warning("minor_alarm", f"the chip has a minor alarm{cause}; {advice}")
    advice += ", and reset the chip if the alarm stays"
    if name := _FAULT_LEVELS.get(level):
        return fault(f"{name}_alarm", f"the chip has a {name} alarm{cause}; {advice}")
    return fault("driver_fault", f"the chip has the unknown alarm level {level}{cause}; {advice}")


def _describe_codes(chip: Chip, raised: frozenset[int]) -> str:
    """Lists the first few error codes, each with the driver's description."""
    parts = []
    for code in sorted(raised)[:_CODES_SHOWN]:
        text = chip.text("errorcode_string", c_uint(code), size=abi.ERROR_TEXT_SIZE)
        parts.append(f"0x{code:08X}" + ("" if isinstance(text, Absent) else f" ({text})"))
    more = len(raised) - len(parts)
    return ", ".join(parts) + (f" and {more} more" if more else "")


def raised_codes(chip: Chip) -> frozenset[int] | Absent:
    """Reads the error codes that are currently active."""
    codes, count = (c_uint * abi.MAX_ERROR_CODES)(), c_int(-1)
    if refusal := chip.status("errorcode_v2", byref(count), codes, abi.MAX_ERROR_CODES):
        return refusal
    if not 0 <= count.value <= abi.MAX_ERROR_CODES:
        return Absent(Reason.INVALID_DATA, f"the driver counts {count.value} error codes")
    return frozenset(codes[: count.value])


class Alarms(NamedTuple):
    """Turns the driver's list of active error codes into counted events."""

    raised: frozenset[int] = frozenset()
    events: tuple[ErrorEvent, ...] = ()

    def after(self, raised: frozenset[int]) -> Alarms:
        """Returns the state after a new list. Each code that was not active before is one event."""
        events = {event.code: event for event in self.events}
        for code in sorted(raised - self.raised):
            count = events[code].count + 1 if code in events else 1
            events[code] = ErrorEvent(code, count, utc_text(time.time()))
        return Alarms(raised, tuple(events.values()))

"""Throttle reasons as NVML's mask, and as one field for each bit."""

from __future__ import annotations

from functools import partial

from accelscope.model.absent import Absent
from accelscope.query.cells import CardRow, Field
from accelscope.vendors.nvml.abi import THROTTLE_REASONS

_BITS = {name: bit for bit, name in THROTTLE_REASONS.items()}
_FLAGS = {
    "gpu_idle": "idle",
    "applications_clocks_setting": "application_clocks",
    "sw_power_cap": "power_cap",
    "hw_slowdown": "hardware_slowdown",
    "hw_thermal_slowdown": "hardware_thermal",
    "hw_power_brake_slowdown": "power_brake",
    "sw_thermal_slowdown": "software_thermal",
    "sync_boost": "sync_boost",
}


def _mask(row: CardRow) -> int | Absent | None:
    """None if a reason has no bit in NVML: without it, a throttled card could read as free."""
    reasons = row.card.throttle_reasons
    if isinstance(reasons, Absent):
        return reasons
    mask = 0
    for reason in reasons:
        if reason in _BITS:
            mask |= _BITS[reason]
        elif reason.startswith("0x") and row.card.manufacturer == "nvidia":  # A newer driver's.
            mask |= int(reason, 16)
        else:
            return None
    return mask


def _state(reason: str, row: CardRow) -> str | Absent | None:
    reasons = row.card.throttle_reasons
    if isinstance(reasons, Absent):
        return reasons
    if reason in reasons:
        return "Active"
    return None if _mask(row) is None else "Not Active"


def _names(suffix: str) -> str:
    return f"clocks_event_reasons.{suffix} clocks_throttle_reasons.{suffix}"


THROTTLING = (
    Field(
        _names("active"), "What holds the clocks down, as NVML's mask", _mask, "0x{:016X}".format
    ),
    *(
        Field(_names(flag), "Active or Not Active", partial(_state, reason))
        for flag, reason in _FLAGS.items()
    ),
)

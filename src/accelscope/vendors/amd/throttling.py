"""Derives an AMD card's throttle reasons from the bit mask or the counters in gpu_metrics."""

from __future__ import annotations

from collections.abc import Callable

from accelscope.drm.rates import NO_BASELINE
from accelscope.model.absent import Absent, Reason
from accelscope.vendors.amd.metrics import Metrics

# Given a sensor's hwmon label, returns its temperature and critical temperature in degrees.
Thermometer = Callable[[str], tuple[float | Absent, float | Absent]]

# The groups of the chip-independent throttle mask (pm/swsmu/inc/amdgpu_smu.h).
_GROUPS = {
    "power_cap": 0xFFFF,
    "current_limit": 0xFFFF << 16,
    "hardware_thermal": 0xFFFF << 32,
    "other": 0xFFFF << 48,
}
_CPU_BITS = 1 << 21 | 1 << 33 | 1 << 46  # EDC_CPU, TEMP_CORE and PROCHOT_CPU.
# The bits that have a sensor: its field, its label, and the lowest limit seen on real cards.
_SENSOR_BITS = {
    34: ("memory", "mem", 95),
    35: ("edge", "edge", 85),
    36: ("hotspot", "junction", 100),
}
_NEAR_LIMIT_CELSIUS = 5
# Each counts the firmware's cycles in which its limit held the clocks down.
_COUNTERS = {
    "power_cap": ("ppt", "spl", "fppt", "sppt"),
    "hardware_thermal": ("prochot", "socket_thermal", "vr_thermal", "hbm_thermal", "gfx_thermal"),
}
_NOT_IN_TABLE = Absent(Reason.UNSUPPORTED, "this card's gpu_metrics has no throttle reasons")


def throttle_reasons(
    now: Metrics, before: Metrics | None, thermometer: Thermometer | None
) -> tuple[str, ...] | Absent:
    """Lists the reasons for which the card's clocks are being held down.

    With a `thermometer`, a sensor's bit counts only while that sensor is near its limit, because
    RDNA 3 and 4 firmware keeps the hotspot's bit set at any temperature (see 3251 in the
    drm/amd bug tracker).
    """
    if "throttle" in now:
        mask = int(now["throttle"])
        for bit in _SENSOR_BITS:
            if thermometer and mask >> bit & 1 and _is_cool(now, thermometer, *_SENSOR_BITS[bit]):
                mask ^= 1 << bit
    elif "apu_throttle" in now:
        mask = int(now["apu_throttle"]) & ~_CPU_BITS
    else:
        return _from_counters(now, before)
    return tuple(reason for reason, bits in _GROUPS.items() if mask & bits)


def _is_cool(now: Metrics, thermometer: Thermometer, field: str, label: str, lowest: int) -> bool:
    celsius, limit = thermometer(label)
    celsius = now.get(field, celsius)
    if isinstance(celsius, Absent):
        return False
    return celsius < (lowest if isinstance(limit, Absent) else limit) - _NEAR_LIMIT_CELSIUS


def _from_counters(now: Metrics, before: Metrics | None) -> tuple[str, ...] | Absent:
    """Lists the reasons whose counters have risen since the last reading."""
    counts = {name: now[name] for names in _COUNTERS.values() for name in names if name in now}
    if not counts:
        return _NOT_IN_TABLE
    if not any(counts.values()):
        return ()
    if before is None or any(before.get(name, count + 1) > count for name, count in counts.items()):
        return NO_BASELINE
    risen = {name for name, count in counts.items() if count > before[name]}
    if not risen and "cycles" in now and now["cycles"] == before.get("cycles"):
        return Absent(Reason.NO_BASELINE, "the firmware has not renewed gpu_metrics yet")
    return tuple(reason for reason, names in _COUNTERS.items() if risen.intersection(names))

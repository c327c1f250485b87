"""Reads a Hygon card's memory, utilization, temperatures, power, energy, clocks and fan."""

from __future__ import annotations

from ctypes import Structure, byref, c_float, c_int64, c_uint32, c_uint64
from typing import TypeVar

from accelscope.drm.figures import DEDICATED, memory_figures
from accelscope.drm.hwmon import MICRO, MILLI
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures
from accelscope.vendors.common.figures import unless_zero
from accelscope.vendors.common.library import Calls, Failure, scaled
from accelscope.vendors.hygon import abi

S = TypeVar("S", bound=Structure)

_FIRST_SENSOR = 0


def card_figures(calls: Calls, index: int) -> Figures:
    limit = calls.number(["rsmi_dev_power_cap_get"], index, _FIRST_SENSOR, kind=c_uint64)
    level = calls.number(["rsmi_dev_fan_speed_get"], index, _FIRST_SENSOR, kind=c_int64)
    chip = _temperature(calls, index, abi.TEMP_TYPE_EDGE)
    if isinstance(chip, Absent) and chip.reason is Reason.UNSUPPORTED:
        chip = _temperature(calls, index, abi.TEMP_TYPE_JUNCTION)
    return {
        "serial": calls.text(["rsmi_dev_serial_number_get"], index, size=abi.TEXT_SIZE),
        **_memory(calls, index),
        "cores_utilization_percent": calls.number(["rsmi_dev_busy_percent_get"], index),
        "memory_controller_utilization_percent": calls.number(
            ["rsmi_dev_memory_busy_percent_get"], index
        ),
        "temperature_celsius": chip,
        "memory_temperature_celsius": _temperature(calls, index, abi.TEMP_TYPE_MEMORY),
        "power_usage_watts": scaled(unless_zero(_power(calls, index), "power"), MICRO),
        "power_limit_watts": scaled(unless_zero(limit, "power limit"), MICRO),
        "energy_joules": _energy(calls, index),
        **_clock(calls, index, "cores", abi.CLK_TYPE_SYS),
        **_clock(calls, index, "memory", abi.CLK_TYPE_MEM),
        "fan_rpm": calls.number(["rsmi_dev_fan_rpms_get"], index, _FIRST_SENSOR, kind=c_int64),
        "fan_percent": (
            level if isinstance(level, Absent) else round(100 * level / abi.MAX_FAN_SPEED, 1)
        ),
    }


def padded_struct(struct: type[S]) -> S:
    """Makes a struct with spare bytes behind it, in case the library writes a larger version."""
    return struct.from_buffer(bytearray(abi.PADDED_SIZE))


def _memory(calls: Calls, index: int) -> Figures:
    total, used = (
        calls.number([f"rsmi_dev_memory_{what}_get"], index, abi.MEM_TYPE_VRAM, kind=c_uint64)
        for what in ("total", "usage")
    )
    if total == 0:  # The call succeeded but measured nothing.
        total = used = unless_zero(total, "total memory")
    return memory_figures(DEDICATED, total, used)


def _temperature(calls: Calls, index: int, sensor: int) -> float | Absent:
    symbol = "rsmi_dev_temp_metric_get"
    millidegrees = calls.number([symbol], index, sensor, abi.TEMP_CURRENT, kind=c_int64)
    return scaled(unless_zero(millidegrees, "temperature"), MILLI)


def _power(calls: Calls, index: int) -> int | Absent:
    def attempt(symbol: str) -> int | Failure:
        power, kind = c_uint64(), c_uint32()
        if symbol == "rsmi_dev_power_get":
            return calls.call(symbol, index, byref(power), byref(kind)) or power.value
        return calls.call(symbol, index, _FIRST_SENSOR, byref(power)) or power.value

    return calls.first(("rsmi_dev_power_get", "rsmi_dev_power_ave_get"), attempt)


def _energy(calls: Calls, index: int) -> float | Absent:
    steps, microjoules, stamp = c_uint64(), c_float(), c_uint64()
    outputs = byref(steps), byref(microjoules), byref(stamp)
    if refusal := calls.status(["rsmi_dev_energy_count_get"], index, *outputs):
        return refusal
    # On a chip without a counter, the library passes on gpu_metrics's placeholder values.
    if steps.value in (0, 2**64 - 1) or not microjoules.value > 0:
        return Absent(Reason.UNSUPPORTED, "the energy counter does not count")
    return round(steps.value * microjoules.value / MICRO, 3)


def _clock(calls: Calls, index: int, part: str, clock: int) -> Figures:
    names = (f"{part}_clock_megahertz", f"{part}_clock_max_megahertz")
    symbol = "rsmi_dev_gpu_clk_freq_get"
    table = calls.struct({symbol: lambda: padded_struct(abi.Frequencies)}, index, clock)
    if isinstance(table, Absent):
        return dict.fromkeys(names, table)
    # ROCm 6's layout, read as this one, has at most one level and a current one beyond it.
    if not table.current < table.num_supported <= len(table.frequency):
        detail = f"{symbol} gave level {table.current} of {table.num_supported}"
        return dict.fromkeys(names, Absent(Reason.INVALID_DATA, detail))
    hertz = table.frequency[: table.num_supported]
    if not any(hertz):
        return dict.fromkeys(names, unless_zero(0, f"{part} clock at every level"))
    return dict(zip(names, (hertz[table.current] / MICRO, max(hertz) / MICRO), strict=True))

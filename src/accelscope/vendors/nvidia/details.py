"""Reads the versions, modes and settings that only NVIDIA's own NVML is known to give."""

from __future__ import annotations

from ctypes import byref, c_int, c_uint

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures
from accelscope.vendors.common.library import scaled
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Handle, NvmlCalls
from accelscope.vendors.common.nvml.fields import field_value

FIELD_MEMORY_TEMP = 82
PSTATE_UNKNOWN = 32
COMPUTE_MODES = ("default", "exclusive_thread", "prohibited", "exclusive_process")


def card_details(calls: NvmlCalls, card: Handle) -> Figures:
    number = calls.number
    return {
        **calls.constant(_constant_details, card),
        "memory_temperature_celsius": _memory_temperature(calls, card),
        "power_limit_configured_watts": scaled(
            number(["nvmlDeviceGetPowerManagementLimit"], card), 1000
        ),
        "graphics_clock_megahertz": number(["nvmlDeviceGetClockInfo"], card, abi.CLOCK_GRAPHICS),
        "performance_state": _performance_state(number(["nvmlDeviceGetPerformanceState"], card)),
        "compute_mode": _enum_value(COMPUTE_MODES, number(["nvmlDeviceGetComputeMode"], card)),
        "persistence_mode": _enum_value(
            (False, True), number(["nvmlDeviceGetPersistenceMode"], card)
        ),
        "display_active": _enum_value((False, True), number(["nvmlDeviceGetDisplayActive"], card)),
    }


def _constant_details(calls: NvmlCalls, card: Handle) -> Figures:
    default_limit = calls.number(["nvmlDeviceGetPowerManagementDefaultLimit"], card)
    top_clock = calls.number(["nvmlDeviceGetMaxClockInfo"], card, abi.CLOCK_GRAPHICS)
    return {
        "vbios_version": calls.text(["nvmlDeviceGetVbiosVersion"], card, size=abi.TEXT_SIZE),
        "compute_capability": _compute_capability(calls, card),
        "power_limit_default_watts": scaled(default_limit, 1000),
        **_power_limit_range(calls, card),
        "graphics_clock_max_megahertz": top_clock,
    }


def extra_figures(calls: NvmlCalls, card: Handle, names: tuple[str, ...]) -> Figures:
    """Reads the figures that were requested by name, importing their large table only then."""
    from accelscope.vendors.nvidia.extra_figures import read

    return read(calls, card, names)


def _power_limit_range(calls: NvmlCalls, card: Handle) -> Figures:
    lowest, highest = c_uint(), c_uint()
    symbol = "nvmlDeviceGetPowerManagementLimitConstraints"
    failure = calls.call(symbol, card, byref(lowest), byref(highest))
    return {
        "power_limit_min_watts": failure.why if failure else lowest.value / 1000,
        "power_limit_max_watts": failure.why if failure else highest.value / 1000,
    }


def _enum_value(meanings: tuple[object, ...], code: int | Absent) -> object:
    """Looks up the meaning of an enum value."""
    if type(code) is Absent:
        return code
    if code >= len(meanings):
        return Absent(Reason.INVALID_DATA, f"the driver gave the unknown mode {code}")
    return meanings[code]


def _performance_state(state: int | Absent) -> int | Absent:
    is_unknown = state == PSTATE_UNKNOWN
    return Absent(Reason.UNSUPPORTED, "the driver calls the state unknown") if is_unknown else state


def _compute_capability(calls: NvmlCalls, card: Handle) -> str | Absent:
    major, minor = c_int(), c_int()
    symbol = "nvmlDeviceGetCudaComputeCapability"
    if failure := calls.call(symbol, card, byref(major), byref(minor)):
        return failure.why
    if major.value < 1 or minor.value < 0:
        return Absent(Reason.INVALID_DATA, f"{symbol} gave {major.value}.{minor.value}")
    return f"{major.value}.{minor.value}"


def _memory_temperature(calls: NvmlCalls, card: Handle) -> float | Absent:
    celsius = field_value(calls, card, FIELD_MEMORY_TEMP, "the memory's temperature")
    return celsius or Absent(Reason.UNSUPPORTED, "the driver gave 0, as it does with no sensor")

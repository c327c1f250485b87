"""Reads a card's memory, utilization, temperature, power, clocks, PCIe link and ECC counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import byref, c_uint, c_ulonglong

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures
from accelscope.vendors.common.library import Failure, scaled
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Handle, NvmlCalls

_MEMORY: dict[str, Callable[[], abi.MemoryV2 | abi.Memory]] = {
    # The older call counts the driver's reserve as used; nvidia-smi does not.
    "nvmlDeviceGetMemoryInfo_v2": lambda: abi.MemoryV2(abi.version_word(abi.MemoryV2, 2)),
    "nvmlDeviceGetMemoryInfo": abi.Memory,
}
_POWER_LIMIT = (
    "nvmlDeviceGetEnforcedPowerLimit",
    "nvmlDeviceGetPowerManagementLimit",
    "nvmlDeviceGetPowerManagementDefaultLimit",
)
_THROTTLE = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
# Figures that are one unsigned integer with no conversion: the symbol, and its extra arguments.
_PLAIN: dict[str, tuple[str, tuple[int, ...]]] = {
    "cores_clock_megahertz": ("nvmlDeviceGetClockInfo", (abi.CLOCK_SM,)),
    "memory_clock_megahertz": ("nvmlDeviceGetClockInfo", (abi.CLOCK_MEM,)),
    "pcie_generation": ("nvmlDeviceGetCurrPcieLinkGeneration", ()),
    "pcie_width_lanes": ("nvmlDeviceGetCurrPcieLinkWidth", ()),
}
_MAXIMA: dict[str, tuple[str, tuple[int, ...]]] = {
    "cores_clock_max_megahertz": ("nvmlDeviceGetMaxClockInfo", (abi.CLOCK_SM,)),
    "memory_clock_max_megahertz": ("nvmlDeviceGetMaxClockInfo", (abi.CLOCK_MEM,)),
    "pcie_generation_max": ("nvmlDeviceGetMaxPcieLinkGeneration", ()),
    "pcie_width_max_lanes": ("nvmlDeviceGetMaxPcieLinkWidth", ()),
}
_TRAFFIC = {
    "pcie_receive_bytes_per_second": abi.PCIE_RX,
    "pcie_transmit_bytes_per_second": abi.PCIE_TX,
}
MEMORY_FIGURES = tuple(f"memory_{part}_bytes" for part in ("total", "used", "free", "reserved"))
ECC_OFF = Absent(Reason.UNSUPPORTED, "ECC is turned off, so nothing counts errors")
_SLOW = Absent(Reason.NOT_REQUESTED, "the driver measures it for 20 ms; ask for it with --all")
_ZERO = Absent(Reason.UNSUPPORTED, "the driver gave 0, as it does where it has no sensor")


def card_figures(calls: NvmlCalls, card: Handle) -> Figures:
    """Reads the figures that all dialects share, except for those of `pcie_traffic`."""
    energy = calls.number(["nvmlDeviceGetTotalEnergyConsumption"], card, kind=c_ulonglong)
    figures: Figures = {
        **calls.constant(_constant_figures, card),
        **memory_figures(calls, card),
        **_utilization(calls, card),
        "temperature_celsius": _temperature(calls, card),
        "power_usage_watts": _watts(calls, card, ["nvmlDeviceGetPowerUsage"]),
        "power_limit_watts": _watts(calls, card, _POWER_LIMIT),
        "energy_joules": scaled(energy, 1000),
        **{name: calls.number([symbol], card, *rest) for name, (symbol, rest) in _PLAIN.items()},
        "throttle_reasons": _throttle_reasons(calls, card),
        "fan_percent": calls.if_offered(_fan, card),
        **dict.fromkeys(_TRAFFIC, _SLOW),
        **(calls.dialect.health or _ecc_figures)(calls, card),
    }
    return figures | {name: _ZERO for name in calls.dialect.absent_at_zero if figures[name] == 0}


def _constant_figures(calls: NvmlCalls, card: Handle) -> Figures:
    return {
        "driver_version": calls.text(["nvmlSystemGetDriverVersion"], size=abi.TEXT_SIZE),
        "serial": calls.text(["nvmlDeviceGetSerial"], card, size=abi.TEXT_SIZE),
        **{name: calls.number([symbol], card, *rest) for name, (symbol, rest) in _MAXIMA.items()},
    }


def memory_figures(calls: NvmlCalls, card: Handle) -> Figures:
    """Reads the memory of a card or of a MIG instance."""
    memory = calls.struct(_MEMORY, card)
    if not isinstance(memory, Absent) and memory.total == 0:
        memory = Absent(Reason.UNSUPPORTED, "the driver reported a total of 0 bytes")
    if isinstance(memory, Absent):
        # Chips that share the host's memory, such as GB10, answer NOT_SUPPORTED or a total of 0.
        is_unified = calls.dialect.has_unified_parts and memory.reason is Reason.UNSUPPORTED
        kind = "unified" if is_unified else memory
        return {"memory_kind": kind, **dict.fromkeys(MEMORY_FIGURES, memory)}
    no_reserve = Absent(Reason.UNSUPPORTED, "the older memory call counts the reserve as used")
    return {
        "memory_kind": "dedicated",
        "memory_total_bytes": memory.total,
        "memory_used_bytes": memory.used,
        "memory_free_bytes": memory.free,
        "memory_reserved_bytes": getattr(memory, "reserved", no_reserve),
    }


def _utilization(calls: NvmlCalls, card: Handle) -> Figures:
    def codec(symbol: str) -> int | Failure:
        percent, period = c_uint(), c_uint()
        return calls.call(symbol, card, byref(percent), byref(period)) or percent.value

    rates = calls.struct({"nvmlDeviceGetUtilizationRates": abi.Utilization}, card)
    cores, memory = (rates, rates) if isinstance(rates, Absent) else (rates.gpu, rates.memory)
    return {
        "cores_utilization_percent": cores,
        "memory_controller_utilization_percent": memory,
        "encoder_utilization_percent": calls.first(["nvmlDeviceGetEncoderUtilization"], codec),
        "decoder_utilization_percent": calls.first(["nvmlDeviceGetDecoderUtilization"], codec),
    }


def _temperature(calls: NvmlCalls, card: Handle) -> int | Absent:
    def attempt(symbol: str) -> int | Failure:
        if symbol.endswith("V"):
            signed = abi.Temperature(abi.version_word(abi.Temperature, 1), abi.TEMPERATURE_GPU)
            return calls.call(symbol, card, byref(signed)) or int(signed.temperature)
        unsigned = c_uint()
        return calls.call(symbol, card, abi.TEMPERATURE_GPU, byref(unsigned)) or unsigned.value

    celsius = calls.first(("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"), attempt)
    if calls.dialect.negative_temperature_is_absent and isinstance(celsius, int) and celsius < 0:
        return Absent(Reason.INVALID_DATA, f"the driver gave {celsius}, which means no reading")
    return celsius


def _watts(calls: NvmlCalls, card: Handle, chain: Sequence[str]) -> float | Absent:
    power = calls.number(chain, card)
    is_in_watts = isinstance(power, int) and power < calls.dialect.watts_below
    return scaled(power, 1 if is_in_watts else 1000)


def _fan(calls: NvmlCalls, card: Handle) -> int | Absent:
    def attempt(symbol: str) -> int | Failure:
        percent = c_uint()
        first_fan = (0,) if symbol.endswith("_v2") else ()
        return calls.call(symbol, card, *first_fan, byref(percent)) or percent.value

    return calls.first(("nvmlDeviceGetFanSpeed_v2", "nvmlDeviceGetFanSpeed"), attempt)


def _throttle_reasons(calls: NvmlCalls, card: Handle) -> tuple[str, ...] | Absent:
    mask = calls.number(_THROTTLE, card, kind=c_ulonglong)
    if isinstance(mask, Absent):
        return mask
    if mask == abi.NO_FIGURE:
        return Absent(Reason.INVALID_DATA, "the driver set every bit of the mask")
    bits = (1 << position for position in range(mask.bit_length()))
    names = calls.dialect.throttle_reasons
    return tuple(names.get(bit, f"{bit:#x}") for bit in bits if mask & bit)


def pcie_traffic(calls: NvmlCalls, card: Handle) -> Figures:
    """Reads PCIe traffic. The driver sleeps 20 ms for each direction."""
    return {name: _traffic(calls, card, direction) for name, direction in _TRAFFIC.items()}


def _traffic(calls: NvmlCalls, card: Handle, direction: int) -> int | Absent:
    rate = calls.number(["nvmlDeviceGetPcieThroughput"], card, direction)
    return rate if isinstance(rate, Absent) else rate * 1024


def ecc_is_off(calls: NvmlCalls, card: Handle) -> bool:
    """Whether the driver reports that ECC is disabled. False if the call fails."""
    is_on, pending = c_uint(), c_uint()
    failure = calls.call("nvmlDeviceGetEccMode", card, byref(is_on), byref(pending))
    return failure is None and not is_on.value


def _ecc_errors(calls: NvmlCalls, card: Handle, kind: int, is_off: bool) -> int | Absent:
    def attempt(symbol: str) -> int | Failure:
        count = c_ulonglong()
        where = (abi.LOCATION_DRAM,) if symbol.endswith("Counter") else ()
        return calls.call(symbol, card, kind, abi.VOLATILE_ECC, *where, byref(count)) or count.value

    count = calls.first(("nvmlDeviceGetTotalEccErrors", "nvmlDeviceGetMemoryErrorCounter"), attempt)
    if count == abi.NO_FIGURE:
        return Absent(Reason.INVALID_DATA, "the driver gave 2^64-1 for an error count")
    return ECC_OFF if count == 0 and is_off else count


def _ecc_figures(calls: NvmlCalls, card: Handle) -> Figures:
    is_off = ecc_is_off(calls, card)
    return {
        "ecc_corrected_errors": _ecc_errors(calls, card, abi.CORRECTED, is_off),
        "ecc_uncorrected_errors": _ecc_errors(calls, card, abi.UNCORRECTED, is_off),
    }

"""Reads a MetaX card's memory, utilization, temperatures, power, clocks, fan and PCIe link."""

from __future__ import annotations

from ctypes import byref, c_int, c_uint, c_uint64, create_string_buffer
from typing import Any

from accelscope.host.pci import generation_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures
from accelscope.vendors.common.figures import unless_zero
from accelscope.vendors.common.library import Calls, Failure, decoded, scaled
from accelscope.vendors.metax import abi

_SLOW = Absent(Reason.NOT_REQUESTED, "this metric is slow to read; ask for it with --all")
_NO_RESERVE = Absent(Reason.UNSUPPORTED, "the driver counts its reserve as used")
_PWM = Absent(Reason.UNSUPPORTED, "the driver gives a PWM value, and not its scale")


def card_figures(calls: Calls, card: int, brand: int, slow_figures: bool) -> Figures:
    # The N series has a deep-learning accelerator where the others have compute cores.
    usage, old_cores_clock, old_memory_clock, levels = (
        (abi.USAGE_DLA, abi.OLD_CLOCK_DLA, abi.OLD_CLOCK_MC, abi.DPM_DLA)
        if brand == abi.BRAND_N
        else (abi.USAGE_XCORE, abi.OLD_CLOCK_XCORE, abi.OLD_CLOCK_MC0, abi.DPM_XCORE)
    )
    limit = calls.number(["mxSmlGetBoardPowerLimit"], card)
    return {
        "driver_version": _text(calls, "mxSmlGetDeviceVersion", card, abi.VERSION_DRIVER),
        "serial": _text(calls, "mxSmlGetBoardSerial", card),
        **_memory(calls, card),
        "cores_utilization_percent": _usage(calls, card, usage),
        "encoder_utilization_percent": _usage(calls, card, abi.USAGE_ENCODER),
        "decoder_utilization_percent": _usage(calls, card, abi.USAGE_DECODER),
        "temperature_celsius": _celsius(calls, card, abi.SENSOR_CHIP, abi.OLD_SENSOR_CHIP),
        "memory_temperature_celsius": _celsius(
            calls, card, abi.SENSOR_MEMORY, abi.OLD_SENSOR_MEMORY
        ),
        "power_usage_watts": _power(calls, card),
        "power_limit_watts": scaled(unless_zero(limit, "power limit"), 1000),
        "cores_clock_megahertz": _clock(calls, card, abi.CLOCK_CORES, old_cores_clock),
        "cores_clock_max_megahertz": _top_clock(calls, card, levels),
        "memory_clock_megahertz": unless_zero(
            _clock(calls, card, abi.CLOCK_MEMORY, old_memory_clock), "memory clock"
        ),
        "memory_clock_max_megahertz": _top_clock(calls, card, abi.DPM_MC),
        "throttle_reasons": _throttle_reasons(calls, card),
        **_fan(calls, card),
        **_link(calls, card, "mxSmlGetPcieInfo", ""),
        **_link(calls, card, "mxSmlGetPcieMaxLinkInfo", "_max"),
        **_traffic(calls, card, slow_figures),
        "partitions": (),  # A virtual function is listed as a card.
    }


def _text(calls: Calls, symbol: str, *arguments: int) -> str | Absent:
    # The size goes by reference, and the driver writes nothing unless it is set.
    out, size = create_string_buffer(abi.TEXT_SIZE), c_uint(abi.TEXT_SIZE)
    return calls.status([symbol], *arguments, out, byref(size)) or decoded(out.value, symbol)


def _filled(symbol: str, rows: Any, size: c_uint) -> list[Any] | Absent:
    """Returns the rows that a call wrote, or why its count of rows is unusable."""
    if size.value == 0:
        return Absent(Reason.UNSUPPORTED, f"{symbol} answered with an empty list")
    if size.value > len(rows):
        detail = f"{symbol} claims {size.value} rows in a buffer of {len(rows)}"
        return Absent(Reason.INVALID_DATA, detail)
    return list(rows[: size.value])


def _memory(calls: Calls, card: int) -> Figures:
    memory = calls.struct({"mxSmlGetMemoryInfo": abi.MemoryInfo}, card)
    if not isinstance(memory, Absent) and memory.vramTotal == 0:
        memory = Absent(Reason.UNSUPPORTED, "the driver reported a total of 0 KiB")
    sizes = {"memory_kind": "dedicated", "memory_reserved_bytes": _NO_RESERVE}
    names = ("memory_total_bytes", "memory_used_bytes", "memory_free_bytes")
    if isinstance(memory, Absent):
        return sizes | dict.fromkeys(names, memory)
    total, used = memory.vramTotal * 1024, memory.vramUse * 1024
    return sizes | dict(zip(names, (total, used, total - used), strict=True))


def _usage(calls: Calls, card: int, unit: int) -> int | Absent:
    return calls.number(["mxSmlGetDeviceIpUsage"], card, unit, kind=c_int)


def _celsius(calls: Calls, card: int, sensor: int, old_sensor: int) -> float | Absent:
    def attempt(symbol: str) -> int | Failure:
        if symbol.endswith("V"):
            reading = abi.Temperature(abi.TEMPERATURE_V1, sensor)
            return calls.call(symbol, card, byref(reading)) or int(reading.temperature)
        hundredths = c_int()
        return calls.call(symbol, card, old_sensor, byref(hundredths)) or hundredths.value

    hundredths = calls.first(("mxSmlGetTemperatureV", "mxSmlGetTemperatureInfo"), attempt)
    return scaled(unless_zero(hundredths, "temperature"), 100)


def _power(calls: Calls, card: int) -> float | Absent:
    symbol = "mxSmlGetBoardPowerInfo"
    buffer, size = (abi.Rail * abi.MAX_RAILS)(), c_uint(abi.MAX_RAILS)
    rails = calls.status([symbol], card, byref(size), buffer) or _filled(symbol, buffer, size)
    if isinstance(rails, Absent):
        return rails
    milliwatts: int = sum(rail.power for rail in rails)
    if milliwatts == 0:  # A running card never draws 0 W.
        return Absent(Reason.UNSUPPORTED, "the driver reported 0 mW on every rail")
    return milliwatts / 1000


def _clock(calls: Calls, card: int, domain: int, old_domain: int) -> int | Absent:
    def attempt(symbol: str) -> int | Absent | Failure:
        buffer, size = (c_uint * abi.MAX_CLOCKS)(), c_uint(abi.MAX_CLOCKS)
        if symbol == "mxSmlGetClockInfo":
            return calls.call(symbol, card, domain, buffer) or int(buffer[0])
        failure = calls.call(symbol, card, old_domain, byref(size), buffer)
        clocks = _filled(symbol, buffer, size)
        return failure or (clocks if isinstance(clocks, Absent) else int(clocks[0]))

    return calls.first(("mxSmlGetClockInfo", "mxSmlGetClocks"), attempt)


def _top_clock(calls: Calls, card: int, domain: int) -> int | Absent:
    symbol = "mxSmlGetDpmIpClockInfo"
    buffer, size = (c_uint * abi.MAX_CLOCKS)(), c_uint(abi.MAX_CLOCKS)
    levels = calls.status([symbol], card, domain, buffer, byref(size)) or _filled(
        symbol, buffer, size
    )
    return levels if isinstance(levels, Absent) else unless_zero(int(levels[-1]), "top clock")


def _throttle_reasons(calls: Calls, card: int) -> tuple[str, ...] | Absent:
    mask = calls.number(["mxSmlGetCurrentClocksThrottleReason"], card, kind=c_uint64)
    if isinstance(mask, Absent):
        return mask
    if mask == 2**64 - 1:
        return Absent(Reason.INVALID_DATA, "the driver set every bit of the mask")
    bits = [1 << position for position in range(64) if mask >> position & 1]
    return tuple(abi.THROTTLE_REASONS.get(bit, f"{bit:#x}") for bit in bits)


def _fan(calls: Calls, card: int) -> Figures:
    rpm, pwm = c_uint(), c_uint()
    refusal = calls.status(["mxSmlGetFanSpeedInfo"], card, byref(rpm), byref(pwm))
    return {"fan_rpm": refusal or rpm.value, "fan_percent": refusal or _PWM}


def _link(calls: Calls, card: int, symbol: str, which: str) -> Figures:
    generation, width = f"pcie_generation{which}", f"pcie_width{which}_lanes"
    link = calls.struct({symbol: abi.PcieInfo}, card)
    if not isinstance(link, Absent) and link.width == 0:
        link = Absent(Reason.UNSUPPORTED, f"{symbol} gave zeros, as it does in a virtual machine")
    if isinstance(link, Absent):
        return {generation: link, width: link}
    return {generation: generation_of(f"{link.speed:g}"), width: link.width}


def _traffic(calls: Calls, card: int, wanted: bool) -> Figures:
    names = ("pcie_receive_bytes_per_second", "pcie_transmit_bytes_per_second")
    rates = calls.struct({"mxSmlGetPcieThroughput": abi.PcieThroughput}, card) if wanted else _SLOW
    if isinstance(rates, Absent):
        return dict.fromkeys(names, rates)
    return dict(zip(names, (rates.rx * 10**6, rates.tx * 10**6), strict=True))

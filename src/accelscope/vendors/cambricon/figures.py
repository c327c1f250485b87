"""Reads a Cambricon card's memory, utilization, temperatures, power, clocks and ECC counts."""

from __future__ import annotations

from typing import Any

from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import CELSIUS, within
from accelscope.model.reading import Figures
from accelscope.model.units import MIB
from accelscope.vendors.cambricon import abi
from accelscope.vendors.cambricon.calls import CndevCalls
from accelscope.vendors.common.figures import unless_zero

_MEMORY = {"cndevGetMemoryUsageV2": abi.MemoryInfoV2, "cndevGetMemoryUsage": abi.MemoryInfo}
_POWER = {"cndevGetDevicePowerInfo": abi.DevicePowerInfo, "cndevGetPowerInfo": abi.PowerInfo}
_MEMORY_FIGURES = ("kind", "total_bytes", "used_bytes", "free_bytes", "reserved_bytes")
# The header defines no value for a missing sensor, so values such as -100 are rejected by range.
_PLAUSIBLE_CELSIUS = (-60, CELSIUS[1])


def card_figures(calls: CndevCalls, card: int) -> Figures:
    load = calls.query({"cndevGetDeviceUtilizationInfo": abi.UtilizationInfo}, card)
    power = calls.query(_POWER, card)
    ecc = calls.query({"cndevGetECCInfo": abi.ECCInfo}, card)
    return {
        "driver_version": _driver_version(calls, card),
        "serial": _serial(calls, card),
        **memory_figures(calls, card),
        "cores_utilization_percent": _field(load, "averageCoreUtilization"),
        **_temperatures(calls, card),
        "power_usage_watts": unless_zero(_field(power, "usage"), "power draw"),
        "power_limit_watts": unless_zero(_field(power, "cap"), "power cap"),
        **_clocks(calls, card),
        "ecc_corrected_errors": _field(ecc, "correctedError"),
        "ecc_uncorrected_errors": _field(ecc, "uncorrectedError"),
    }


def memory_figures(calls: CndevCalls, device: int) -> Figures:
    """Reads the memory of a card or of a MIM instance."""
    memory = calls.query(_MEMORY, device)
    # Use globalMemory as the total, as Cambricon's exporter does. Version 5 lacks that field.
    total = unless_zero(
        _field(memory, "globalMemory") or memory.physicalMemoryTotal, "total memory"
    )
    if isinstance(total, Absent):
        return {f"memory_{figure}": total for figure in _MEMORY_FIGURES}
    used = memory.physicalMemoryUsed  # In MiB, which the header writes as MB.
    reserved: int | Absent
    if isinstance(memory, abi.MemoryInfoV2):
        reserved, free = memory.reservedMemory * MIB, total - used - memory.reservedMemory
    else:
        reserved = Absent(Reason.UNSUPPORTED, "cndevGetMemoryUsage does not give the reserve")
        free = memory.physicalMemoryTotal - used
    return {
        "memory_kind": "dedicated",
        "memory_total_bytes": total * MIB,
        "memory_used_bytes": used * MIB,
        "memory_free_bytes": free * MIB,
        "memory_reserved_bytes": reserved,
    }


def link_figures(calls: CndevCalls, card: int) -> Figures:
    link = calls.query({"cndevGetCurrentPCIInfo": abi.CurrentPCIInfo}, card)
    return {
        "pcie_generation": unless_zero(_field(link, "currentSpeed"), "link speed"),
        "pcie_width_lanes": unless_zero(_field(link, "currentWidth"), "link width"),
    }


def numa_node(calls: CndevCalls, card: int) -> int | Absent:
    node = _field(calls.query({"cndevGetNUMANodeIdByDevId": abi.NUMANodeId}, card), "nodeId")
    return Absent(Reason.UNSUPPORTED, "the driver names no NUMA node") if node == -1 else node


def _field(struct: Any, name: str) -> int | Absent:
    return struct if isinstance(struct, Absent) else int(getattr(struct, name))


def _driver_version(calls: CndevCalls, card: int) -> str | Absent:
    info = calls.query({"cndevGetVersionInfo": abi.VersionInfo}, card)
    major = unless_zero(_field(info, "driverMajorVersion"), "driver's version")
    if isinstance(major, Absent):
        return major
    return f"{major}.{info.driverMinorVersion}.{info.driverBuildVersion}"


def _serial(calls: CndevCalls, card: int) -> str | Absent:
    serial = unless_zero(_field(calls.query({"cndevGetCardSN": abi.CardSN}, card), "sn"), "serial")
    return serial if isinstance(serial, Absent) else f"{serial:x}"


def _temperatures(calls: CndevCalls, card: int) -> Figures:
    sensors = calls.query({"cndevGetTemperatureInfo": abi.TemperatureInfo}, card)

    def celsius(sensor: str) -> int | Absent:
        value = unless_zero(_field(sensors, sensor), f"{sensor} temperature")
        return value if isinstance(value, Absent) else within(_PLAUSIBLE_CELSIUS, value)

    return {"temperature_celsius": celsius("chip"), "memory_temperature_celsius": celsius("memory")}


def _clocks(calls: CndevCalls, card: int) -> Figures:
    clocks = calls.query({"cndevGetFrequencyInfo": abi.FrequencyInfo}, card)
    highest = clocks if isinstance(clocks, Absent) else clocks.boardFreqArange[1]
    return {
        "cores_clock_megahertz": unless_zero(_field(clocks, "boardFreq"), "core clock"),
        "cores_clock_max_megahertz": unless_zero(highest, "top core clock"),
        "memory_clock_megahertz": unless_zero(_field(clocks, "ddrFreq"), "memory clock"),
    }

"""Reads a Moore Threads card's memory, utilization, sensors, clocks, PCIe link and health."""

from __future__ import annotations

from ctypes import byref, c_int, c_uint, c_ulonglong, create_string_buffer

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.health import ecc_issues, fault, health_report
from accelscope.model.reading import Figures
from accelscope.vendors.common.figures import first_failure, unless_zero
from accelscope.vendors.common.library import decoded, scaled
from accelscope.vendors.mthreads import abi
from accelscope.vendors.mthreads.device import Handle

_LINK = {
    "pcie_generation": "pciCurGen",
    "pcie_generation_max": "pciMaxGen",
    "pcie_width_lanes": "pciCurWidth",
    "pcie_width_max_lanes": "pciMaxWidth",
}
_NO_LINK = Absent(Reason.UNSUPPORTED, "mtmlDeviceGetPciInfo gave 0")
_NO_FAN = Absent(Reason.UNSUPPORTED, "the card has no fan of its own")
_ECC_OFF = Absent(Reason.UNSUPPORTED, "ECC is switched off")
_NOT_OFFERED = {
    "power_limit_watts": Absent(Reason.UNSUPPORTED, "MTML has no call for the power limit"),
    "memory_controller_utilization_percent": Absent(
        Reason.UNSUPPORTED, "MTML does not say if its memory utilization is time busy or space used"
    ),
}


def card_figures(card: Handle) -> Figures:
    gpu, memory = card.child("mtmlDeviceInitGpu"), card.child("mtmlDeviceInitMemory")
    return {
        "serial": _serial(card),
        **memory_figures(memory),
        "cores_utilization_percent": _utilization(gpu),
        **_codecs(card.child("mtmlDeviceInitVpu")),
        "temperature_celsius": unless_zero(
            gpu.number("mtmlGpuGetTemperature", kind=c_int), "temperature"
        ),
        "power_usage_watts": _power(card),
        "cores_clock_megahertz": gpu.number("mtmlGpuGetClock"),
        "cores_clock_max_megahertz": unless_zero(gpu.number("mtmlGpuGetMaxClock"), "top clock"),
        "memory_clock_megahertz": unless_zero(memory.number("mtmlMemoryGetClock"), "memory clock"),
        "memory_clock_max_megahertz": unless_zero(
            memory.number("mtmlMemoryGetMaxClock"), "top clock"
        ),
        **_fan(card),
        **_health(memory),
        **_NOT_OFFERED,
    }


def memory_figures(memory: Handle) -> Figures:
    total = memory.number("mtmlMemoryGetTotal", kind=c_ulonglong)
    used = memory.number("mtmlMemoryGetUsed", kind=c_ulonglong)
    if total == 0:
        total = used = Absent(Reason.UNSUPPORTED, "the driver reported a total of 0 bytes")
    free = total if isinstance(total, Absent) else used
    if isinstance(total, int) and isinstance(used, int):
        free = total - used
    return {
        "memory_kind": total if isinstance(total, Absent) else "dedicated",
        "memory_total_bytes": total,
        "memory_used_bytes": used,
        "memory_free_bytes": free,
    }


def link_figures(pci: abi.PciInfo | Absent) -> Figures:
    if isinstance(pci, Absent):
        return dict.fromkeys(_LINK, pci)
    return {name: getattr(pci, field) or _NO_LINK for name, field in _LINK.items()}


def _serial(card: Handle) -> str | Absent:
    symbol, out = "mtmlDeviceGetSerialNumber", create_string_buffer(abi.TEXT_SIZE)
    # Only this call takes the length before the buffer.
    return card.status(symbol, abi.TEXT_SIZE, out) or decoded(out.value, symbol)


def _utilization(gpu: Handle) -> int | Absent:
    percent = gpu.number("mtmlGpuGetUtilization")
    if isinstance(percent, Absent) and percent.reason in NOT_OFFERED:
        compute = gpu.number("mtmlGpuGetEngineUtilization", abi.ENGINE_COMPUTE)
        return percent if isinstance(compute, Absent) else compute
    return percent


def _codecs(video: Handle) -> Figures:
    rates = video.struct("mtmlVpuGetUtilization", abi.CodecUtil)
    both = (rates, rates) if isinstance(rates, Absent) else (rates.encUtil, rates.decUtil)
    return {"encoder_utilization_percent": both[0], "decoder_utilization_percent": both[1]}


def _power(card: Handle) -> float | Absent:
    milliwatts = card.number("mtmlDeviceGetPowerUsage")
    if milliwatts == 0:  # A running card never draws 0 W.
        return Absent(Reason.UNSUPPORTED, "the driver reported 0 mW")
    return scaled(milliwatts, 1000)


def _fan(card: Handle) -> Figures:
    if card.number("mtmlDeviceCountFan") == 0:
        return {"fan_percent": _NO_FAN, "fan_rpm": _NO_FAN}
    return {
        "fan_percent": card.number("mtmlDeviceGetFanSpeed", 0),
        "fan_rpm": card.number("mtmlDeviceGetFanRpm", 0),
    }


def _health(memory: Handle) -> Figures:
    is_on, pending = c_uint(), c_uint()
    refusal = memory.status("mtmlMemoryGetEccMode", byref(is_on), byref(pending))

    def errors(kind: int) -> int | Absent:
        where = (abi.VOLATILE_ECC, abi.LOCATION_DRAM)
        count = memory.number("mtmlMemoryGetEccErrorCounter", kind, *where, kind=c_ulonglong)
        return _ECC_OFF if count == 0 and refusal is None and not is_on.value else count

    uncorrected = errors(abi.UNCORRECTED)
    if uncorrected == 2**64 - 1:
        uncorrected = Absent(Reason.INVALID_DATA, "the driver gave 2^64-1 for an error count")
    # A retired page is harmless, but a page that awaits retirement at reboot is still in use.
    waiting = memory.number("mtmlMemoryGetRetiredPagesPendingStatus")
    issues = ecc_issues(uncorrected)
    if waiting == 1:
        detail = "a damaged memory page is still in use; reboot to retire it"
        issues.append(fault("page_retirement_pending", detail))
    unknown = uncorrected if isinstance(uncorrected, Absent) else first_failure(waiting)
    return {
        "ecc_corrected_errors": errors(abi.CORRECTED),
        "ecc_uncorrected_errors": uncorrected,
        **health_report(issues, unknown),
    }

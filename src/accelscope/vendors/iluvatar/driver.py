"""Opens Iluvatar's ixml library, which exports part of NVML under NVML's own names.

Two things need code of their own: the process list, whose row size the sources disagree on, and the
health and ECC functions that ixml adds.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import byref, c_uint, c_ulonglong
from typing import Any

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault, health_report
from accelscope.model.reading import MAX_PID, CallLog, Driver, Figures
from accelscope.model.snapshot import HealthIssue
from accelscope.vendors.catalog import ILUVATAR
from accelscope.vendors.common.figures import RESET_OR_REPLACE, ecc_fault, first_failure
from accelscope.vendors.common.library import Failure, fill_rows
from accelscope.vendors.common.nvml.abi import NO_FIGURE, ProcessInfoV1
from accelscope.vendors.common.nvml.dialect import Dialect, Handle, NvmlCalls, nvml_names
from accelscope.vendors.common.nvml.driver import open_nvml
from accelscope.vendors.common.nvml.figures import ECC_OFF, ecc_is_off
from accelscope.vendors.iluvatar import abi
from accelscope.vendors.iluvatar.abi import ROW_SIZES

FILLER = 0xA5
_UNWRITTEN = int.from_bytes(bytes([FILLER]) * 8, "little")
_ALL_BITS = Absent(
    Reason.INVALID_DATA, "the driver set every bit, which means that it has no value"
)
# For each bit of the health mask: the issue's code, its meaning, and the advice. The header gives
# no severities.
_HEALTH_BITS = {
    0x1: ("hub_error", "an error in the system hub", RESET_OR_REPLACE),
    0x2: ("memory_controller_error", "a memory controller error", RESET_OR_REPLACE),
    0x4: ("overheated", "that the chip is too hot", "check the card's cooling"),
    0x8: ("overvoltage", "too high a voltage", "check the card's power supply"),
    0x10: ("ecc_error", "an ECC error", RESET_OR_REPLACE),
    0x20: ("memory_error", "a memory error", RESET_OR_REPLACE),
    0x40: ("pcie_error", "a PCIe error", "reseat the card and check its slot or riser"),
}


def fill_rows_of_any_size(
    symbol: str,
    row: type[ctypes.Structure],
    too_small: int,
    fill: Callable[[Any, ctypes.c_uint], Failure | None],
) -> list[ProcessInfoV1] | Absent | Failure:
    """Like `fill_rows`, but detects the row size from what the driver wrote.

    Every layout starts with the pid and the memory, so the first row is always right. From the
    second row on, a wrong size would invent pids. The buffer of `fill_rows` is large enough for
    rows of twice the header's size.
    """
    written = b""

    def fill_marked(buffer: Any, count: ctypes.c_uint) -> Failure | None:
        nonlocal written
        ctypes.memset(buffer, FILLER, ctypes.sizeof(buffer))
        failure = fill(buffer, count)
        written = bytes(buffer)
        return failure

    rows = fill_rows(symbol, row, too_small, fill_marked)
    return parse_rows(written, len(rows)) if isinstance(rows, list) else rows


def parse_rows(buffer: bytes, count: int) -> list[ProcessInfoV1]:
    """Parses the rows with the first size at which each was written and has a possible pid.

    If no size fits, the header's is used, and the caller reports the impossible rows.
    """

    def rows_of(size: int) -> list[ProcessInfoV1]:
        return [ProcessInfoV1.from_buffer_copy(buffer, n * size) for n in range(count)]

    for size in ROW_SIZES:
        rows = rows_of(size)
        if all(0 < row.pid <= MAX_PID and row.usedGpuMemory != _UNWRITTEN for row in rows):
            return rows
    return rows_of(ROW_SIZES[0])


def health_figures(calls: NvmlCalls, card: Handle) -> Figures:
    """Reads the ECC counts and the health mask with ixml's own functions."""
    corrected, uncorrected = _ecc_errors(calls, card)
    mask = calls.number([abi.HEALTH], card, kind=c_ulonglong)
    if mask == NO_FIGURE:
        mask = _ALL_BITS
    issues = ecc_fault(uncorrected) + ([] if isinstance(mask, Absent) else _mask_issues(mask))
    unknown = mask if isinstance(mask, Absent) else first_failure(uncorrected)
    return {
        "ecc_corrected_errors": corrected,
        "ecc_uncorrected_errors": uncorrected,
        **health_report(issues, unknown),
    }


def _mask_issues(mask: int) -> list[HealthIssue]:
    found = [meaning for bit, meaning in _HEALTH_BITS.items() if mask & bit]
    if unnamed := mask & ~sum(_HEALTH_BITS):
        found.append(("driver_fault", f"the unknown health bits {unnamed:#x}", RESET_OR_REPLACE))
    return [fault(code, f"the driver reports {seen}; {remedy}") for code, seen, remedy in found]


def _ecc_errors(calls: NvmlCalls, card: Handle) -> list[int | Absent]:
    if ecc_is_off(calls, card):
        return [ECC_OFF, ECC_OFF]
    counts = c_uint(), c_uint()
    if refusal := calls.status([abi.ECC_ERRORS], card, *map(byref, counts)):
        return [refusal, refusal]
    return [_ALL_BITS if count.value == abi.NO_COUNT else count.value for count in counts]


IXML = Dialect(
    ILUVATAR,
    symbols=abi.SYMBOLS,
    # The header sets `version` to 2 where NVML wants a version word, and does not say which error a
    # mismatch returns.
    unreliable=nvml_names("DeviceGetMemoryInfo_v2"),
    throttle_reasons={},  # The header names no bit.
    is_imitated=False,
    has_unified_parts=False,
    has_engines=False,
    samples_confirmed=False,
    link_from_sysfs=True,
    # One chip of a board has no power reading, and older drivers give a fanless card 0 percent.
    absent_at_zero=(
        *("power_usage_watts", "power_limit_watts", "fan_percent", "temperature_celsius"),
        *("cores_clock_max_megahertz", "memory_clock_megahertz", "memory_clock_max_megahertz"),
    ),
    # The header says milliwatts, and the vendor's exporter shows watts.
    watts_below=1000,
    health=health_figures,
    fill_processes=fill_rows_of_any_size,
)


def open_driver(host: Host, answers: CallLog) -> Driver | Absent:
    return open_nvml(IXML, host, answers)

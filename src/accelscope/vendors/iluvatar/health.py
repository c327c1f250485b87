"""Health and ECC counts, from the calls that ixml adds to NVML's."""

from __future__ import annotations

from ctypes import byref, c_uint, c_ulonglong

from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault, health_report
from accelscope.model.reading import Figures
from accelscope.model.snapshot import HealthIssue
from accelscope.vendors.health import RESET_OR_REPLACE, ecc_fault, first_failure
from accelscope.vendors.iluvatar import abi
from accelscope.vendors.nvml.abi import NO_FIGURE
from accelscope.vendors.nvml.dialect import Api, Handle
from accelscope.vendors.nvml.figures import ECC_OFF, ecc_is_off

_ALL_BITS = Absent(Reason.INVALID_DATA, "the driver set every bit, its mark for no figure")
# Our code for each bit of the health mask, what it says, and what to do. The header grades none.
_HEALTH_BITS = {
    0x1: ("hub_error", "an error in the system hub", RESET_OR_REPLACE),
    0x2: ("memory_controller_error", "a memory controller error", RESET_OR_REPLACE),
    0x4: ("overheated", "that the chip is too hot", "check the card's cooling"),
    0x8: ("overvoltage", "too high a voltage", "check the card's power supply"),
    0x10: ("ecc_error", "an ECC error", RESET_OR_REPLACE),
    0x20: ("memory_error", "a memory error", RESET_OR_REPLACE),
    0x40: ("pcie_error", "a PCIe error", "reseat the card and check its slot or riser"),
}


def health_figures(calls: Api, card: Handle) -> Figures:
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


def _ecc_errors(calls: Api, card: Handle) -> list[int | Absent]:
    if ecc_is_off(calls, card):
        return [ECC_OFF, ECC_OFF]
    counts = c_uint(), c_uint()
    if refusal := calls.status([abi.ECC_ERRORS], card, *map(byref, counts)):
        return [refusal, refusal]
    return [_ALL_BITS if count.value == abi.NO_COUNT else count.value for count in counts]

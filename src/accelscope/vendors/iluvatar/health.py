"""Health and ECC counts, from the calls that ixml adds to NVML's."""

from __future__ import annotations

from ctypes import byref, c_uint, c_ulonglong

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures
from accelscope.vendors.iluvatar import abi
from accelscope.vendors.nvml.abi import NO_FIGURE
from accelscope.vendors.nvml.dialect import Api, Handle
from accelscope.vendors.nvml.figures import ECC_OFF, ecc_is_off

_ALL_BITS = Absent(Reason.INVALID_DATA, "the driver set every bit, its mark for no figure")


def health_figures(calls: Api, card: Handle) -> Figures:
    corrected, uncorrected = _ecc_errors(calls, card)
    mask = calls.number([abi.HEALTH], card, kind=c_ulonglong)
    unhealthy: bool | Absent
    if isinstance(uncorrected, int) and uncorrected > 0:
        unhealthy = True
    elif isinstance(mask, Absent):
        unhealthy = mask
    else:
        unhealthy = _ALL_BITS if mask == NO_FIGURE else mask != 0
    return {
        "ecc_corrected_errors": corrected,
        "ecc_uncorrected_errors": uncorrected,
        "unhealthy": unhealthy,
    }


def _ecc_errors(calls: Api, card: Handle) -> list[int | Absent]:
    if ecc_is_off(calls, card):
        return [ECC_OFF, ECC_OFF]
    counts = c_uint(), c_uint()
    if refusal := calls.status([abi.ECC_ERRORS], card, *map(byref, counts)):
        return [refusal, refusal]
    return [_ALL_BITS if count.value == abi.NO_COUNT else count.value for count in counts]

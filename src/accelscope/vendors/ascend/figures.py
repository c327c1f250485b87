"""Reads an Ascend chip's memory, utilization, temperature, power, clocks and ECC counts."""

from __future__ import annotations

from ctypes import c_int
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason, is_not_offered
from accelscope.model.reading import Figures
from accelscope.model.units import MIB
from accelscope.vendors.ascend import abi
from accelscope.vendors.ascend.chip import Chip, or_older
from accelscope.vendors.common.figures import unless_zero
from accelscope.vendors.common.library import scaled

_NO_SIZE = Absent(Reason.UNSUPPORTED, "the driver reported a total of 0 MiB")
_NO_POWER = Absent(Reason.UNSUPPORTED, "the driver reported 0 W, which no running chip draws")
_ON_CHIP_0 = Absent(Reason.UNSUPPORTED, "the card's power is given for its first chip alone")


class _MemoryKind(NamedTuple):
    """The constants by which three DCMI calls select HBM or DDR."""

    rate: int
    clock: int
    ecc: int


_HBM = _MemoryKind(abi.RATE_HBM_BANDWIDTH, abi.FREQ_HBM, abi.DEVICE_TYPE_HBM)
_DDR = _MemoryKind(abi.RATE_DDR_BANDWIDTH, abi.FREQ_DDR, abi.DEVICE_TYPE_DDR)


def chip_figures(chip: Chip, name: str | Absent, chips_on_card: int) -> Figures:
    kind, memory = _memory(chip)
    return {
        **memory,
        "cores_utilization_percent": chip.number("utilization_rate", abi.RATE_AICORE),
        "memory_controller_utilization_percent": chip.number("utilization_rate", kind.rate),
        "temperature_celsius": unless_zero(chip.number("temperature", kind=c_int), "temperature"),
        "power_usage_watts": scaled(_tenths_of_a_watt(chip, name, chips_on_card) or _NO_POWER, 10),
        "cores_clock_megahertz": chip.number("frequency", abi.FREQ_AICORE),
        "cores_clock_max_megahertz": unless_zero(
            chip.number("frequency", abi.FREQ_AICORE_MAX), "top core clock"
        ),
        "memory_clock_megahertz": unless_zero(chip.number("frequency", kind.clock), "memory clock"),
        **_ecc(chip, kind),
    }


def _memory(chip: Chip) -> tuple[_MemoryKind, Figures]:
    hbm = chip.struct("hbm_info", abi.HbmInfo)
    if not isinstance(hbm, Absent) and hbm.memory_size == 0:
        hbm = _NO_SIZE
    if not isinstance(hbm, Absent):
        sizes = _sizes(hbm.memory_size, hbm.memory_usage)
        celsius = unless_zero(hbm.temp, "memory temperature")
        return _HBM, sizes | {"memory_temperature_celsius": celsius}
    # The first 910 has both kinds of memory, so a failed HBM read must not fall back to DDR.
    if chip.is_flat or not is_not_offered(hbm):
        return _HBM, _sizes(hbm, hbm) | {"memory_temperature_celsius": hbm}
    ddr = or_older(
        chip.struct("memory_info_v3", abi.MemoryInfoV3),
        lambda: chip.struct("memory_info_v2", abi.MemoryInfoV2),
    )
    if isinstance(ddr, Absent):
        return _DDR, _sizes(ddr, ddr)
    if ddr.memory_size == 0:
        return _DDR, _sizes(_NO_SIZE, _NO_SIZE)
    if isinstance(ddr, abi.MemoryInfoV3):
        return _DDR, _sizes(ddr.memory_size, ddr.memory_size - ddr.memory_available)
    detail = f"dcmi_get_device_memory_info_v2 gives only a percentage, {ddr.utiliza}"
    return _DDR, _sizes(ddr.memory_size, Absent(Reason.UNSUPPORTED, detail))


def _sizes(total: int | Absent, used: int | Absent) -> Figures:
    free = total - used if isinstance(total, int) and isinstance(used, int) else used
    mebibytes = {"memory_total_bytes": total, "memory_used_bytes": used, "memory_free_bytes": free}
    return {
        "memory_kind": total if isinstance(total, Absent) else "dedicated",
        **{name: n if isinstance(n, Absent) else n * MIB for name, n in mebibytes.items()},
    }


def _tenths_of_a_watt(chip: Chip, name: str | Absent, chips_on_card: int) -> int | Absent:
    is_310p = isinstance(name, str) and "310P" in name and not chip.is_flat
    # Report the card's power on chip 0 only, as npu-smi does, so that a sum counts it once.
    if (is_310p or chips_on_card == 2) and chip.ids[1] > 0:
        return _ON_CHIP_0
    if not is_310p:
        return chip.number("power_info", kind=c_int)
    power = chip.calls.number(["dcmi_mcu_get_power_info"], chip.ids[0], kind=c_int)
    if power in abi.MCU_NO_READING:
        return Absent(Reason.INVALID_DATA, f"the card's controller gave {power:#x}: no reading")
    return power


def _ecc(chip: Chip, kind: _MemoryKind) -> Figures:
    ecc = chip.struct("ecc_info", abi.EccInfo, kind.ecc)
    if not isinstance(ecc, Absent) and not ecc.enable_flag:
        ecc = Absent(Reason.UNSUPPORTED, "ECC is switched off")
    is_absent = isinstance(ecc, Absent)
    return {
        "ecc_corrected_errors": ecc if is_absent else ecc.single_bit_error_cnt,
        "ecc_uncorrected_errors": ecc if is_absent else ecc.double_bit_error_cnt,
    }

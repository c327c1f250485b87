"""Which chip this is."""

from __future__ import annotations

from ctypes import byref, c_int

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, address_from
from accelscope.model.absent import Absent, Reason
from accelscope.native.library import decoded
from accelscope.vendors.ascend import abi
from accelscope.vendors.ascend.chip import Chip, or_older
from accelscope.vendors.catalog import ASCEND


def logic_id(chip: Chip) -> int | Absent:
    """Our `index`. A card's id is shared by its chips, and a chip's repeats on every card."""
    if chip.is_flat:
        return chip.place[0]
    number = c_int(-1)
    if refusal := chip.calls.status(["dcmi_get_device_logic_id"], byref(number), *chip.place):
        return refusal
    if number.value < 0:
        return Absent(Reason.INVALID_DATA, f"the driver gave the logic id {number.value}")
    return number.value


def die_id(chip: Chip) -> str | Absent:
    """Written as Huawei's exporter writes it."""
    die = or_older(
        chip.struct("die_v2", abi.DieId, abi.DDIE if chip.is_flat else abi.VDIE),
        lambda: chip.struct("die", abi.DieId),
    )
    if isinstance(die, Absent):
        return die
    if not any(die.soc_die):
        return Absent(Reason.UNSUPPORTED, "the driver gave a die id of zeros")
    return "-".join(f"{word:08X}" for word in die.soc_die)


def bus_address(chip: Chip, host: Host) -> str | Absent:
    info = or_older(
        chip.struct("pcie_info_v2", abi.PcieInfoAll),
        lambda: chip.struct("pcie_info", abi.PcieInfo),
    )
    if isinstance(info, Absent):
        return info
    place = info.bdf_busid, info.bdf_deviceid, info.bdf_funcid
    if isinstance(info, abi.PcieInfoAll):
        return address_from(info.domain, *place)
    address = address_from(0, *place)
    return address if isinstance(address, Absent) else _in_any_domain(host, address)


def _in_any_domain(host: Host, address: str) -> str | Absent:
    """The older call gives no domain."""
    rest = address.partition(":")[2]
    found = [
        name
        for name in host.names(DEVICES)
        if name.partition(":")[2] == rest
        and host.integer(f"{DEVICES}/{name}/vendor") == ASCEND.pci_vendor
    ]
    if len(found) == 1:
        return found[0]
    detail = f"the driver gives {rest} with no domain, and {len(found)} Huawei devices in sysfs fit"
    return Absent(Reason.UNSUPPORTED, detail)


def chip_name(chip: Chip) -> str | Absent:
    info = or_older(
        chip.struct("chip_info_v2", abi.ChipInfoV2),
        lambda: chip.struct("chip_info", abi.ChipInfo),
    )
    return info if isinstance(info, Absent) else decoded(info.chip_name, "the query for the chip")

"""Calls DCMI for one chip, and reads the chip's index, die id, PCI address and name.

There are two APIs: `dcmi_*` takes a card id and a chip id, and the flat `dcmiv2_*` takes one device
id. `Chip` hides the difference.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import Structure, byref, c_int, c_uint
from typing import Any, NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, address_from
from accelscope.model.absent import Absent, Reason, is_not_offered
from accelscope.vendors.ascend import abi
from accelscope.vendors.catalog import ASCEND
from accelscope.vendors.common.library import Calls, decoded

# The flat API's name for a call, where it differs. None means that it has no such call.
_FLAT_NAMES = {
    "chip_info_v2": "chip_info",
    "chip_info": None,
    "die_v2": "die_id",
    "die": None,
    "pcie_info_v2": "pcie_info",
    "pcie_info": None,
    "memory_info_v3": None,
    "memory_info_v2": None,
    "errorcode_v2": "error_code_list",
    "errorcode_string": "error_info",
    "resource_info": "proc_mem_info",
}


class Chip(NamedTuple):
    """Makes DCMI calls for one chip. A call's `name` is what follows `dcmi_get_device_`."""

    calls: Calls
    ids: tuple[int, ...]  # (card, chip), or (device,) under the flat API.

    @property
    def is_flat(self) -> bool:
        """Whether the chip is read through the `dcmiv2_*` API."""
        return len(self.ids) == 1

    def status(self, name: str, *arguments: Any) -> Absent | None:
        return self.calls.status(self._symbols(name), *self.ids, *arguments)

    def number(self, name: str, *arguments: int, kind: Any = c_uint) -> int | Absent:
        return self.calls.number(self._symbols(name), *self.ids, *arguments, kind=kind)

    def struct(self, name: str, layout: Callable[[], Structure], *arguments: int) -> Any:
        """Makes a call that fills in a struct, and returns the struct or an `Absent`."""
        out = layout()
        return self.status(name, *arguments, byref(out)) or out

    def text(self, name: str, *arguments: Any, size: int) -> str | Absent:
        return self.calls.text(self._symbols(name), *self.ids, *arguments, size=size)

    def _symbols(self, name: str) -> list[str]:
        if not self.is_flat:
            return [f"dcmi_get_device_{name}"]
        flat_name = _FLAT_NAMES.get(name, name)
        return [f"dcmiv2_get_device_{flat_name}"] if flat_name else []


def or_older(newer: Any, older: Callable[[], Any]) -> Any:
    """Returns a newer call's result, or tries the equivalent older call if the newer one failed."""
    if not isinstance(newer, Absent) or newer.reason is Reason.DEVICE_LOST:
        return newer
    answer = older()
    return newer if is_not_offered(answer) else answer


def logic_id(chip: Chip) -> int | Absent:
    """Reads the chip's logic id, which becomes its `index`.

    Neither of the other ids is unique: chips share their card's id, and chip ids repeat on every
    card.
    """
    if chip.is_flat:
        return chip.ids[0]
    number = c_int(-1)
    if refusal := chip.calls.status(["dcmi_get_device_logic_id"], byref(number), *chip.ids):
        return refusal
    if number.value < 0:
        return Absent(Reason.INVALID_DATA, f"the driver gave the logic id {number.value}")
    return number.value


def die_id(chip: Chip) -> str | Absent:
    """Reads the chip's die id, in the format of Huawei's exporter."""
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
    ids = info.bdf_busid, info.bdf_deviceid, info.bdf_funcid
    if isinstance(info, abi.PcieInfoAll):
        return address_from(info.domain, *ids)
    address = address_from(0, *ids)
    return address if isinstance(address, Absent) else _in_any_domain(host, address)


def _in_any_domain(host: Host, address: str) -> str | Absent:
    """Looks up the PCI domain in sysfs, because the older call does not give it."""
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

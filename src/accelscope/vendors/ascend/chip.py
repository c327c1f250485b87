"""One chip, under either API: `dcmi_*` takes a card and a chip on it, `dcmiv2_*` one device id.

Which chips there are, as the arguments that name each.

Which chip this is.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from ctypes import Structure, byref, c_int, c_uint
from functools import partial
from typing import Any, NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, address_from
from accelscope.model.absent import Absent, Reason, is_not_offered
from accelscope.model.reading import PENDING
from accelscope.vendors.ascend import abi
from accelscope.vendors.ascend.forked_call import ForkedCall
from accelscope.vendors.catalog import ASCEND
from accelscope.vendors.common.library import Calls, decoded

_COUNT = "dcmi_get_device_num_in_card"
_MAX_CHIPS = 16
_GRACE_SECONDS = 0.5  # For the other cards, once one has answered.


def flat_chips(calls: Calls) -> list[tuple[int, ...]] | Absent:
    ids = _ids(calls, "dcmiv2_get_device_list", count_first=False)
    return ids if isinstance(ids, Absent) else [(device,) for device in ids]


def count_chips(calls: Calls, card: int) -> int | Absent:
    count = calls.number([_COUNT], card, kind=c_int)
    if isinstance(count, int) and not 0 < count <= _MAX_CHIPS:
        return Absent(Reason.INVALID_DATA, f"the driver counts {count} chips on card {card}")
    return count


class CardWalk:
    """Asks each card for its number of chips once: the library fixes them when it starts."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._errands: dict[int, ForkedCall[int]] = {}
        self._one_has_ended = threading.Event()

    def chips(self) -> list[tuple[int, ...]] | Absent:
        cards = _ids(self._calls, "dcmi_get_card_list", count_first=True)
        if isinstance(cards, Absent):
            return cards
        counts = self._counts(cards)
        # A host's cards are alike, so a silent one is taken to have as many chips as the others.
        # Each chip's reading asks again: it names the fault, or drops a chip that is not there.
        usual = max(counts.values(), default=1)
        return [(card, chip) for card in cards for chip in range(counts.get(card, usual))]

    def _counts(self, cards: list[int]) -> dict[int, int]:
        until = time.monotonic()
        if new := [card for card in cards if card not in self._errands]:
            self._calls.answers[_COUNT] = PENDING
            for card in new:
                ask = partial(count_chips, card=card)
                self._errands[card] = ForkedCall(self._calls, _COUNT, ask, self._one_has_ended.set)
            self._one_has_ended.wait()
            until = time.monotonic() + _GRACE_SECONDS
        outcomes = {card: self._errands[card].outcome(until) for card in cards}
        counts = {card: count for card, count in outcomes.items() if isinstance(count, int)}
        self._calls.answers[_COUNT] = f"ok for {len(counts)} of {len(cards)} cards, when listing"
        return counts


def _ids(calls: Calls, symbol: str, count_first: bool) -> list[int] | Absent:
    ids, count = (c_int * abi.MAX_CARD_NUM)(), c_int(-1)
    outputs = (byref(count), ids) if count_first else (ids, byref(count))
    if refusal := calls.status([symbol], *outputs, abi.MAX_CARD_NUM):
        return refusal
    if not 0 <= count.value <= abi.MAX_CARD_NUM:
        return Absent(Reason.INVALID_DATA, f"{symbol} counts {count.value} devices")
    return list(dict.fromkeys(ids[: count.value]))


# What follows `get_device_` in the flat API, where it differs. None: it has no such call.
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
    """Calls are named by what follows `dcmi_get_device_`."""

    calls: Calls
    place: tuple[int, ...]  # The arguments that name the chip.

    @property
    def is_flat(self) -> bool:
        return len(self.place) == 1

    def status(self, name: str, *arguments: Any) -> Absent | None:
        return self.calls.status(self._chain(name), *self.place, *arguments)

    def number(self, name: str, *arguments: int, kind: Any = c_uint) -> int | Absent:
        return self.calls.number(self._chain(name), *self.place, *arguments, kind=kind)

    def struct(self, name: str, layout: Callable[[], Structure], *arguments: int) -> Any:
        """The struct, filled in, or an `Absent`."""
        out = layout()
        return self.status(name, *arguments, byref(out)) or out

    def text(self, name: str, *arguments: Any, size: int) -> str | Absent:
        return self.calls.text(self._chain(name), *self.place, *arguments, size=size)

    def _chain(self, name: str) -> list[str]:
        if not self.is_flat:
            return [f"dcmi_get_device_{name}"]
        flat_name = _FLAT_NAMES.get(name, name)
        return [f"dcmiv2_get_device_{flat_name}"] if flat_name else []


def or_older(newer: Any, older: Callable[[], Any]) -> Any:
    """For calls that say the same: any error of the newer one is worth a try of the older."""
    if not isinstance(newer, Absent) or newer.reason is Reason.DEVICE_LOST:
        return newer
    answer = older()
    return newer if is_not_offered(answer) else answer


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

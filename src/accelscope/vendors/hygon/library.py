"""Finds and initializes Hygon's ROCm SMI library, which has the same file name as AMD's."""

from __future__ import annotations

from ctypes import c_uint16, c_uint64
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import PciBus
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import LOADED_FROM, CallLog
from accelscope.vendors.catalog import AMD, HYGON
from accelscope.vendors.common.kfd import read_topology
from accelscope.vendors.common.library import Calls, load
from accelscope.vendors.common.locate import candidates
from accelscope.vendors.hygon import abi
from accelscope.vendors.presence import cards_on_bus

MAX_CARDS = 1024
_SHARED_NAME = "librocm_smi64.so"


class OpenLibrary(NamedTuple):
    """An initialized library and the path that it was loaded from."""

    calls: Calls
    path: str


def open_library(host: Host, answers: CallLog) -> OpenLibrary | Absent | None:
    """Initializes the first library that lists a Hygon card. Returns None if there is no card."""
    bus = PciBus(host)
    has_cards = bool(cards_on_bus(HYGON, host, bus))
    tried = set()
    failures: list[Absent] = []
    others = []
    for name in candidates(HYGON.sonames, HYGON.directories, host):
        library = load([name], [], answers)
        if isinstance(library, Absent):
            if f"{name}: cannot open shared" not in library.detail:
                failures.append(library)
            continue
        if library._handle in tried:
            continue
        tried.add(library._handle)
        calls, path = Calls(library, abi.CODES, answers), answers[name].removeprefix(LOADED_FROM)
        is_hygons = _start(calls, _amd_devices(host, bus) if has_cards else MAX_CARDS)
        if is_hygons is True:
            return OpenLibrary(calls, path)
        if not isinstance(is_hygons, Absent):
            answers[name] += f", which lists no {HYGON.title} card"
            others.append(path)
        elif has_cards or name != _SHARED_NAME:  # Else it is AMD's, on a machine without a card.
            failures.append(is_hygons)
    if failures or not has_cards:
        return failures[0] if failures else None
    found = f"{others[0]} lists no Hygon card, and may be AMD's" if others else "none was found"
    return Absent(Reason.NO_LIBRARY, f"Hygon's {_SHARED_NAME} is needed, and {found}")


def device_count(calls: Calls) -> int | Absent:
    count = calls.number(["rsmi_num_monitor_devices"])
    if isinstance(count, int) and count > MAX_CARDS:
        return Absent(Reason.INVALID_DATA, f"the library counts {count} cards")
    return count


def manufacturer_of(calls: Calls, index: int) -> int | Absent:
    return calls.number(["rsmi_dev_vendor_id_get"], index, kind=c_uint16)


def _start(calls: Calls, amd_devices: int) -> bool | Absent:
    """Initializes a library, and tells whether it is Hygon's. If it is not, shut it down again."""
    if refusal := calls.status(["rsmi_init"], c_uint64(0)):
        return refusal
    count = device_count(calls)
    # AMD's library lists only AMD devices, so a higher count settles the question without a call to
    # a card that may hang.
    if isinstance(count, int) and (
        count > amd_devices
        or any(manufacturer_of(calls, n) == HYGON.pci_vendor for n in range(count))
    ):
        return True
    calls.call("rsmi_shut_down")
    return count if isinstance(count, Absent) else False


def _amd_devices(host: Host, bus: PciBus) -> int:
    """Returns the most devices that AMD's library could list, which counts each partition."""
    cards = cards_on_bus(AMD, host, bus)
    nodes = read_topology(host, {}).nodes
    return max(len(cards), sum(n.properties.get("vendor_id") == AMD.pci_vendor for n in nodes))

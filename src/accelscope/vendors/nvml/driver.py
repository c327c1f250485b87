"""Opening an NVML library, and one card's reading from start to end."""

from __future__ import annotations

import ctypes
from ctypes import c_void_p
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, PciBus, asleep, normal_address
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Answers, CardReading, CardRequest, Figures, unread
from accelscope.model.snapshot import ErrorEvent
from accelscope.native.library import Calls, Failure, load
from accelscope.vendors.catalog import Vendor
from accelscope.vendors.nvml import abi
from accelscope.vendors.nvml.events import EventWatch
from accelscope.vendors.nvml.figures import card_figures
from accelscope.vendors.nvml.mig import mig_instances
from accelscope.vendors.nvml.processes import card_processes
from accelscope.vendors.presence import cards_on_bus

MAX_CARDS = 1024
_VIRTUAL_ADAPTER = 0x1414  # The PCI id of Microsoft.
_EVENTS_NOT_WATCHED = Absent(Reason.NOT_REQUESTED, "only a long-running command sees events")


class Baseline(NamedTuple):
    card: object = None  # Whose it is: an index names another card after one has gone.
    newest_sample: int = 0
    events: tuple[ErrorEvent, ...] = ()


def open_nvml(vendor: Vendor, host: Host, answers: Answers) -> NvmlDriver | Absent:
    library = load(vendor.sonames, vendor.directories, answers)
    if isinstance(library, Absent):
        return library
    calls = Calls(library, abi.CODES, answers)
    return calls.status(("nvmlInit_v2", "nvmlInit")) or NvmlDriver(vendor, host, calls)


class NvmlDriver:
    def __init__(self, vendor: Vendor, host: Host, calls: Calls) -> None:
        self._vendor = vendor
        self._host = host
        self._calls = calls
        self._on_bus = cards_on_bus(vendor, PciBus(host))
        self._watches: dict[int, EventWatch] = {}

    def cards(self) -> list[str] | Absent:
        count = self._count(self._calls)
        return count if isinstance(count, Absent) else [str(index) for index in range(count)]

    def close(self) -> None:
        for watch in self._watches.values():
            watch.close(self._calls)
        self._calls.call("nvmlShutdown")

    def read(self, request: CardRequest) -> CardReading:
        index = int(request.card)
        calls = Calls(self._calls.library, self._calls.codes, request.answers)
        baseline: Baseline = request.baseline or Baseline()
        request.identify({"index": index})
        handle = self._why_not_to_wake(calls, index) or self._handle(calls, index)
        if isinstance(handle, Absent):
            # The event that says why a card is lost arrives just as its handle starts to fail.
            watch = self._watches.get(index)
            if watch and handle.reason is not Reason.SUSPENDED:
                events = watch.drain(calls, baseline.events)
                if not isinstance(events, Absent):
                    baseline = baseline._replace(events=events)
            figures: Figures = {"error_events": baseline.events} if baseline.events else {}
            return unread(handle)._replace(figures=figures, baseline=baseline)

        uuid = calls.text(["nvmlDeviceGetUUID"], handle, size=abi.TEXT_SIZE)
        request.identify({"id": uuid})
        address, maker = self._pci(calls, handle)
        if maker not in (None, self._vendor.pci_vendor):
            return CardReading({}, [], foreign=True)
        request.identify({"bus_address": address})
        request.identify({"name": calls.text(["nvmlDeviceGetName"], handle, size=abi.TEXT_SIZE)})
        if isinstance(uuid, str) and baseline.card != uuid:
            baseline = Baseline(uuid)

        figures = card_figures(calls, handle, request.round.slow_figures)
        instances = mig_instances(calls, handle, uuid if isinstance(uuid, str) else request.card)
        figures["partitions"] = (
            instances if isinstance(instances, Absent) else tuple(i.partition for i in instances)
        )
        listed = card_processes(calls, handle, instances, baseline.newest_sample)
        baseline = baseline._replace(newest_sample=listed.newest_sample)
        figures |= self._events(calls, index, handle, baseline, request.round.long_running)
        if not isinstance(figures["error_events"], Absent):
            baseline = baseline._replace(events=figures["error_events"])
        return CardReading(figures, listed.processes, listed.incomplete, baseline=baseline)

    def _events(
        self, calls: Calls, index: int, handle: c_void_p, baseline: Baseline, watching: bool
    ) -> Figures:
        if not watching:
            return {"error_events": _EVENTS_NOT_WATCHED}
        watch = self._watches.setdefault(index, EventWatch())
        return {"error_events": watch.start(calls, handle) or watch.drain(calls, baseline.events)}

    def _count(self, calls: Calls) -> int | Absent:
        count = calls.number(("nvmlDeviceGetCount_v2", "nvmlDeviceGetCount"))
        if isinstance(count, int) and count > MAX_CARDS:
            return Absent(Reason.INVALID_DATA, f"the driver counts {count} cards")
        return count

    def _handle(self, calls: Calls, index: int) -> c_void_p | Absent:
        def attempt(symbol: str) -> c_void_p | Failure:
            handle = c_void_p()
            return calls.call(symbol, index, ctypes.byref(handle)) or handle

        chain = ("nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetHandleByIndex")
        return calls.first(chain, attempt)

    def _why_not_to_wake(self, calls: Calls, index: int) -> Absent | None:
        """Looking up a handle initialises the card, so a sleeper's index must be known before."""
        sleeping = [asleep(self._host, card.folder) for card in self._on_bus]
        if not any(sleeping):
            return None
        if self._count(calls) == len(sleeping):
            return sleeping[index]  # NVML counts in PCI order.
        # A container or a job sees only some cards: ask for the indexes of those that are awake.
        for card, is_asleep in zip(self._on_bus, sleeping, strict=True):
            handle = c_void_p()
            by_address = ("nvmlDeviceGetHandleByPciBusId_v2", card.address.encode())
            if is_asleep or calls.call(*by_address, ctypes.byref(handle)):
                continue
            if calls.number(["nvmlDeviceGetIndex"], handle) == index:
                return None
        return next(why for why in sleeping if why)

    def _pci(self, calls: Calls, handle: c_void_p) -> tuple[str | Absent, int | None]:
        """The bus address, and the maker's id if known: T-Head ships a libnvidia-ml too."""
        chain = ("nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v2", "nvmlDeviceGetPciInfo")
        info = calls.struct(dict.fromkeys(chain, abi.PciInfo), handle)
        if isinstance(info, Absent):
            return info, None
        text = (info.busId or info.busIdLegacy).decode(errors="replace")
        address = normal_address(text)
        if address is None:
            return Absent(Reason.INVALID_DATA, f"{text!r} is no PCI address"), None
        # Under WSL and gVisor, sysfs lacks the card or shows a virtual adapter in its place.
        in_sysfs = self._host.integer(f"{DEVICES}/{address}/vendor")
        if isinstance(in_sysfs, Absent) or in_sysfs == _VIRTUAL_ADAPTER:
            return address, (info.pciDeviceId & 0xFFFF) or None
        return address, in_sysfs

"""Opens an NVML-style library, and assembles each card's reading from this folder's other files."""

from __future__ import annotations

import _thread
import ctypes
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, asleep, link_figures, normal_address
from accelscope.model.absent import Absent, Reason, is_not_offered
from accelscope.model.health import health_report
from accelscope.model.reading import CallLog, CardReading, CardRequest, Figures, Round, unread
from accelscope.model.snapshot import Activity, ErrorEvent
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.catalog import NVIDIA, VENDORS
from accelscope.vendors.common.library import Failure, load
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Constants, Dialect, Handle, NvmlCalls, api_for
from accelscope.vendors.common.nvml.events import XidEvents, with_events
from accelscope.vendors.common.nvml.figures import card_figures, pcie_traffic
from accelscope.vendors.common.nvml.health import XidHistory, card_health, is_down, reported_issues
from accelscope.vendors.common.nvml.kernel_log import KernelLog
from accelscope.vendors.common.nvml.mig import explain_refused_memory, mig_instances, mig_mode
from accelscope.vendors.common.nvml.processes import card_processes
from accelscope.vendors.common.nvml.samples import Cursor
from accelscope.vendors.presence import cards_on_bus

if TYPE_CHECKING:
    from accelscope.vendors.common.nvml.gpm import Profiler

MAX_CARDS = 1024
_CONSTANTS_TTL_SECONDS = 10.0
_VIRTUAL_ADAPTER = 0x1414  # The PCI id of Microsoft.
_PCI_INFO = ("nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v2", "nvmlDeviceGetPciInfo")
_LINK = ("pcie_generation", "pcie_generation_max", "pcie_width_lanes", "pcie_width_max_lanes")
_EVENTS_NOT_WATCHED = Absent(Reason.NOT_REQUESTED, "only a long-running command sees events")
_NOT_PROFILED = Absent(Reason.NOT_REQUESTED, "only a long-running command reads GPM")


class Baseline(NamedTuple):
    """The state that one reading of a card passes to the next."""

    card: object = None  # The card's UUID. An index may name another card after one is removed.
    address: str | None = None
    cursor: Cursor = Cursor()
    events: tuple[ErrorEvent, ...] = ()
    history: XidHistory = XidHistory()


def open_nvml(dialect: Dialect, host: Host, answers: CallLog) -> NvmlDriver | Absent:
    """Loads and initializes the library that `dialect` describes."""
    library = load(dialect.vendor.sonames, dialect.vendor.directories, answers, dialect.needs, host)
    if isinstance(library, Absent):
        return library
    calls = api_for(library, dialect, answers)

    def initialise(symbol: str) -> Failure | None:
        failure = calls.call(symbol)
        return None if failure and failure.code == abi.ALREADY_INITIALIZED else failure

    return calls.first(("nvmlInit_v2", "nvmlInit"), initialise) or NvmlDriver(host, calls)


class NvmlDriver:
    """The `Driver` for an NVML-style library. A card's key is its index, as a string."""

    def __init__(self, host: Host, calls: NvmlCalls) -> None:
        self._dialect = calls.dialect
        self._vendor = calls.dialect.vendor
        self._host = host
        self.calls = calls
        self._on_bus = cards_on_bus(self._vendor, host)
        self._events = XidEvents()
        self._profilers: dict[int, Profiler] = {}
        self._constants: dict[int, tuple[str, float, Constants]] = {}  # With a UUID and an expiry.
        self._suspended: tuple[Round | None, list[Absent | None]] = (None, [])
        self._suspended_lock = _thread.allocate_lock()
        self._log = KernelLog(host) if self._vendor is NVIDIA else None
        if self._log:
            calls.answers["/dev/kmsg"] = str(self._log.why_unread or "ok")

    def cards(self) -> list[str] | Absent:
        count = self._count(self.calls)
        return count if isinstance(count, Absent) else [str(index) for index in range(count)]

    def close(self) -> None:
        self._events.close(self.calls)
        for profiler in self._profilers.values():
            profiler.close(self.calls)
        self.calls.call("nvmlShutdown")

    def identify(self, index: int) -> tuple[Handle, str | Absent, str | Absent] | Absent:
        """Returns a card's handle, UUID and bus address."""
        handle = self._handle(self.calls, index)
        if isinstance(handle, Absent):
            return handle
        uuid = self.calls.text(["nvmlDeviceGetUUID"], handle, size=abi.TEXT_SIZE)
        return handle, uuid, self._place_on_bus(self.calls, handle)["address"]

    def read(self, request: CardRequest) -> CardReading:
        index = int(request.card)
        calls = api_for(self.calls.library, self._dialect, request.answers)
        baseline: Baseline = request.baseline or Baseline()
        request.identify({"index": index})
        handle = self._why_not_to_wake(calls, index, request.round) or self._handle(calls, index)
        if isinstance(handle, Absent):
            return self._without_handle(calls, index, handle, baseline)

        uuid = calls.text(["nvmlDeviceGetUUID"], handle, size=abi.TEXT_SIZE)
        request.identify({"id": uuid})
        if isinstance(uuid, str):
            calls.constants = self._constant_cache(index, uuid)
        on_bus = calls.constant(self._place_on_bus, handle)
        address = on_bus["address"]
        if on_bus["manufacturer"] not in (None, self._vendor.pci_vendor):
            return CardReading({}, [], foreign=True)
        request.identify({"bus_address": address})
        request.identify(calls.constant(_name, handle))
        if isinstance(uuid, str) and baseline.card != uuid:
            baseline = Baseline(uuid)

        figures = card_figures(calls, handle)
        if self._dialect.link_from_sysfs and isinstance(address, str):
            figures |= self._link_from_sysfs(address, figures)
        if on_bus["pci_id"]:
            figures["pci_id"] = on_bus["pci_id"]
        if self._dialect.details:
            figures |= self._dialect.details(calls, handle)
        figures["mig_mode"] = mig_mode(calls, handle)
        card_id = uuid if isinstance(uuid, str) else request.card
        instances = mig_instances(calls, handle, card_id, figures["mig_mode"])
        if isinstance(instances, list) and instances:
            figures |= explain_refused_memory(figures)
        figures["partitions"] = (
            instances if isinstance(instances, Absent) else tuple(i.partition for i in instances)
        )
        listed = card_processes(calls, handle, instances, baseline.cursor, figures)
        long_running = request.round.long_running
        figures |= self._activity(calls, index, handle, figures, long_running)
        codes = self._why_no_events(calls, index, handle, long_running) or self._events.take(
            calls, index
        )
        baseline = self._with_xids(baseline, codes, address)
        # Keep a lost card's earlier events: the last one says why the card was lost.
        is_lost = isinstance(codes, Absent) and codes.reason is Reason.DEVICE_LOST
        has_events = isinstance(codes, list) or (is_lost and baseline.events)
        figures["error_events"] = baseline.events if has_events else codes
        read_extra, asked = self._dialect.extra_figures, request.round.extra_figures
        extra = read_extra(calls, handle, asked) if read_extra and asked else None
        health, history = card_health(calls, handle, figures, baseline.history)
        profiler, sleeping_calls = self._profilers.get(index), None
        if request.round.slow_figures:
            # GPM's traffic covers the whole interval, and needs no call that sleeps.
            if profiler and profiler.traffic:
                figures |= profiler.traffic
            else:
                sleeping_calls = partial(pcie_traffic, calls, handle)
        return CardReading(
            figures | health,
            listed.processes,
            listed.incomplete,
            baseline=baseline._replace(cursor=listed.cursor, history=history),
            baseline_wait=profiler.baseline_wait if profiler else None,
            memory_answer=True,
            cores_answer=listed.cores_answer,
            extra_figures=extra,
            sleeping_calls=sleeping_calls,
        )

    def _without_handle(
        self, calls: NvmlCalls, index: int, why: Absent, baseline: Baseline
    ) -> CardReading:
        """Builds the reading of a card that is suspended, lost or inaccessible.

        The reading includes the card's XIDs, which may say what happened.
        """
        codes = [] if why.reason is Reason.SUSPENDED else self._events.take(calls, index)
        address = baseline.address
        if address is None and self._log and self._count(calls) == len(self._on_bus):
            address = self._on_bus[index].address  # NVML counts in bus order.
        baseline = self._with_xids(baseline, codes, address)
        was_down = baseline.history.was_down or is_down(calls)
        history = baseline.history._replace(read_at=time.monotonic(), was_down=was_down)
        figures = health_report(
            reported_issues(calls, history, why.reason is Reason.SUSPENDED), why
        )
        if baseline.events:
            figures["error_events"] = baseline.events
        return unread(why)._replace(figures=figures, baseline=baseline._replace(history=history))

    def _why_no_events(
        self, calls: NvmlCalls, index: int, handle: Handle, long_running: bool
    ) -> Absent | None:
        """Subscribes to the card's XID events. Returns the reason if there is no subscription."""
        if not calls.has("nvmlEventSetCreate"):
            return calls.not_offered()
        return self._events.watch(calls, index, handle) if long_running else _EVENTS_NOT_WATCHED

    def _with_xids(
        self, baseline: Baseline, codes: list[int] | Absent, address: str | Absent | None
    ) -> Baseline:
        """Adds the XIDs of new events, and those in the kernel log, to the baseline."""
        new = [] if isinstance(codes, Absent) else codes
        in_log = {}
        if self._log and isinstance(address, str):
            in_log = self._log.xids(address)
            if address != baseline.address:
                baseline = baseline._replace(address=address)
        if not (new or in_log):
            return baseline
        xids = dict(baseline.history.xids) | dict.fromkeys(new, time.monotonic())
        for code, logged in in_log.items():
            xids[code] = max(logged, xids.get(code, logged))
        history = baseline.history._replace(xids=xids)
        return baseline._replace(events=with_events(baseline.events, new), history=history)

    def _activity(
        self, calls: NvmlCalls, index: int, handle: Handle, figures: Figures, long_running: bool
    ) -> Figures:
        """Returns the GPM activity of the card and of its MIG instances."""
        if not calls.has("nvmlGpmSampleGet"):
            return {}
        partitions = () if isinstance(figures["partitions"], Absent) else figures["partitions"]
        activity: Activity | Absent = _NOT_PROFILED
        if long_running:
            if (profiler := self._profilers.get(index)) is None:
                from accelscope.vendors.common.nvml.gpm import Profiler

                profiler = self._profilers[index] = Profiler()
            is_mig = figures["mig_mode"] is True
            activity, partitions = profiler.read(calls, handle, partitions, is_mig)
        else:
            partitions = tuple(replace(each, activity=activity) for each in partitions)
        return {"activity": activity, "partitions": partitions or figures["partitions"]}

    def _link_from_sysfs(self, address: str, figures: Figures) -> Figures:
        """Reads from sysfs the PCIe link figures that the library does not offer."""
        missing = [name for name in _LINK if is_not_offered(figures[name])]
        in_sysfs = link_figures(self._host, f"{DEVICES}/{address}") if missing else {}
        return {name: in_sysfs[name] for name in missing if isinstance(in_sysfs[name], int)}

    def _count(self, calls: NvmlCalls) -> int | Absent:
        count = calls.number(("nvmlDeviceGetCount_v2", "nvmlDeviceGetCount"))
        if isinstance(count, int) and count > MAX_CARDS:
            return Absent(Reason.INVALID_DATA, f"the driver counts {count} cards")
        return count

    def _handle(self, calls: NvmlCalls, index: int) -> Handle | Absent:
        def attempt(symbol: str) -> Handle | Failure:
            handle = self._dialect.handle()
            return calls.call(symbol, index, ctypes.byref(handle)) or handle

        chain = ("nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetHandleByIndex")
        return calls.first(chain, attempt)

    def _constant_cache(self, index: int, uuid: str) -> Constants:
        """Returns the cache of this card's constant figures, which is emptied when it expires."""
        cached, now = self._constants.get(index), time.monotonic()
        if cached is None or cached[0] != uuid or now >= cached[1]:
            cached = self._constants[index] = (uuid, now + _CONSTANTS_TTL_SECONDS, {})
        return cached[2]

    def _suspended_cards(self, this_round: Round) -> list[Absent | None]:
        """Checks which cards are suspended, once for each round.

        The cards of a round are read at about the same time, so they share the result.
        """
        with self._suspended_lock:
            if self._suspended[0] is not this_round:
                self._suspended = this_round, [asleep(self._host, c.folder) for c in self._on_bus]
            return self._suspended[1]

    def _why_not_to_wake(self, calls: NvmlCalls, index: int, this_round: Round) -> Absent | None:
        """Returns a reason if the card at `index` is, or may be, suspended.

        Getting a handle wakes the card, so this must be known before the handle is requested.
        """
        suspended = self._suspended_cards(this_round)
        if not any(suspended):
            return None
        if self._vendor.counts_in_bus_order and self._count(calls) == len(suspended):
            return suspended[index]
        # The library's order is not the bus order, or a container sees only some of the cards. Look
        # up the index of each card that is awake.
        why = next(why for why in suspended if why)
        for card, is_asleep in zip(self._on_bus, suspended, strict=True):
            found = None if is_asleep else self._index_at(calls, card.address)
            if found == index:
                return None
            if isinstance(found, Absent):
                detail = f"the card cannot be told from one that is asleep: {found.detail}"
                why = Absent(Reason.SUSPENDED, detail)
        return why

    def _index_at(self, calls: NvmlCalls, address: str) -> int | Absent | None:
        """Returns the index of the card at a bus address, or None if this process cannot see it."""
        handle = self._dialect.handle()
        symbol = "nvmlDeviceGetHandleByPciBusId_v2"
        if failure := calls.call(symbol, address.encode(), ctypes.byref(handle)):
            is_hidden = failure.code == abi.NOT_FOUND or failure.why.reason is Reason.PERMISSION
            return None if is_hidden else failure.why
        return calls.number(["nvmlDeviceGetIndex"], handle)

    def _place_on_bus(self, calls: NvmlCalls, handle: Handle) -> Figures:
        """Reads a card's bus address, its PCI vendor id, and its PCI id if that is the vendor's."""
        pci = calls.struct(dict.fromkeys(_PCI_INFO, self._dialect.pci_info), handle)
        address, manufacturer = self._address_and_vendor(pci)
        pci_id = None
        if not isinstance(pci, Absent) and pci.pciDeviceId & 0xFFFF == self._vendor.pci_vendor:
            pci_id = f"{self._vendor.pci_vendor:04x}:{pci.pciDeviceId >> 16:04x}"
        return {"address": address, "manufacturer": manufacturer, "pci_id": pci_id}

    def _address_and_vendor(
        self, info: ctypes.Structure | Absent
    ) -> tuple[str | Absent, int | None]:
        """Returns a card's bus address, and its PCI vendor id if that is known.

        The id tells whose card it is, because T-Head also ships a library named libnvidia-ml.
        """
        if isinstance(info, Absent):
            return info, None
        text = (info.busId or info.busIdLegacy).decode(errors="replace")
        address = normal_address(text)
        if address is None:
            return Absent(Reason.INVALID_DATA, f"{text!r} is no PCI address"), None
        # Under WSL and gVisor, sysfs lacks the card or shows a virtual adapter in its place.
        in_sysfs = self._host.integer(f"{DEVICES}/{address}/vendor")
        if not isinstance(in_sysfs, Absent) and in_sysfs != _VIRTUAL_ADAPTER:
            return address, in_sysfs
        manufacturer = info.pciDeviceId & 0xFFFF
        # How the copies of NVML fill this field is unverified on hardware, so for them a value that
        # is no known vendor's id does not hide the card.
        is_trusted = self._dialect.is_imitated or any(
            manufacturer == other.pci_vendor for other in VENDORS
        )
        return address, manufacturer if manufacturer and is_trusted else None


def _name(calls: NvmlCalls, handle: Handle) -> Figures:
    return {"name": calls.text(["nvmlDeviceGetName"], handle, size=abi.TEXT_SIZE)}

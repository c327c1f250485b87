"""Opens MTML, and takes a complete reading of a Moore Threads card."""

from __future__ import annotations

import time
from ctypes import byref, c_void_p

from accelscope.host import pci
from accelscope.host.files import Host, as_text
from accelscope.host.procfs import shows_initial_namespace
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import CallLog, CardReading, CardRequest, Figures, unread
from accelscope.vendors.catalog import MTHREADS
from accelscope.vendors.common.library import Calls, load
from accelscope.vendors.mthreads import abi, mpc, tool
from accelscope.vendors.mthreads.device import Handle
from accelscope.vendors.mthreads.figures import card_figures, link_figures
from accelscope.vendors.mthreads.proc_util import Load, card_loads
from accelscope.vendors.mthreads.processes import CardOrInstance, card_processes
from accelscope.vendors.mthreads.tool_runs import ToolRuns
from accelscope.vendors.presence import cards_on_bus

_MAX_DEVICES = 1024
_WOULD_WAKE = Absent(Reason.SUSPENDED, f"{tool.NAME} reads every card, and would wake a sleeper")


def open_driver(host: Host, answers: CallLog) -> MtmlDriver | Absent:
    library = load(MTHREADS.sonames, MTHREADS.directories, answers, host=host)
    if isinstance(library, Absent):
        return library
    calls, root = Calls(library, abi.CODES, answers), c_void_p()
    refusal = calls.status(["mtmlLibraryInit"], byref(root))
    return refusal or MtmlDriver(host, Handle(calls, root, {}))


class MtmlDriver:
    """The driver for Moore Threads cards. A card's key is its index in MTML."""

    def __init__(self, host: Host, library: Handle) -> None:
        self._host = host
        self.library = library
        self._on_bus = cards_on_bus(MTHREADS, host)
        self._sees_host_pids = shows_initial_namespace(host)
        self._runs = ToolRuns()

    def cards(self) -> list[str] | Absent:
        count = _count(self.library)
        return count if isinstance(count, Absent) else [str(index) for index in range(count)]

    def close(self) -> None:
        self.library.status("mtmlLibraryShutDown")

    def read(self, request: CardRequest) -> CardReading:
        began, index = time.monotonic(), int(request.card)
        calls = Calls(self.library.calls.library, abi.CODES, request.answers)
        library = self.library._replace(calls=calls)
        request.identify({"index": index})
        sleeping = {card.address: pci.asleep(self._host, card.folder) for card in self._on_bus}
        # Creating a device's object calls its driver, so match a sleeping card by PCI order first.
        order_is_known = any(sleeping.values()) and _count(library) == len(sleeping) > index
        if order_is_known and (why := list(sleeping.values())[index]):
            return unread(why)
        card = library.child("mtmlLibraryInitDeviceByIndex", index)
        if isinstance(card.pointer, Absent):
            return unread(card.pointer)

        uuid = card.text("mtmlDeviceGetUUID")
        request.identify({"id": uuid})
        info = card.struct("mtmlDeviceGetPciInfo", abi.PciInfo)
        address = bus_address(info)
        request.identify({"bus_address": address})
        request.identify({"name": card.text("mtmlDeviceGetName")})
        kind = mpc.mpc_type(card)
        if kind == abi.MPC_INSTANCE and mpc.has_visible_parent(card):
            return CardReading({}, [], foreign=True)  # Its parent reports it, as a partition.
        if isinstance(address, str) and (why := sleeping.get(address)):
            return unread(why)

        figures = card_figures(card) | self._link(info, address)
        system = library.child("mtmlLibraryInitSystem")
        figures["driver_version"] = system.text("mtmlSystemGetDriverVersion")
        instances = mpc.mpc_instances(card, kind, uuid if isinstance(uuid, str) else request.card)
        devices: list[tuple[Handle, int | Absent, str | Absent | None]]
        if isinstance(instances, Absent):
            figures["partitions"], devices = instances, [(card, index, instances)]
        else:
            figures["partitions"] = tuple(each.partition for each in instances)
            devices = [
                (card, index, None),
                *((i.device, i.number, i.partition.id) for i in instances),
            ]

        # Run the tool after the library calls, so that a hung card never starts it.
        overview = _WOULD_WAKE if any(sleeping.values()) else self._runs.overview(request, began)
        places = [
            CardOrInstance(n, partition, self._loads(device)) for device, n, partition in devices
        ]
        processes, incomplete = card_processes(overview, address, places, self._sees_host_pids)
        if kind == abi.MPC_PARENT and isinstance(instances, Absent):
            # Its instances' processes cannot be told from those of other cards.
            has_some = isinstance(processes, list) and processes
            processes, incomplete = (processes, instances) if has_some else (instances, None)
        # An empty proc_util proves nothing: it may read 0 for a busy process.
        refusal = next((p.loads for p in places if isinstance(p.loads, Absent)), None)
        return CardReading(
            figures,
            processes,
            incomplete,
            baseline=self._runs.stuck,
            memory_answer=True,
            cores_answer=refusal,
        )

    def _loads(self, device: Handle) -> list[Load] | Absent:
        return card_loads(self._host, device.text("mtmlDeviceGetGpuPath"), device.calls.answers)

    def _link(self, info: abi.PciInfo | Absent, address: str | Absent) -> Figures:
        figures = link_figures(info)
        missing = [name for name, value in figures.items() if isinstance(value, Absent)]
        if missing and isinstance(address, str):
            in_sysfs = pci.link_figures(self._host, f"{pci.DEVICES}/{address}")
            figures |= {name: in_sysfs[name] for name in missing}
        return figures


def _count(library: Handle) -> int | Absent:
    count = library.number("mtmlLibraryCountDevice")
    if isinstance(count, int) and count > _MAX_DEVICES:
        return Absent(Reason.INVALID_DATA, f"the driver counts {count} devices")
    return count


def bus_address(info: abi.PciInfo | Absent) -> str | Absent:
    if isinstance(info, Absent):
        return info
    text = as_text(info.sbdf)
    return pci.normal_address(text) or Absent(Reason.INVALID_DATA, f"{text!r} is no PCI address")

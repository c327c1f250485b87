"""Opens CNDev, and takes a complete reading of a Cambricon card."""

from __future__ import annotations

from ctypes import CDLL, c_int

from accelscope.host import pci
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import health_report
from accelscope.model.reading import CallLog, CardReading, CardRequest, Figures, unread
from accelscope.vendors.cambricon import abi
from accelscope.vendors.cambricon.calls import CndevCalls
from accelscope.vendors.cambricon.figures import card_figures, link_figures, numa_node
from accelscope.vendors.cambricon.health import IN_PROBLEM, card_health
from accelscope.vendors.cambricon.mim import mim_instances
from accelscope.vendors.cambricon.processes import SHORTEST_AVERAGE_SECONDS, ProcessMeter
from accelscope.vendors.cambricon.smlu import slice_use
from accelscope.vendors.catalog import CAMBRICON
from accelscope.vendors.common.library import decoded, load
from accelscope.vendors.presence import cards_on_bus

_MAX_CARDS = 256  # An instance's handle stores its card's index in one byte.
_HANDLE = "cndevGetDeviceHandleByIndex"
_PCI = {"cndevGetPCIeInfoV2": abi.PCIeInfoV2, "cndevGetPCIeInfo": abi.PCIeInfo}
_NO_INSTANCE = Absent(Reason.UNSUPPORTED, "the driver does not say which MIM instance it runs in")


def open_driver(host: Host, answers: CallLog) -> CndevDriver | Absent:
    library = load(CAMBRICON.sonames, CAMBRICON.directories, answers, host=host)
    if isinstance(library, Absent):
        return library
    failure = CndevCalls(library, abi.CODES, answers).call("cndevInit", 0)
    if failure and failure.code != abi.NO_DEVICES:
        return failure.why
    return CndevDriver(host, library, answers, has_cards=failure is None)


class CndevDriver:
    """The driver for Cambricon cards. A card's key is its index."""

    def __init__(self, host: Host, library: CDLL, answers: CallLog, has_cards: bool) -> None:
        self._host = host
        self.calls = CndevCalls(library, abi.CODES, answers)
        self._has_cards = has_cards
        self._on_bus = cards_on_bus(CAMBRICON, host)
        self._meters: dict[int, ProcessMeter] = {}

    def cards(self) -> list[str] | Absent:
        count = _count(self.calls) if self._has_cards else 0
        return count if isinstance(count, Absent) else [str(index) for index in range(count)]

    def close(self) -> None:
        if self._has_cards:
            self.calls.call("cndevRelease")

    def identify(self, index: int) -> tuple[int, str | Absent, str | Absent] | Absent:
        """Returns a card's handle, UUID and bus address."""
        card = _handle(self.calls, index)
        if isinstance(card, Absent):
            return card
        return card, _uuid(self.calls, card), _address(self.calls, card)

    def read(self, request: CardRequest) -> CardReading:
        calls = CndevCalls(self.calls.library, abi.CODES, request.answers)
        index = int(request.card)
        request.identify({"index": index})
        card = self._why_not_to_wake(calls, index) or _handle(calls, index)
        if isinstance(card, Absent):
            health = health_report([IN_PROBLEM]) if calls.saw_faulty_device else {}
            return unread(card)._replace(figures=health)
        uuid = _uuid(calls, card)
        request.identify({"id": uuid})
        address = _address(calls, card)
        request.identify({"bus_address": address})
        if name := calls.name(card):  # Without one, the card is named after its PCI ids.
            request.identify({"name": name})

        figures = card_figures(calls, card) | self._bus_figures(calls, card, address)
        card_id = uuid if isinstance(uuid, str) else f"{CAMBRICON.name}-{index}"
        partitions = figures["partitions"] = mim_instances(calls, card, card_id)
        listed = self._meters.setdefault(index, ProcessMeter()).read(
            calls, card, _NO_INSTANCE if partitions else None, bool(request.baseline)
        )
        in_slices = slice_use(calls, card)
        return CardReading(
            figures | card_health(calls, card, figures),
            listed.processes,
            listed.incomplete,
            baseline=True,  # Marks the card as read. The library keeps the counters.
            baseline_wait=SHORTEST_AVERAGE_SECONDS if listed.lacks_baseline else None,
            memory_answer=True,
            cores_answer=listed.cores_answer,
            slice_use=in_slices,
        )

    def _bus_figures(self, calls: CndevCalls, card: int, address: str | Absent) -> Figures:
        figures = link_figures(calls, card)
        folder = f"{pci.DEVICES}/{address}"
        if isinstance(address, Absent) or not self._host.exists(folder):
            return figures | {"numa_node": numa_node(calls, card)}
        for name, value in pci.link_figures(self._host, folder).items():
            if not isinstance(figures.setdefault(name, value), int) and isinstance(value, int):
                figures[name] = value
        return figures

    def _why_not_to_wake(self, calls: CndevCalls, index: int) -> Absent | None:
        """Returns a reason if the card is asleep, without asking the card.

        cnmon numbers cards in PCI order, so the index identifies a PCI device, but only if the
        library lists every card on the bus.
        """
        sleeping = [pci.asleep(self._host, card.folder) for card in self._on_bus]
        if any(sleeping) and index < len(sleeping) == _count(calls):
            return sleeping[index]
        return None


def _count(calls: CndevCalls) -> int | Absent:
    info = calls.query({"cndevGetDeviceCount": abi.CardInfo})
    if isinstance(info, Absent):
        return info
    if info.number > _MAX_CARDS:
        return Absent(Reason.INVALID_DATA, f"the driver counts {info.number} cards")
    return int(info.number)


def _handle(calls: CndevCalls, index: int) -> int | Absent:
    if calls.exports(_HANDLE):
        return calls.number([_HANDLE], index, kind=c_int)
    calls.answers[_HANDLE] = "not exported, so the library takes the index"
    return index


def _uuid(calls: CndevCalls, card: int) -> str | Absent:
    info = calls.query({"cndevGetUUID": abi.UUID}, card)
    uuid = info if isinstance(info, Absent) else decoded(info.uuid, "cndevGetUUID")
    return uuid if isinstance(uuid, Absent) else f"MLU-{uuid}"


def _address(calls: CndevCalls, card: int) -> str | Absent:
    info = calls.query(_PCI, card)
    if isinstance(info, Absent):
        return info
    return pci.address_from(info.domain, info.bus, info.device, info.function)

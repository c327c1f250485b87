"""Opens MXSML, and takes a complete reading of a MetaX card."""

from __future__ import annotations

import itertools

from accelscope.host.files import Host, as_text
from accelscope.host.pci import DEVICES, asleep, link_figures, normal_address
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, CallLog, CardReading, CardRequest, Driver, unread
from accelscope.vendors.catalog import METAX
from accelscope.vendors.common.library import Calls, Failure, decoded, load
from accelscope.vendors.metax import abi
from accelscope.vendors.metax.figures import card_figures
from accelscope.vendors.metax.health import LIMITED, card_health, limited_health
from accelscope.vendors.metax.processes import NO_COMPUTE, card_processes
from accelscope.vendors.metax.sgpu import slice_use
from accelscope.vendors.presence import cards_on_bus

_MAX_CARDS = 1024
_COUNT = "mxSmlGetDeviceCount"
_LINK = ("pcie_generation", "pcie_generation_max", "pcie_width_lanes", "pcie_width_max_lanes")
_NO_CARD = Absent(Reason.DEVICE_LOST, "the library finds no card")

_open_count = itertools.count()


def open_driver(host: Host, answers: CallLog) -> Driver | Absent:
    library = load(METAX.sonames, METAX.directories, answers, host=host)
    if isinstance(library, Absent):
        return library
    calls = Calls(library, abi.CODES, answers)
    # The process calls crash after a failed init, so make no further call.
    if failure := _start(calls):
        is_cardless = failure.code == abi.NO_DEVICE and not cards_on_bus(METAX, host)
        return _NoCards() if is_cardless else failure.why
    return MxsmlDriver(host, calls)


def _start(calls: Calls) -> Failure | None:
    """Initializes the library, and makes it rescan the cards if it was initialized before.

    The library has no shutdown, and a second mxSmlInit keeps the first one's list of cards.
    """
    if next(_open_count) and calls.exports("mxSmlInitWithFlags"):
        return calls.call("mxSmlInitWithFlags", abi.INIT_RESCAN)
    return calls.call("mxSmlInit")


class _NoCards:
    """The driver for a machine that has the SDK but no card, which is not an error."""

    def cards(self) -> list[str]:
        return []

    def read(self, request: CardRequest) -> CardReading:
        return unread(_NO_CARD)

    def close(self) -> None:
        pass


class MxsmlDriver:
    """The driver for MetaX cards. MXSML has no handles, so every call takes the card's index."""

    def __init__(self, host: Host, calls: Calls) -> None:
        self._host = host
        self.calls = calls

    def cards(self) -> list[str] | Absent:
        count = self._count()
        if isinstance(count, Absent):
            return count
        indexes = set(range(count))
        limited = self.calls.struct({"mxSmlGetAllLimitedDevices": abi.LimitedDeviceIds})
        if not isinstance(limited, Absent):
            indexes.update(n for n in limited.deviceId[: max(limited.number, 0)] if n >= 0)
        return [str(index) for index in sorted(indexes)]

    def close(self) -> None:
        pass

    def identify(self, index: int) -> tuple[str | Absent, str | Absent, str | Absent] | Absent:
        """Returns a card's handle, UUID and bus address. The address also serves as the handle."""
        info = self.calls.struct({"mxSmlGetDeviceInfo": abi.DeviceInfo}, index)
        if isinstance(info, Absent):
            return info
        return _address(info), decoded(info.uuid, "mxSmlGetDeviceInfo"), _address(info)

    def read(self, request: CardRequest) -> CardReading:
        index = int(request.card)
        calls = Calls(self.calls.library, abi.CODES, request.answers)
        request.identify({"index": index})
        # This call returns data cached at init, so it wakes no card.
        info = calls.struct({"mxSmlGetDeviceInfo": abi.DeviceInfo}, index)
        if isinstance(info, Absent):
            limited = calls.struct({"mxSmlGetLimitedDeviceInfo": abi.DeviceInfo}, index)
            if isinstance(limited, Absent):
                return unread(info)
            request.identify({"bus_address": _address(limited)})
            return unread(LIMITED)._replace(figures=limited_health())

        address = _address(info)
        uuid, name = (decoded(raw, "mxSmlGetDeviceInfo") for raw in (info.uuid, info.deviceName))
        request.identify({"id": uuid, "bus_address": address, "name": name})
        folder = f"{DEVICES}/{address}" if isinstance(address, str) else None
        if folder and (sleeping := asleep(self._host, folder)):
            return unread(sleeping)

        figures = card_figures(calls, index, info.brand, request.round.slow_figures)
        missing = [name for name in _LINK if isinstance(figures[name], Absent)]
        if missing and folder:
            in_sysfs = link_figures(self._host, folder)
            figures |= {name: in_sysfs[name] for name in missing if isinstance(in_sysfs[name], int)}
        health_figures, unavailable = card_health(calls, index)
        processes, incomplete = card_processes(calls, index, address)
        return CardReading(
            figures | health_figures,
            processes,
            incomplete,
            fault=unavailable,
            memory_answer=True,
            cores_answer=NO_COMPUTE,
            slice_use=slice_use(calls, index),
        )

    def _count(self) -> int | Absent:
        """Counts the cards. Unlike other calls, this returns its result and no status."""
        answers = self.calls.answers
        if not self.calls.exports(_COUNT):
            answers[_COUNT] = "not exported"
            return Absent(Reason.NO_SYMBOL, f"the library does not export {_COUNT}")
        answers[_COUNT] = PENDING
        count: int = getattr(self.calls.library, _COUNT)()
        answers[_COUNT] = "ok"
        if not 0 <= count <= _MAX_CARDS:
            return Absent(Reason.INVALID_DATA, f"the driver counts {count} cards")
        return count


def _address(info: abi.DeviceInfo) -> str | Absent:
    text = as_text(info.bdfId)
    return normal_address(text) or Absent(Reason.INVALID_DATA, f"{text!r} is no PCI address")

"""Takes a complete reading of a Hygon card from ROCm SMI, HSA, KFD and sysfs."""

from __future__ import annotations

from ctypes import c_uint64
from typing import NamedTuple

from accelscope.host.files import Host, LoggingHost
from accelscope.host.pci import DEVICES, asleep, driver_name, link_figures
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import CallLog, CardReading, CardRequest, Driver, unread
from accelscope.vendors.catalog import HYGON
from accelscope.vendors.common.kfd import (
    Place,
    nodes_of,
    packed_address,
    read_topology,
    without_unreliable_zeros,
)
from accelscope.vendors.common.library import Calls
from accelscope.vendors.hygon import abi, identity
from accelscope.vendors.hygon.agents import AgentProbe, agent_at
from accelscope.vendors.hygon.figures import card_figures
from accelscope.vendors.hygon.health import card_health
from accelscope.vendors.hygon.hsa import Agent
from accelscope.vendors.hygon.library import (
    OpenLibrary,
    device_count,
    manufacturer_of,
    open_library,
)
from accelscope.vendors.hygon.processes import card_processes
from accelscope.vendors.presence import cards_on_bus

_NO_INSTANCE = Absent(Reason.UNSUPPORTED, "KFD does not name a process's MIG instance")


class Baseline(NamedTuple):
    """HSA's agents, saved so that a new worker that retries the card need not ask HSA again."""

    agents: list[Agent] | None = None


def open_driver(host: Host, answers: CallLog) -> Driver | Absent:
    opened = open_library(host, answers)
    if isinstance(opened, Absent):
        return opened
    return HygonDriver(host, opened) if opened else _NoCards()


class _NoCards:
    """The driver for a machine that has a library but no Hygon card."""

    def cards(self) -> list[str]:
        return []

    def read(self, request: CardRequest) -> CardReading:
        return unread(Absent(Reason.DEVICE_LOST, "the library no longer lists the card"))

    def close(self) -> None:
        """Does nothing, because the library was shut down when it listed no card."""


class HygonDriver:
    """The driver for Hygon cards. A card's key is its index in ROCm SMI."""

    def __init__(self, host: Host, opened: OpenLibrary) -> None:
        self._host = host
        self._calls = opened.calls
        self._probe = AgentProbe(host, opened.path)

    def cards(self) -> list[str] | Absent:
        count = device_count(self._calls)
        return count if isinstance(count, Absent) else [str(index) for index in range(count)]

    def close(self) -> None:
        self._calls.call("rsmi_shut_down")
        self._probe.reap()

    def read(self, request: CardRequest) -> CardReading:
        index = int(request.card)
        calls = Calls(self._calls.library, abi.CODES, request.answers)
        host = LoggingHost(self._host, request.answers)
        baseline: Baseline = request.baseline or Baseline()
        request.identify(
            {"index": index} | ({} if request.baseline else {"name": identity.PLAIN_NAME})
        )

        # Reading the address and the vendor wakes no card: the library caches the address at init.
        packed = calls.number(["rsmi_dev_pci_id_get"], index, kind=c_uint64)
        address = packed if isinstance(packed, Absent) else packed_address(packed >> 32, packed)
        in_sysfs = isinstance(address, str) and host.exists(f"{DEVICES}/{address}")
        folder = f"{DEVICES}/{address}" if in_sysfs else None
        manufacturer = host.integer(f"{folder}/vendor") if folder else manufacturer_of(calls, index)
        if isinstance(manufacturer, int) and manufacturer != HYGON.pci_vendor:
            return CardReading({}, [], foreign=True)
        request.identify({"bus_address": address})
        if why := asleep(host, folder) if folder else _why_gone(address, manufacturer):
            return unread(why)._replace(baseline=baseline)

        request.identify({"id": identity.card_id(calls, host, index, folder)})
        figures = card_figures(calls, index) | card_health(calls, index)
        figures["driver_version"] = identity.driver_version(host)
        figures["partitions"] = partitions = identity.instances(host, address)
        if isinstance(device := identity.device_id(calls, index), int):
            figures["pci_id"] = f"{HYGON.pci_vendor:04x}:{device:04x}"
        if folder:
            figures |= link_figures(host, folder)

        # Ask HSA after the other calls, so that a card that hangs or crashes starts no child.
        if baseline.agents is None and not self._any_card_sleeps():
            baseline = Baseline(self._probe.agents(request.round.timeout, request.answers))
        self._probe.reap()
        agent = agent_at(baseline.agents, address) if baseline.agents else None
        request.identify({"name": identity.card_name(calls, index, device, agent)})

        places = self._places(address, agent, request.answers)
        listed = card_processes(self._host, calls, index, places)
        if isinstance(listed, Absent):
            return CardReading(figures, listed, baseline=baseline)
        if listed.incomplete and not listed.rows:
            return CardReading(figures, listed.incomplete, baseline=baseline)
        is_divided = isinstance(partitions, tuple) and partitions
        rows = [row._replace(partition=_NO_INSTANCE) if is_divided else row for row in listed.rows]
        rows = without_unreliable_zeros(rows, figures["cores_utilization_percent"])
        return CardReading(figures, rows, listed.incomplete, baseline=baseline)

    def _any_card_sleeps(self) -> bool:
        """Tells whether any card is asleep. HSA opens every card, and would wake it."""
        cards = cards_on_bus(HYGON, self._host)
        return any(asleep(self._host, card.folder) for card in cards)

    def _places(self, address: str | Absent, agent: Agent | None, answers: CallLog) -> list[Place]:
        """Returns the card's KFD node, if there is exactly one.

        Otherwise the list is empty, and the library lists the processes instead.
        """
        if isinstance(address, Absent):
            return []
        driver = driver_name(self._host, f"{DEVICES}/{address}")
        nodes = nodes_of(self._host, read_topology(self._host, answers), address, driver)
        if len(nodes) != 1:
            return []
        units = nodes[0].compute_units
        if agent and agent.compute_units:
            # Inside a slice, HSA counts only the slice's compute units.
            units = (
                max(units, agent.compute_units) if isinstance(units, int) else agent.compute_units
            )
        return [Place(nodes[0].gpu_id, units)]


def _why_gone(address: str | Absent, manufacturer: int | Absent) -> Absent | None:
    """Tells whether a card that is missing from sysfs is lost.

    ROCm SMI has no error code for a lost card. Its calls just fail on the missing files.
    """
    if (
        isinstance(address, str)
        and isinstance(manufacturer, Absent)
        and manufacturer.reason is not Reason.NO_SYMBOL
    ):
        return Absent(Reason.DEVICE_LOST, f"{address} has left sysfs, and {manufacturer.detail}")
    return None

"""Reads AMD cards: the generic DRM reading, plus amdgpu's own files and KFD's processes."""

from __future__ import annotations

from collections.abc import Collection

from accelscope.drm.devices import DrmDevice, bus_order, discover, is_node
from accelscope.drm.driver import DrmDriver
from accelscope.drm.figures import LOAD, UNIFIED, memory_figures
from accelscope.drm.identity import board_identity
from accelscope.drm.shared_scan import SharedScan
from accelscope.host.files import Host, LoggingHost
from accelscope.host.pci import PciBus, asleep, numa_node
from accelscope.host.procfs import shows_initial_namespace
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import CallLog, CardReading, CardRequest, Driver, Figures
from accelscope.vendors.amd.figures import complete_figures
from accelscope.vendors.amd.partitions import memory_size, read_partitions
from accelscope.vendors.amd.processes import MergeContext, merge_processes
from accelscope.vendors.catalog import AMD, HYGON
from accelscope.vendors.common.kfd import (
    KfdNode,
    Listed,
    Place,
    Topology,
    compute_processes,
    listed_pids,
    nodes_of,
    read_topology,
    unique_name,
    unplaced_use,
    without_unreliable_zeros,
)
from accelscope.vendors.presence import cards_on_bus, claimant


def open_driver(host: Host, answers: CallLog) -> Driver:
    return AmdDriver(host, PciBus(host))


class _Finder:
    """Finds AMD cards both on the PCI bus and in /sys/class/drm.

    A container or a sandbox may show a card in only one of the two.
    """

    def __init__(self, bus: PciBus) -> None:
        self._bus = bus

    def __call__(self, host: Host) -> list[DrmDevice] | Absent:
        self._bus.rescan()
        cards = {}
        for card in cards_on_bus(AMD, host, self._bus):
            nodes = tuple(filter(is_node, host.names(f"{card.folder}/drm")))
            address = card.address
            cards[address] = DrmDevice(address, card.folder, nodes, card.driver, address)
        devices = discover(host)
        if isinstance(devices, Absent):
            return sorted(cards.values(), key=bus_order) or devices
        cards |= {device.key: device for device in devices if claimant(host, device) is AMD}
        return sorted(cards.values(), key=bus_order)


class AmdDriver(DrmDriver):
    """The DRM driver, extended with AMD's figures, partitions and compute processes."""

    def __init__(self, host: Host, bus: PciBus) -> None:
        super().__init__(host, _Finder(bus))
        self._bus = bus

    def known_users(self) -> Collection[int]:
        """Returns the pids that KFD lists.

        A forked child inherits the render node, but the memory still belongs to its parent.
        """
        pids = listed_pids(self._host)
        return () if isinstance(pids, Absent) or not shows_initial_namespace(self._host) else pids

    def supplement(
        self, request: CardRequest, device: DrmDevice, reading: CardReading, shared_scan: SharedScan
    ) -> CardReading:
        host = LoggingHost(self._host, request.answers)
        topology = read_topology(self._host, request.answers)
        nodes = nodes_of(self._host, topology, device.key, device.driver)
        card_id = self._identify(request, device, nodes)
        sleeping = asleep(host, device.folder)
        before = request.baseline and request.baseline.vendor
        figures, metrics, saves_power = complete_figures(
            host, device, reading.figures, sleeping, before
        )
        baseline = reading.baseline._replace(vendor=metrics)
        reading = reading._replace(baseline=baseline, link_saves_power=saves_power)
        partitions, places = read_partitions(host, device.folder, card_id, nodes, sleeping)
        figures |= {"partitions": partitions, "numa_node": numa_node(host, device.folder)}
        if len(nodes) == 1 and partitions == ():
            figures |= _memory_from_kfd(host, nodes[0], figures)

        compute = self._kfd_processes(topology, places, request.answers, sleeping)
        is_partitioned = partitions != () and not sleeping
        unread_node = topology.unread if is_partitioned or not nodes else None
        clients = reading.processes
        hidden = clients if isinstance(clients, Absent) else reading.processes_incomplete
        is_apu = figures["memory_kind"] == UNIFIED
        same_pids = shows_initial_namespace(self._host)
        context = MergeContext(shared_scan.kfd_holders, same_pids, is_apu, is_partitioned)
        rows = merge_processes(compute, [] if isinstance(clients, Absent) else clients, context)
        rows = without_unreliable_zeros(rows, figures[LOAD])
        incomplete = unread_node or compute.incomplete or hidden
        if incomplete and not rows:
            return reading._replace(
                figures=figures, processes=incomplete, processes_incomplete=None
            )
        return reading._replace(figures=figures, processes=rows, processes_incomplete=incomplete)

    def _kfd_processes(
        self, topology: Topology, places: list[Place], answers: CallLog, sleeping: Absent | None
    ) -> Listed:
        if not places:
            return Listed([], unplaced_use(self._host, self._visible_gpu_ids(topology)))
        listed = compute_processes(self._host, places, answers, sleeping)
        if isinstance(listed, Absent):
            return Listed([], listed)
        if listed.unknown and not listed.incomplete:
            detail = f"KFD has no file that says what pid {listed.unknown[0]} uses"
            return listed._replace(incomplete=Absent(Reason.UNSUPPORTED, detail))
        return listed

    def _visible_gpu_ids(self, topology: Topology) -> set[int]:
        """Returns the KFD ids of the AMD and Hygon cards in sysfs, which share one topology."""
        if not topology.nodes:
            return set()
        host, devices = self._host, self._finder(self._host)
        cards = [(card.address, card.driver) for card in cards_on_bus(HYGON, host, self._bus)]
        cards += [] if isinstance(devices, Absent) else [(d.key, d.driver) for d in devices]
        return {node.gpu_id for card in cards for node in nodes_of(host, topology, *card)}

    def _identify(self, request: CardRequest, device: DrmDevice, nodes: list[KfdNode]) -> str:
        """Returns the card's id. On some chips without a `unique_id` file, KFD still has the id."""
        if known := board_identity(self._host, device).get("id"):
            return str(known)
        if nodes and (unique := nodes[0].properties.get("unique_id")):
            request.identify({"id": unique_name(unique)})
            return unique_name(unique)
        return f"{AMD.name}-{device.key}"


def _memory_from_kfd(host: Host, node: KfdNode, figures: Figures) -> Figures:
    """Takes the memory size from KFD if amdgpu has no file for it.

    A failed read stays a failure.
    """
    total = figures["memory_total_bytes"]
    if not (isinstance(total, Absent) and total.reason is Reason.UNSUPPORTED):
        return {}
    size = memory_size(host, node)
    if isinstance(size, Absent):
        return {}
    return memory_figures(figures["memory_kind"], size, figures["memory_used_bytes"])

"""An amdgpu card is a DRM device, with more files of its own and with KFD's processes."""

from __future__ import annotations

from collections.abc import Collection

from accelscope.drm.devices import DrmDevice, bus_order, discover, is_node
from accelscope.drm.driver import DrmDriver
from accelscope.drm.figures import LOAD, UNIFIED, memory_figures
from accelscope.drm.identity import board_identity
from accelscope.drm.shared_scan import SharedScan
from accelscope.host.files import Host, NotingHost
from accelscope.host.pci import PciBus, asleep, numa_node
from accelscope.host.procfs import shows_initial_namespace
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Answers, CardReading, CardRequest, Driver, Figures
from accelscope.vendors.amd.figures import completed
from accelscope.vendors.amd.partitions import division_of, memory_size
from accelscope.vendors.amd.processes import Setting, merged
from accelscope.vendors.catalog import AMD, HYGON
from accelscope.vendors.common.kfd import (
    Listed,
    Node,
    Place,
    Topology,
    compute_processes,
    listed_pids,
    nodes_of,
    read_topology,
    unique_name,
    unplaced_use,
    without_doubtful_zeros,
)
from accelscope.vendors.presence import cards_on_bus, claimant


def open_driver(host: Host, answers: Answers) -> Driver:
    return AmdDriver(host, PciBus(host))


class _Finder:
    """A container or a sandbox may show a card on the PCI bus only, or in /sys/class/drm only."""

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
    def __init__(self, host: Host, bus: PciBus) -> None:
        super().__init__(host, _Finder(bus))
        self._bus = bus

    def known_users(self) -> Collection[int]:
        """A forked child inherits the render node. The memory is still its parent's."""
        pids = listed_pids(self._host)
        return () if isinstance(pids, Absent) or not shows_initial_namespace(self._host) else pids

    def supplement(
        self, request: CardRequest, device: DrmDevice, reading: CardReading, survey: SharedScan
    ) -> CardReading:
        host = NotingHost(self._host, request.answers)
        topology = read_topology(self._host, request.answers)
        nodes = nodes_of(self._host, topology, device.key, device.driver)
        card_id = self._identify(request, device, nodes)
        sleeping = asleep(host, device.folder)
        before = request.baseline and request.baseline.vendor
        figures, metrics, saves_power = completed(host, device, reading.figures, sleeping, before)
        baseline = reading.baseline._replace(vendor=metrics)
        reading = reading._replace(baseline=baseline, link_saves_power=saves_power)
        partitions, places = division_of(host, device.folder, card_id, nodes, sleeping)
        figures |= {"partitions": partitions, "numa_node": numa_node(host, device.folder)}
        if len(nodes) == 1 and partitions == ():
            figures |= _memory_from_kfd(host, nodes[0], figures)

        compute = self._compute(topology, places, request.answers, sleeping)
        is_partitioned = partitions != () and not sleeping
        unread_node = topology.unread if is_partitioned or not nodes else None
        clients = reading.processes
        hidden = clients if isinstance(clients, Absent) else reading.processes_incomplete
        is_apu = figures["memory_kind"] == UNIFIED
        same_pids = shows_initial_namespace(self._host)
        at = Setting(survey.kfd_holders, same_pids, is_apu, is_partitioned)
        rows = merged(compute, [] if isinstance(clients, Absent) else clients, at)
        rows = without_doubtful_zeros(rows, figures[LOAD])
        gap = unread_node or compute.incomplete or hidden
        if gap and not rows:
            return reading._replace(figures=figures, processes=gap, processes_incomplete=None)
        return reading._replace(figures=figures, processes=rows, processes_incomplete=gap)

    def _compute(
        self, topology: Topology, places: list[Place], answers: Answers, sleeping: Absent | None
    ) -> Listed:
        if not places:
            return Listed([], unplaced_use(self._host, self._placed_nodes(topology)))
        listed = compute_processes(self._host, places, answers, sleeping)
        if isinstance(listed, Absent):
            return Listed([], listed)
        if listed.unknown and not listed.incomplete:
            detail = f"KFD has no file that says what pid {listed.unknown[0]} uses"
            return listed._replace(incomplete=Absent(Reason.UNSUPPORTED, detail))
        return listed

    def _placed_nodes(self, topology: Topology) -> set[int]:
        """The nodes of the cards that sysfs shows. Hygon's are in the same topology."""
        if not topology.nodes:
            return set()
        host, devices = self._host, self._finder(self._host)
        cards = [(card.address, card.driver) for card in cards_on_bus(HYGON, host, self._bus)]
        cards += [] if isinstance(devices, Absent) else [(d.key, d.driver) for d in devices]
        return {node.gpu_id for card in cards for node in nodes_of(host, topology, *card)}

    def _identify(self, request: CardRequest, device: DrmDevice, nodes: list[Node]) -> str:
        """The card's id. KFD has it on some chips that lack the `unique_id` file."""
        if known := board_identity(self._host, device).get("id"):
            return str(known)
        if nodes and (unique := nodes[0].properties.get("unique_id")):
            request.identify({"id": unique_name(unique)})
            return unique_name(unique)
        return f"{AMD.name}-{device.key}"


def _memory_from_kfd(host: Host, node: Node, figures: Figures) -> Figures:
    """Only for a file that does not exist. One that failed is not papered over."""
    total = figures["memory_total_bytes"]
    if not (isinstance(total, Absent) and total.reason is Reason.UNSUPPORTED):
        return {}
    size = memory_size(host, node)
    if isinstance(size, Absent):
        return {}
    return memory_figures(figures["memory_kind"], size, figures["memory_used_bytes"])

"""Reads compute processes and GPU nodes from the sysfs files of KFD, AMD's compute driver.

Hygon's driver has the same files. Processes come from /sys/class/kfd/kfd/proc
(amdkfd/kfd_process.c), which any user may read and which has the host's pids. Nodes come from the
topology folder (amdkfd/kfd_topology.c), with one node for each card or partition. This module never
opens /dev/kfd, because that would make accelscope a listed process.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from accelscope.drm.fdinfo import quantity
from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, driver_name
from accelscope.host.procfs import stat_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID, PENDING, CallLog, ProcessReading

PROCESSES = "/sys/class/kfd/kfd/proc"
NODES = "/sys/class/kfd/kfd/topology/nodes"
PROBE_NAME = "accelscope-hsa"
NO_OCCUPANCY = 0xFFFFFFFF
NO_ENGINES = Absent(Reason.UNSUPPORTED, "KFD has no metrics for each engine")
COMPUTE = ("compute",)

# cu_occupancy is an instantaneous value, and is 0 between two kernels, so it is averaged.
OCCUPANCY_READS = 5
_PAUSE_SECONDS = 0.003
_MEMORY = "vram_"
_FUNCTION_BITS = 0x7
_NOT_COUNTED = Absent(
    Reason.UNSUPPORTED,
    "KFD has no cu_occupancy for this chip (RDNA has none), and fdinfo leaves out KFD's queues",
)
_UNEXPLAINED_PERCENT = 5
_BETWEEN_KERNELS = Absent(
    Reason.UNSUPPORTED,
    "cu_occupancy read 0, as it does between two kernels, and the card is busier than its "
    "processes account for",
)
# What sysfs answers for a file that was removed before, or after, it was opened.
_VANISHED = (Reason.UNSUPPORTED, Reason.DEVICE_LOST)


class Place(NamedTuple):
    """The KFD node of a card, or of one of its partitions, on which to look for processes."""

    gpu_id: int
    compute_units: int | Absent
    partition: str | None = None


class Listed(NamedTuple):
    """The compute processes of one card."""

    rows: list[ProcessReading]
    incomplete: Absent | None = None
    # Pids that opened /dev/kfd but do not use this card. A runtime opens every card that it can
    # see.
    non_users: frozenset[int] = frozenset()
    # Pids with no queue on this card and no memory file for any node, so their card is unknown.
    unknown: tuple[int, ...] = ()


class _Usage(NamedTuple):
    """One process's memory and occupancy samples on one node."""

    pid: int
    place: Place
    memory: int | Absent
    occupancies: list[int | Absent]


def listed_pids(host: Host) -> list[int] | Absent:
    """Returns the pids that have /dev/kfd open."""
    names = host.listing(PROCESSES)
    if isinstance(names, Absent):
        return names
    return [pid for pid in map(quantity, names) if pid and pid <= MAX_PID]


def compute_processes(
    host: Host, places: Sequence[Place], answers: CallLog, sleeping: Absent | None = None
) -> Listed | Absent:
    """Lists a card's compute processes: a row for each node where one has memory or a queue."""
    answers[PROCESSES] = PENDING
    pids = listed_pids(host)
    if isinstance(pids, Absent):
        answers[PROCESSES] = pids.detail.removeprefix(f"{PROCESSES}: ")
        return pids
    usages: list[_Usage] = []
    errors: dict[int, Absent] = {}
    unknown = []
    for pid in pids:
        found, error = _usages_of(host, pid, places)
        usages += found
        if error:
            errors[pid] = error
        elif not found and not _memory_files(host, pid):
            unknown.append(pid)
    answers[PROCESSES] = "ok"
    if usages and not sleeping:
        _sample_occupancy(host, usages, answers)
    # Check this last: a process that exited during the reads has lost its files, which is no error.
    involved = {usage.pid for usage in usages}.union(errors, unknown)
    real = {pid for pid in involved if is_listed_workload(host, pid)}
    rows = [
        ProcessReading(
            usage.pid,
            usage.memory,
            sleeping or _occupancy_percent(usage),
            NO_ENGINES,
            COMPUTE,
            usage.place.partition,
        )
        for usage in usages
        if usage.pid in real
    ]
    incomplete = next((error for pid, error in errors.items() if pid in real), None)
    return Listed(rows, incomplete, frozenset(pids) - real, tuple(p for p in unknown if p in real))


def without_unreliable_zeros(
    rows: list[ProcessReading], card_percent: float | Absent
) -> list[ProcessReading]:
    """Makes a compute process's 0% absent if the card does work that no process accounts for.

    All the occupancy samples can miss a busy process whose kernels are short.
    """
    loads = (row.cores_utilization_percent for row in rows)
    explained = sum(load for load in loads if not isinstance(load, Absent))
    if not isinstance(card_percent, Absent) and card_percent - explained <= _UNEXPLAINED_PERCENT:
        return rows
    why = card_percent if isinstance(card_percent, Absent) else _BETWEEN_KERNELS
    return [
        row._replace(cores_utilization_percent=why)
        if row.cores_utilization_percent == 0 and "compute" in (row.kinds or ())
        else row
        for row in rows
    ]


def is_listed_workload(host: Host, pid: int) -> bool:
    """Whether a pid is still listed by KFD, and is not accelscope's own probe."""
    return not is_our_probe(pid) and host.exists(f"{PROCESSES}/{pid}")


def is_our_probe(pid: int) -> bool:
    """Whether a pid is accelscope's own HSA probe, its only process that opens /dev/kfd.

    Call this in a worker. The probe may be a child of any of this monitor's workers. The parent is
    checked too, because any process could hide by taking the probe's name.
    """
    host = Host()  # This process's /proc, whatever the host root is.
    probe = stat_of(host, pid)
    worker = stat_of(host, probe.parent) if probe and probe.name == PROBE_NAME else None
    return worker is not None and worker.parent == os.getppid()


def unplaced_use(host: Host, placed: Collection[int]) -> Absent | None:
    """Says why a card without a KFD node may have processes, or returns None if it has none.

    `placed` has the gpu_ids of the other cards' nodes. A process on any other node may be this
    card's.
    """
    pids = listed_pids(host)
    if isinstance(pids, Absent):
        return None if pids.reason is Reason.UNSUPPORTED else pids
    for pid in pids:
        folder, files = f"{PROCESSES}/{pid}", _memory_files(host, pid)
        unmatched = [name for name in files if quantity(name.removeprefix(_MEMORY)) not in placed]
        is_unplaced = (
            not (files or placed)
            or any(host.integer(f"{folder}/{name}") != 0 for name in unmatched)
            or any(isinstance(node, int) and node not in placed for node in _queues(host, folder))
        )
        if is_unplaced and is_listed_workload(host, pid):
            detail = f"KFD shows no node for this card, and pid {pid} uses one of no known card"
            return Absent(Reason.UNSUPPORTED, detail)
    return None


def _memory_files(host: Host, pid: int) -> list[str]:
    return [name for name in host.names(f"{PROCESSES}/{pid}") if name.startswith(_MEMORY)]


def _usages_of(host: Host, pid: int, places: Sequence[Place]) -> tuple[list[_Usage], Absent | None]:
    """Returns a process's use of each given node, and the reason if some may be missing."""
    folder = f"{PROCESSES}/{pid}"
    memories = [(place, host.integer(f"{folder}/{_MEMORY}{place.gpu_id}")) for place in places]
    holding = {place.gpu_id for place, size in memories if isinstance(size, int) and size > 0}
    queues = [] if len(holding) == len(places) else _queues(host, folder)
    used = holding.union(queues)
    unsure = [size for place, size in memories if place.gpu_id not in used]
    errors = (a for a in (*unsure, *queues) if isinstance(a, Absent) and a.reason not in _VANISHED)
    usages = [_Usage(pid, place, size, []) for place, size in memories if place.gpu_id in used]
    return usages, next(errors, None) if unsure else None


def _queues(host: Host, folder: str) -> list[int | Absent]:
    """Returns the gpu_id of each of a process's queues."""
    names = host.listing(f"{folder}/queues")
    if isinstance(names, Absent):
        return [names]
    return [host.integer(f"{folder}/queues/{name}/gpuid") for name in names]


def _sample_occupancy(host: Host, usages: list[_Usage], answers: CallLog) -> None:
    """Samples the occupancy of all processes together, so that they share the pauses."""
    source = f"{PROCESSES}/*/stats_*/cu_occupancy"
    answers[source] = PENDING
    readable = usages
    for attempt in range(OCCUPANCY_READS):
        if attempt and readable:
            time.sleep(_PAUSE_SECONDS)
        for usage in readable:
            path = f"{PROCESSES}/{usage.pid}/stats_{usage.place.gpu_id}/cu_occupancy"
            usage.occupancies.append(host.integer(path))
        readable = [usage for usage in readable if isinstance(usage.occupancies[-1], int)]
    answers[source] = "ok" if readable else str(usages[0].occupancies[-1])


def _occupancy_percent(usage: _Usage) -> float | Absent:
    """Returns a process's mean occupancy, as a percentage of the node's compute units."""
    units = usage.place.compute_units
    total = 0
    for count in usage.occupancies:
        if isinstance(count, Absent):
            return _NOT_COUNTED if count.reason is Reason.UNSUPPORTED else count
        if count == NO_OCCUPANCY:
            return _NOT_COUNTED
        if isinstance(units, int) and not 0 <= count <= units:
            return Absent(Reason.INVALID_DATA, f"cu_occupancy counts {count} of {units} CUs")
        total += count
    if isinstance(units, Absent):
        return units
    return round(100 * total / (units * len(usage.occupancies)), 2)


class KfdNode(NamedTuple):
    """A GPU node in KFD's topology."""

    folder: str
    gpu_id: int  # The number that names this node in a process's files.
    properties: Mapping[str, int]

    @property
    def compute_units(self) -> int | Absent:
        """The number of active compute units. ROCm SMI also counts disabled ones in its divisor."""
        simds, per_unit = self.properties.get("simd_count"), self.properties.get("simd_per_cu")
        if simds and per_unit and simds >= per_unit:
            return simds // per_unit
        return Absent(Reason.UNSUPPORTED, f"{self.folder}/properties counts no compute units")

    @property
    def function(self) -> int:
        """The PCI function, with the partition's number ORed into it."""
        return self.properties["location_id"] & _FUNCTION_BITS


class Topology(NamedTuple):
    """All of KFD's GPU nodes that could be read."""

    nodes: list[KfdNode]
    unread: Absent | None  # Why a node could not be read. That node may belong to any card.


def parse_properties(text: str) -> dict[str, int]:
    pairs = (line.strip().partition(" ") for line in text.split("\n"))
    numbers = ((key, quantity(value)) for key, _, value in pairs)
    return {key: number for key, number in numbers if number is not None}


def packed_address(domain: int, location: int) -> str:
    """Formats a PCI address from the packed bus, device and function of KFD, ROCm SMI and HSA."""
    bus, device = location >> 8 & 0xFF, location >> 3 & 0x1F
    return f"{domain:04x}:{bus:02x}:{device:02x}.{location & _FUNCTION_BITS}"


def unique_name(unique_id: int) -> str:
    """Formats a card's unique id with its leading zeros, as ROCR_VISIBLE_DEVICES expects."""
    return f"GPU-{unique_id:016x}"


def read_topology(host: Host, answers: CallLog) -> Topology:
    """Reads KFD's GPU nodes, without touching any card.

    The result is not cached, because partitioning changes it.
    """
    answers[NODES] = PENDING
    names = host.listing(NODES)
    if isinstance(names, Absent):
        answers[NODES] = names.detail.removeprefix(f"{NODES}: ")
        return Topology([], None if names.reason is Reason.UNSUPPORTED else names)
    in_order = sorted(filter(str.isdecimal, names), key=int)
    found = [_node(host, f"{NODES}/{name}") for name in in_order]
    unread = next((node for node in found if isinstance(node, Absent)), None)
    answers[NODES] = unread.detail if unread else "ok"
    return Topology([node for node in found if isinstance(node, KfdNode)], unread)


def nodes_of(host: Host, topology: Topology, address: str, driver: str | None) -> list[KfdNode]:
    """Returns the nodes of the card at `address`, including those of its partitions.

    A partition's address names a PCI function that does not exist, or an unrelated one such as the
    card's audio.
    """
    slot, _, function = address.rpartition(".")
    own_domain = int(address.partition(":")[0], 16)
    nodes = []
    for node in topology.nodes:
        # Kernels before 5.8 give no domain.
        domain = node.properties.get("domain", own_domain)
        named = packed_address(domain, node.properties["location_id"])
        is_partition = (
            named.startswith(slot)
            and node.function & int(function) == int(function)
            and driver_name(host, f"{DEVICES}/{named}") != driver
        )
        if named == address or is_partition:
            nodes.append(node)
    return nodes


def _node(host: Host, folder: str) -> KfdNode | Absent | None:
    gpu_id = host.integer(f"{folder}/gpu_id")
    if gpu_id == 0:  # A CPU.
        return None
    if isinstance(gpu_id, Absent):
        return _with_advice(folder, gpu_id)
    text = host.text(f"{folder}/properties")
    if isinstance(text, Absent):
        return _with_advice(folder, text)
    properties = parse_properties(text)
    if "location_id" not in properties:
        return Absent(Reason.INVALID_DATA, f"{folder}/properties names no PCI device")
    return KfdNode(folder, gpu_id, properties)


def _with_advice(folder: str, why: Absent) -> Absent:
    if why.reason is not Reason.PERMISSION:
        return why
    # The files are world-readable. The denial comes from the device cgroup, and applies to root
    # too.
    return Absent(why.reason, f"{folder} is refused; give this container the card's render node")

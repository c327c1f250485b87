"""Compute processes, from /sys/class/kfd/kfd/proc (amdkfd/kfd_process.c).

Anyone may read these files, and their pids are the host's. /dev/kfd is never opened: that
would list us here.

KFD's nodes: one for each card, or for each partition of one (amdkfd/kfd_topology.c).

Recognising the one process of ours that opens /dev/kfd: the child that asks HSA.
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

PROBE_NAME = "accelscope-hsa"


def is_our_probe(pid: int) -> bool:
    """Asked in a worker. The probe may be the child of any of this monitor's workers.

    The name alone would let any process hide by taking it.
    """
    host = Host()  # Our own /proc, whatever the host root is.
    probe = stat_of(host, pid)
    worker = stat_of(host, probe.parent) if probe and probe.name == PROBE_NAME else None
    return worker is not None and worker.parent == os.getppid()


PROCESSES = "/sys/class/kfd/kfd/proc"
NO_OCCUPANCY = 0xFFFFFFFF
NO_ENGINES = Absent(Reason.UNSUPPORTED, "KFD has no figures by engine")
COMPUTE = ("compute",)

# Occupancy is an instant, and 0 between two kernels.
OCCUPANCY_READS = 5
_PAUSE_SECONDS = 0.003
_MEMORY = "vram_"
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
    """A card, or a partition of one."""

    gpu_id: int
    compute_units: int | Absent
    partition: str | None = None


class Listed(NamedTuple):
    rows: list[ProcessReading]
    incomplete: Absent | None = None
    # They opened /dev/kfd and use nothing here. A runtime opens every card that it can see.
    bystanders: frozenset[int] = frozenset()
    # They have no queue here, and no memory file for any node. Nothing says what they use.
    unknown: tuple[int, ...] = ()


class _User(NamedTuple):
    pid: int
    place: Place
    memory: int | Absent
    occupancies: list[int | Absent]


def listed_pids(host: Host) -> list[int] | Absent:
    names = host.listing(PROCESSES)
    if isinstance(names, Absent):
        return names
    return [pid for pid in map(quantity, names) if pid and pid <= MAX_PID]


def compute_processes(
    host: Host, places: Sequence[Place], answers: CallLog, sleeping: Absent | None = None
) -> Listed | Absent:
    """A row for each place on which a process has memory or a queue."""
    answers[PROCESSES] = PENDING
    pids = listed_pids(host)
    if isinstance(pids, Absent):
        answers[PROCESSES] = pids.detail.removeprefix(f"{PROCESSES}: ")
        return pids
    users: list[_User] = []
    gaps: dict[int, Absent] = {}
    unknown = []
    for pid in pids:
        found, gap = _uses(host, pid, places)
        users += found
        if gap:
            gaps[pid] = gap
        elif not found and not _memory_files(host, pid):
            unknown.append(pid)
    answers[PROCESSES] = "ok"
    if users and not sleeping:
        _sample(host, users, answers)
    # Asked last, and in this order: a process that left in mid-read has lost its files.
    involved = {user.pid for user in users}.union(gaps, unknown)
    real = {pid for pid in involved if is_real(host, pid)}
    rows = [
        ProcessReading(
            user.pid,
            user.memory,
            sleeping or _load(user),
            NO_ENGINES,
            COMPUTE,
            user.place.partition,
        )
        for user in users
        if user.pid in real
    ]
    incomplete = next((gap for pid, gap in gaps.items() if pid in real), None)
    return Listed(rows, incomplete, frozenset(pids) - real, tuple(p for p in unknown if p in real))


def without_doubtful_zeros(
    rows: list[ProcessReading], card_percent: float | Absent
) -> list[ProcessReading]:
    """Makes a compute process's 0 absent while the card does work that no process accounts for.

    A few instants of occupancy can all miss a busy process with short kernels.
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


def is_real(host: Host, pid: int) -> bool:
    """Not our own probe, and not gone."""
    return not is_our_probe(pid) and host.exists(f"{PROCESSES}/{pid}")


def unplaced_use(host: Host, placed: Collection[int]) -> Absent | None:
    """For a card with no node: why it may have processes, beside the other cards' nodes."""
    pids = listed_pids(host)
    if isinstance(pids, Absent):
        return None if pids.reason is Reason.UNSUPPORTED else pids
    for pid in pids:
        folder, files = f"{PROCESSES}/{pid}", _memory_files(host, pid)
        strays = [name for name in files if quantity(name.removeprefix(_MEMORY)) not in placed]
        is_unplaced = (
            not (files or placed)
            or any(host.integer(f"{folder}/{name}") != 0 for name in strays)
            or any(isinstance(node, int) and node not in placed for node in _queues(host, folder))
        )
        if is_unplaced and is_real(host, pid):
            detail = f"KFD shows no node for this card, and pid {pid} uses one of no known card"
            return Absent(Reason.UNSUPPORTED, detail)
    return None


def _memory_files(host: Host, pid: int) -> list[str]:
    return [name for name in host.names(f"{PROCESSES}/{pid}") if name.startswith(_MEMORY)]


def _uses(host: Host, pid: int, places: Sequence[Place]) -> tuple[list[_User], Absent | None]:
    """Its uses, and why there may be more."""
    folder = f"{PROCESSES}/{pid}"
    memories = [(place, host.integer(f"{folder}/{_MEMORY}{place.gpu_id}")) for place in places]
    holding = {place.gpu_id for place, size in memories if isinstance(size, int) and size > 0}
    queues = [] if len(holding) == len(places) else _queues(host, folder)
    used = holding.union(queues)
    unsure = [size for place, size in memories if place.gpu_id not in used]
    gaps = (a for a in (*unsure, *queues) if isinstance(a, Absent) and a.reason not in _VANISHED)
    users = [_User(pid, place, size, []) for place, size in memories if place.gpu_id in used]
    return users, next(gaps, None) if unsure else None


def _queues(host: Host, folder: str) -> list[int | Absent]:
    """The node that each queue is on."""
    names = host.listing(f"{folder}/queues")
    if isinstance(names, Absent):
        return [names]
    return [host.integer(f"{folder}/queues/{name}/gpuid") for name in names]


def _sample(host: Host, users: list[_User], answers: CallLog) -> None:
    """All are read in each pass, so the pauses are paid once however many processes there are."""
    source = f"{PROCESSES}/*/stats_*/cu_occupancy"
    answers[source] = PENDING
    readable = users
    for attempt in range(OCCUPANCY_READS):
        if attempt and readable:
            time.sleep(_PAUSE_SECONDS)
        for user in readable:
            path = f"{PROCESSES}/{user.pid}/stats_{user.place.gpu_id}/cu_occupancy"
            user.occupancies.append(host.integer(path))
        readable = [user for user in readable if isinstance(user.occupancies[-1], int)]
    answers[source] = "ok" if readable else str(users[0].occupancies[-1])


def _load(user: _User) -> float | Absent:
    units = user.place.compute_units
    total = 0
    for count in user.occupancies:
        if isinstance(count, Absent):
            return _NOT_COUNTED if count.reason is Reason.UNSUPPORTED else count
        if count == NO_OCCUPANCY:
            return _NOT_COUNTED
        if isinstance(units, int) and not 0 <= count <= units:
            return Absent(Reason.INVALID_DATA, f"cu_occupancy counts {count} of {units} CUs")
        total += count
    if isinstance(units, Absent):
        return units
    return round(100 * total / (units * len(user.occupancies)), 2)


NODES = "/sys/class/kfd/kfd/topology/nodes"
_FUNCTION_BITS = 0x7


class Node(NamedTuple):
    folder: str
    gpu_id: int  # What a process's files call it.
    properties: Mapping[str, int]

    @property
    def compute_units(self) -> int | Absent:
        """The active ones. ROCm SMI's divisor counts disabled ones too."""
        simds, per_unit = self.properties.get("simd_count"), self.properties.get("simd_per_cu")
        if simds and per_unit and simds >= per_unit:
            return simds // per_unit
        return Absent(Reason.UNSUPPORTED, f"{self.folder}/properties counts no compute units")

    @property
    def function(self) -> int:
        """The PCI function, with the partition's number ORed into it."""
        return self.properties["location_id"] & _FUNCTION_BITS


class Topology(NamedTuple):
    nodes: list[Node]
    unread: Absent | None  # Why some node is left out. It may be any card's.


def parse_properties(text: str) -> dict[str, int]:
    pairs = (line.strip().partition(" ") for line in text.split("\n"))
    numbers = ((key, quantity(value)) for key, _, value in pairs)
    return {key: number for key, number in numbers if number is not None}


def packed_address(domain: int, location: int) -> str:
    """KFD, ROCm SMI and HSA all pack bus, device and function as the kernel does."""
    bus, device = location >> 8 & 0xFF, location >> 3 & 0x1F
    return f"{domain:04x}:{bus:02x}:{device:02x}.{location & _FUNCTION_BITS}"


def unique_name(unique_id: int) -> str:
    """With its leading zeros, as ROCR_VISIBLE_DEVICES takes it."""
    return f"GPU-{unique_id:016x}"


def read_topology(host: Host, answers: CallLog) -> Topology:
    """It is read anew each time, since partitioning changes it. No card is touched."""
    answers[NODES] = PENDING
    names = host.listing(NODES)
    if isinstance(names, Absent):
        answers[NODES] = names.detail.removeprefix(f"{NODES}: ")
        return Topology([], None if names.reason is Reason.UNSUPPORTED else names)
    in_order = sorted(filter(str.isdecimal, names), key=int)
    found = [_node(host, f"{NODES}/{name}") for name in in_order]
    unread = next((node for node in found if isinstance(node, Absent)), None)
    answers[NODES] = unread.detail if unread else "ok"
    return Topology([node for node in found if isinstance(node, Node)], unread)


def nodes_of(host: Host, topology: Topology, address: str, driver: str | None) -> list[Node]:
    """A partition's address names no function, or another one, such as the card's audio."""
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


def _node(host: Host, folder: str) -> Node | Absent | None:
    gpu_id = host.integer(f"{folder}/gpu_id")
    if gpu_id == 0:  # A CPU.
        return None
    if isinstance(gpu_id, Absent):
        return _refusal(folder, gpu_id)
    text = host.text(f"{folder}/properties")
    if isinstance(text, Absent):
        return _refusal(folder, text)
    properties = parse_properties(text)
    if "location_id" not in properties:
        return Absent(Reason.INVALID_DATA, f"{folder}/properties names no PCI device")
    return Node(folder, gpu_id, properties)


def _refusal(folder: str, why: Absent) -> Absent:
    if why.reason is not Reason.PERMISSION:
        return why
    # The files are world-readable. It is the device cgroup that refuses, and it refuses root too.
    return Absent(why.reason, f"{folder} is refused; give this container the card's render node")

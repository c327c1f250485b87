"""KFD's nodes: one for each card, or for each partition of one (amdkfd/kfd_topology.c)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from accelscope.drm.fdinfo import quantity
from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, driver_name
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, Answers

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


def read_topology(host: Host, answers: Answers) -> Topology:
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

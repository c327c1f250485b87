"""Lists an AMD card's compute partitions.

Each partition is a KFD node, and all of them share the card's PCI device and unique id.
"""

from __future__ import annotations

from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Partition
from accelscope.vendors.common.kfd import KfdNode, Place, parse_properties

_WHOLE = "SPX"
_NOT_COUNTED = Absent(Reason.UNSUPPORTED, "amdgpu counts used memory for the whole card only")


class Partitioning(NamedTuple):
    """A card's partitions, and the KFD nodes on which to look for its processes."""

    partitions: tuple[Partition, ...] | Absent
    places: list[Place]


def read_partitions(
    host: Host, folder: str, card_id: str, nodes: list[KfdNode], sleeping: Absent | None
) -> Partitioning:
    """Reads the card's partition modes, and describes a split card's KFD nodes as partitions."""

    def mode(kind: str) -> str | Absent:
        path = f"{folder}/current_{kind}_partition"
        return sleeping if sleeping and host.exists(path) else host.text(path)

    compute = mode("compute")
    if len(nodes) < 2 and (compute == _WHOLE or isinstance(compute, Absent)):
        whole = [Place(node.gpu_id, node.compute_units) for node in nodes]
        is_unknown = isinstance(compute, Absent) and compute.reason is not Reason.UNSUPPORTED
        return Partitioning(compute if isinstance(compute, Absent) and is_unknown else (), whole)
    if not nodes:
        detail = f"the card is in {compute} mode, and KFD shows none of its partitions"
        return Partitioning(Absent(Reason.UNSUPPORTED, detail), [])

    memory = mode("memory")
    both = isinstance(compute, str) and isinstance(memory, str)
    profile = f"{compute}/{memory}" if both else compute
    numbers = [node.function for node in nodes]
    if len(set(numbers)) < len(numbers):  # The card's own function number hides theirs.
        numbers = list(range(len(nodes)))
    named = [(f"{card_id}-xcp{n}", node) for n, node in zip(numbers, nodes, strict=True)]
    return Partitioning(
        tuple(
            Partition(name, profile, memory_size(host, node), _NOT_COUNTED) for name, node in named
        ),
        [Place(node.gpu_id, node.compute_units, name) for name, node in named],
    )


def memory_size(host: Host, node: KfdNode) -> int | Absent:
    """Reads a KFD node's memory size from its first bank, because `local_mem_size` is always 0."""
    path = f"{node.folder}/mem_banks/0/properties"
    text = host.text(path)
    if isinstance(text, Absent):
        return text
    size = parse_properties(text).get("size_in_bytes")
    return size or Absent(Reason.UNSUPPORTED, f"{path} gives no size")

"""KFD's files, as amdgpu and Hygon's fork of it write them."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

from simulator.schema import AUTO, Json
from simulator.tree import Folder, Link, Tree

LINK_SPEEDS = {1: "2.5", 2: "5.0", 3: "8.0", 4: "16.0", 5: "32.0"}
KFD = "/sys/class/kfd/kfd"
PROCESS: Json = {
    "memory_bytes": 1 << 30,
    "sm_percent": 0,
    "occupied_cus": AUTO,
    "has_queue": True,
}
_CPU = "cpu_cores_count 64\nsimd_count 0\nio_links_count 0\nlocation_id 0\ndomain 0\n"


def location(card: Json) -> tuple[int, int]:
    """The domain, and the rest of the address as the kernel packs it."""
    domain, bus, device, function = (int(part, 16) for part in re.split("[:.]", card["address"]))
    return domain, bus << 8 | device << 3 | function


def gpu_id(card: Json, partition: int = 0) -> int:
    """A hash, as the kernel's is: it says nothing of a card's place."""
    return 1000 + zlib.crc32(card["address"].encode()) % 8000 * 8 + partition


def unique_id(card: Json) -> int:
    return int(card["uuid"].removeprefix("GPU-"), 16) if card["uuid"] else 0


def occupied_cus(process: Json, compute_units: int) -> int:
    if process["occupied_cus"] != AUTO:
        return process["occupied_cus"]
    return round(compute_units * (process["sm_percent"] or 0) / 100) * process["has_queue"]


def memory_used(card: Json, idle_bytes: int) -> int | None:
    if card["memory_used_bytes"] != AUTO:
        return card["memory_used_bytes"]
    held = sum(
        (process["memory_bytes"] or 0) + process.get("graphics_memory_bytes", 0)
        for process in card["processes"]
    )
    return min(idle_bytes + held, card["memory_total_bytes"] or 0)


def utilization(card: Json) -> int | None:
    if card["utilization_percent"] != AUTO:
        return card["utilization_percent"]
    return min(100, sum(process["sm_percent"] or 0 for process in card["processes"]))


def times(value: int | None, factor: int) -> int | None:
    return None if value is None else value * factor


def lines(folder: str, files: Json) -> Tree:
    """A null value has no file."""
    return {
        f"{folder}/{name}": value if isinstance(value, bytes) else f"{value}\n"
        for name, value in files.items()
        if value is not None
    }


def link_files(card: Json) -> Json:
    now, top = (LINK_SPEEDS.get(card[key]) for key in ("pcie_generation", "pcie_max_generation"))
    return {
        "current_link_speed": now and f"{now} GT/s PCIe",
        "max_link_speed": top and f"{top} GT/s PCIe",
        "current_link_width": card["pcie_width"],
        "max_link_width": card["pcie_max_width"],
    }


def drm_nodes(folder: str, minor: int) -> Tree:
    tree: Tree = {}
    for kind, number in (("card", minor), ("renderD", 128 + minor)):
        node = f"{kind}{number}"
        tree[f"{folder}/drm/{node}/dev"] = f"226:{number}\n"
        tree[f"{folder}/drm/{node}/device"] = Link(f"../../../{folder.rpartition('/')[2]}")
        tree[f"/sys/class/drm/{node}"] = Link(f"../..{folder.removeprefix('/sys')}/drm/{node}")
    return tree


def topology(cards: list[Json], first_node: int) -> Tree:
    """In the reverse of the bus's order, as has been seen on real hosts."""
    tree: Tree = {f"{KFD}/proc": Folder()}
    tree |= lines(f"{KFD}/topology/nodes/0", {"gpu_id": 0, "name": "", "properties": _CPU})
    for number, (card, partition) in enumerate(_nodes(cards[::-1]), first_node):
        count = card.get("partition_count", 1)
        domain, place = location(card)
        units = card["compute_units"]
        properties = {
            "cpu_cores_count": 0,
            "simd_count": units and 4 * units // count,
            "mem_banks_count": 1,
            "io_links_count": 0,
            "array_count": 8,
            "simd_arrays_per_engine": 1,
            "cu_per_simd_array": units and cu_slots(units // count) // 8,
            "simd_per_cu": 4,
            "gfx_target_version": card["gfx_target_version"],
            "vendor_id": card["pci_vendor"],
            "device_id": card["pci_device"],
            "location_id": place | partition,
            "domain": domain,
            "drm_render_minor": 128 + card["minor"] + partition,
            "hive_id": 0,
            "local_mem_size": 0,
            "unique_id": unique_id(card),
            "num_xcc": card.get("xcc_count") and max(1, card["xcc_count"] // count),
        }
        size = (card["memory_total_bytes"] or 0) // count
        files = {
            "gpu_id": gpu_id(card, partition),
            "name": "ip discovery",
            "properties": "\n".join(f"{k} {v}" for k, v in properties.items() if v is not None),
            "mem_banks/0/properties": f"heap_type 1\nsize_in_bytes {size}\nflags 0",
        }
        tree |= lines(f"{KFD}/topology/nodes/{number}", files)
    # ROCm SMI does not start without these.
    nodes = [path.removesuffix("/gpu_id") for path in tree if path.endswith("/gpu_id")]
    return tree | {f"{node}/{kind}_links": Folder() for node in nodes for kind in ("io", "p2p")}


def cu_slots(compute_units: int) -> int:
    """With the disabled ones, which ROCm SMI divides by."""
    return (compute_units // 8 + 1) * 8


def processes(cards: list[Json]) -> Tree:
    """A process has files for every node, and most of them read 0."""
    rows = [(card, p) for card in cards for p in card["processes"] if p.get("compute", True)]
    tree: Tree = {}
    for _, process in rows:
        files: Json = {"pasid": 0}
        for card, partition in _nodes(cards):
            files |= _use(card, partition, 0, 0)
        tree |= lines(f"{KFD}/proc/{process['pid']}", files)
        tree[f"{KFD}/proc/{process['pid']}/queues"] = Folder()
    for queue, (card, process) in enumerate(rows):
        folder, partition = f"{KFD}/proc/{process['pid']}", process.get("partition", 0)
        units = (card["compute_units"] or 0) // card.get("partition_count", 1)
        files = _use(card, partition, process["memory_bytes"], occupied_cus(process, units))
        if process["has_queue"]:
            files[f"queues/{queue}/gpuid"] = gpu_id(card, partition)
        for name in files:
            tree.pop(f"{folder}/{name}", None)
        tree |= lines(folder, files)
    return tree


def _use(card: Json, partition: int, memory: int | None, occupied: int | None) -> Json:
    node = gpu_id(card, partition)
    is_gfx9 = card["gfx_target_version"] // 10000 == 9
    return {
        f"vram_{node}": memory,
        f"sdma_{node}": 0,
        f"stats_{node}/evicted_ms": 0,
        f"stats_{node}/cu_occupancy": occupied if is_gfx9 else None,
    }


def _nodes(cards: list[Json]) -> Iterator[tuple[Json, int]]:
    return ((card, n) for card in cards for n in range(card.get("partition_count", 1)))

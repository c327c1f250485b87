"""A card is KFD and its render node. A mask caps its cores, and a preloaded shim its memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, driver_name
from accelscope.model.plan import (
    DRIVER,
    TMPFS,
    Card,
    Facts,
    Mount,
    NotOffered,
    Plan,
    Request,
    SliceError,
)
from accelscope.model.units import MIB
from accelscope.vendors.amd.cu_mask import layout_of
from accelscope.vendors.kfd import topology
from accelscope.vendors.recipes import preload
from accelscope.vendors.recipes.amounts import mebibytes, percent_held
from accelscope.vendors.recipes.base import CardRecipe
from accelscope.vendors.recipes.masks import free_mask, ranges
from accelscope.vendors.recipes.nodes import address_of, drm_nodes, node

_SHIM = "libvrocm.so"


class Device(NamedTuple):
    address: str
    nodes: list[topology.Node]  # One for each partition.


class Amd(CardRecipe[Device]):
    preload_name = _SHIM
    preload_replaces = "hipMalloc"
    image_libraries = "lib(amd|hsa|roc).*"
    card_nodes = "/dev/dri/renderD*"

    def find(self, host: Host, card: Card) -> Device:
        address, found = address_of(card), topology.read_topology(host, {})
        nodes = topology.nodes_of(host, found, address, driver_name(host, f"{DEVICES}/{address}"))
        if not nodes and found.unread:
            raise SliceError(f"cannot find {card.id} in KFD: {found.unread.detail}")
        if not nodes:
            raise NotOffered(f"KFD does not list {card.id}, so ROCm cannot use it")
        return Device(address, nodes)

    def inject(self, host: Host, device: Device) -> Plan:
        nodes = [node(host, "/dev/kfd"), *drm_nodes(host, device.address, needs_primary=False)]
        if len(device.nodes) > 1:
            minors = (each.properties.get("drm_render_minor") for each in device.nodes)
            nodes += [node(host, f"/dev/dri/renderD{minor}") for minor in minors]
            return Plan({}, tuple(dict.fromkeys(nodes)))
        # Without an id it needs no variable: ROCm lists only the cards whose node it can open.
        unique = device.nodes[0].properties.get("unique_id")
        env = {"ROCR_VISIBLE_DEVICES": topology.unique_name(unique)} if unique else {}
        return Plan(env, tuple(nodes))

    def look(self, host: Host, device: Device) -> Facts:
        mode = host.text(f"{DEVICES}/{device.address}/current_compute_partition")
        if len(device.nodes) > 1 or (isinstance(mode, str) and mode != "SPX"):
            raise NotOffered("the card is divided into compute partitions; only SPX mode is sliced")
        return {"properties": dict(device.nodes[0].properties)}

    def cut(self, request: Request, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        memory, paths = mebibytes(request), facts["preload"]
        plan = Plan(
            {
                "VROCM_DEVICE_MEMORY_LIMIT_0": str(memory),
                "VROCM_LEDGER_PATH": "/var/run/vrocm/ledger",
            },
            (),
            (Mount(TMPFS, "/var/run/vrocm", True),),
            memory_limit_bytes=memory * MIB,
            enforcement=preload.enforcement(paths, limits_cores=False),
        )
        if request.cores_percent is not None:
            plan = _masked(plan, request.cores_percent, facts, neighbours)
        if paths:
            return preload.preloaded(plan, paths, "/usr/local/vrocm")
        why = preload.lacking(request.card.manufacturer, f"gpustack-operator's {_SHIM}")
        if request.cores_percent is not None:
            why += "; without it the mask also misses a program that `podman exec` starts"
        return plan._replace(unenforced=why)


def _masked(plan: Plan, percent: int, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
    layout = layout_of(facts["properties"])
    length = layout.length(percent)
    taken = 0
    for other in neighbours:
        taken |= int(other.holds.get("mask", "0"), 16)
    mask = free_mask(layout.units, length, taken, layout.quantum)
    # An image that set the second to 1 would lift the mask.
    env = {"HSA_CU_MASK": f"0:{ranges(mask)}", "HSA_CU_MASK_SKIP_INIT": "0"}
    return plan._replace(
        env={**plan.env, **env},
        cores_limit_percent=percent_held(length, layout.units, percent),
        enforcement=plan.enforcement._replace(cores=DRIVER),
        holds={"mask": f"{mask:x}", "compute_units": length},
    )


RECIPE = Amd()

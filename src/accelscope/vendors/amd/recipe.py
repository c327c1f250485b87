"""Gives a container a whole AMD card or a slice of one.

A whole card is /dev/kfd and the card's render node. In a slice, a mask of compute units
(HSA_CU_MASK) caps the cores, and the limiter caps the memory, or libvrocm if the administrator
names it. ROCm ignores an invalid mask and grants the whole card, so masks must follow the rules in
`MaskLayout`. On a card whose rules are not known, the limiter paces the launches instead.

`RUNTIME` describes HIP for the probe, the test workload of preflight and crosscheck.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, driver_name
from accelscope.model.plan import (
    DRIVER,
    TMPFS,
    CardRef,
    Facts,
    Mount,
    NotOffered,
    Plan,
    PlanRequest,
    SliceError,
)
from accelscope.model.units import MIB
from accelscope.vendors.common import kernel_cap, kfd, limiter_plan, preload
from accelscope.vendors.common.compute import ComputeRuntime, mapped
from accelscope.vendors.common.device_nodes import address_of, drm_nodes, node
from accelscope.vendors.common.recipe import CardRecipe
from accelscope.vendors.common.rounding import free_mask, mebibytes, percent_held, ranges

_SHIM = "libvrocm.so"


class MaskLayout(NamedTuple):
    """The rules that a valid mask of a card's compute units must follow."""

    units: int
    quantum: int  # A mask's start and length must be multiples of this.
    is_paired: bool  # RDNA's units work in pairs.

    def length(self, percent: int) -> int:
        """Converts a percentage of the cores to a valid number of compute units."""
        group = 2 if self.is_paired else 1
        nearest = (self.units // group * percent + 50) // 100 * group
        length = nearest // self.quantum * self.quantum
        if not length:
            least = -(-self.quantum * 100 // self.units)
            raise SliceError(
                f"{percent}% of the cores round down to nothing: this card's {self.units} compute "
                f"units are handed out {self.quantum} at a time, so ask for {least}% or more"
            )
        return length


def layout_of(properties: Facts) -> MaskLayout:
    """Derives the mask rules from a KFD node's properties."""

    def known(key: str) -> int:
        if not properties.get(key):
            raise SliceError(f"KFD gives no {key} for this card, so no mask of its cores is safe")
        return int(properties[key])

    family = known("gfx_target_version") // 10000
    units = known("simd_count") // known("simd_per_cu")
    if family == 9:  # Bit b belongs to XCC b % count, and an XCC with no bit is not limited.
        layout = MaskLayout(units, known("num_xcc"), False)
    elif 10 <= family <= 12:
        layout = MaskLayout(
            units, 2 * (known("array_count") // known("simd_arrays_per_engine")), True
        )
    else:
        raise SliceError(f"no mask of the cores is known to hold on gfx{family}; leave out --cores")
    if not 0 < layout.quantum <= units:
        raise SliceError("KFD's counts of this card's compute units contradict each other")
    return layout


class Device(NamedTuple):
    """An AMD card's PCI address and KFD nodes."""

    address: str
    nodes: list[kfd.KfdNode]  # One for each partition.


class Amd(CardRecipe[Device]):
    """The recipe for AMD cards."""

    preload_name = _SHIM
    preload_replaces = "hipMalloc"
    image_libraries = "lib(amd|hsa|roc).*"
    card_nodes = "/dev/dri/renderD*"

    def find(self, host: Host, card: CardRef) -> Device:
        address, found = address_of(card), kfd.read_topology(host, {})
        nodes = kfd.nodes_of(host, found, address, driver_name(host, f"{DEVICES}/{address}"))
        if not nodes and found.unread:
            raise SliceError(f"cannot find {card.id} in KFD: {found.unread.detail}")
        if not nodes:
            raise NotOffered(f"KFD does not list {card.id}, so ROCm cannot use it")
        return Device(address, nodes)

    def card_edits(self, host: Host, device: Device) -> Plan:
        nodes = [node(host, "/dev/kfd"), *drm_nodes(host, device.address, needs_primary=False)]
        if len(device.nodes) > 1:
            minors = (each.properties.get("drm_render_minor") for each in device.nodes)
            nodes += [node(host, f"/dev/dri/renderD{minor}") for minor in minors]
            return Plan({}, tuple(dict.fromkeys(nodes)))
        # A card without an id needs no variable: ROCm lists only cards whose node it can open.
        unique = device.nodes[0].properties.get("unique_id")
        env = {"ROCR_VISIBLE_DEVICES": kfd.unique_name(unique)} if unique else {}
        return Plan(env, tuple(nodes))

    def slice_facts(self, host: Host, device: Device) -> Facts:
        mode = host.text(f"{DEVICES}/{device.address}/current_compute_partition")
        if len(device.nodes) > 1 or (isinstance(mode, str) and mode != "SPX"):
            raise NotOffered("the card is divided into compute partitions; only SPX mode is sliced")
        return {"properties": dict(device.nodes[0].properties)}

    def cgroup_limit(self, host: Host, card: CardRef) -> kernel_cap.DmemLimit | None:
        return kernel_cap.dmem_limit(host, card.bus_address)

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        if not (paths := facts["preload"]):
            base = Plan({}, ())
            if request.cores_percent is not None and _can_mask(facts):
                base = _with_mask(base, request.cores_percent, facts, neighbours)
            return limiter_plan.slice_edits(request, base)
        memory = mebibytes(request)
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
            plan = _with_mask(plan, request.cores_percent, facts, neighbours)
        return preload.preloaded(plan, paths, "/usr/local/vrocm")


def _can_mask(facts: Facts) -> bool:
    try:
        layout_of(facts["properties"])
    except SliceError:
        return False
    return True


def _with_mask(plan: Plan, percent: int, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
    """Adds a mask of compute units to the plan, given the masks that other slices hold."""
    layout = layout_of(facts["properties"])
    length = layout.length(percent)
    taken = 0
    for other in neighbours:
        taken |= int(other.holds.get("mask", "0"), 16)
    mask = free_mask(layout.units, length, taken, layout.quantum)
    # An image that sets HSA_CU_MASK_SKIP_INIT to 1 would disable the mask.
    env = {"HSA_CU_MASK": f"0:{ranges(mask)}", "HSA_CU_MASK_SKIP_INIT": "0"}
    return plan._replace(
        env={**plan.env, **env},
        cores_limit_percent=percent_held(length, layout.units, percent),
        enforcement=plan.enforcement._replace(cores=DRIVER),
        holds={"mask": f"{mask:x}", "compute_units": length},
    )


RECIPE = Amd()


RUNTIME = ComputeRuntime(
    # The name without a version comes only with the development package.
    sonames=("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"),
    directories=("$ROCM_PATH/lib", "/opt/rocm/lib"),
    open=("hipSetDevice(ordinal)",),
    memory="hipMemGetInfo(&free, &total)",
    allocate="hipMalloc(&pointer, bytes)",
    free="hipFree(pointer)",
    indicators=mapped("the limiter or libvrocm.so"),
    out_of_memory=(2,),
    torch_is_hip=True,
)

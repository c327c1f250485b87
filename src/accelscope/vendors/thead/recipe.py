"""Gives a container a whole T-Head PPU or a slice of one.

A container gets three device nodes, and its image provides the SDK. gpustack-operator's preload
library caps a slice.

`RUNTIME` describes the PPU SDK's runtime for the probe, the test workload of preflight and
crosscheck.
"""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.host.files import Host
from accelscope.model.plan import TMPFS, CardRef, Facts, Mount, Plan, PlanRequest, SliceError
from accelscope.model.units import MIB
from accelscope.vendors.catalog import THEAD
from accelscope.vendors.common import preload
from accelscope.vendors.common.compute import ComputeRuntime, mapped
from accelscope.vendors.common.device_nodes import node
from accelscope.vendors.common.nvml.device import Device, find_device
from accelscope.vendors.common.recipe import CardRecipe
from accelscope.vendors.common.rounding import mebibytes
from accelscope.vendors.thead.driver import HGML

_ENFORCER, _HOOK = "hggc_quota.so", "hgml_dlsym_hook.so"


class Thead(CardRecipe[Device]):
    """The recipe for T-Head's PPUs."""

    preload_name = _ENFORCER
    preload_replaces = "hgMemAlloc_v2"
    preload_companions = (_HOOK,)
    image_libraries = "libhg.*"
    card_nodes = "/dev/alixpu_ppu[0-9]*"

    def find(self, host: Host, card: CardRef) -> Device:
        return find_device(HGML, host, card)

    def card_edits(self, host: Host, device: Device) -> Plan:
        # The node is named by the index. The vendor's guide uses the minor number, which selects
        # the next card.
        own = node(host, f"/dev/alixpu_ppu{device.index_now}")
        if own.minor != device.minor:
            raise SliceError(
                f"{own.path} has the minor number {own.minor}, and the driver gives card "
                f"{device.index_now} the number {device.minor}, so the node may be another card's"
            )
        return Plan({}, (own, node(host, "/dev/alixpu"), node(host, "/dev/alixpu_ctl")))

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        memory, cores, paths = mebibytes(request), request.cores_percent, facts["preload"]
        env = {
            "HGGC_DEVICE_MEMORY_LIMIT_0": str(memory),
            "HGGC_DEVICE_SM_LIMIT": str(cores or 100),  # Without it the shim refuses every call.
            "HGGC_LEDGER_PATH": "/var/run/vppu/ledger",
        }
        plan = Plan(
            env,
            (),
            (Mount(TMPFS, "/var/run/vppu", True),),
            memory_limit_bytes=memory * MIB,
            cores_limit_percent=cores,
            enforcement=preload.enforcement(paths, cores is not None),
        )
        if paths:
            in_order = {name: paths[name] for name in (_HOOK, _ENFORCER)}
            return preload.preloaded(plan, in_order, "/usr/local/vppu")
        shim = f"gpustack-operator's {_ENFORCER}, with {_HOOK} beside it,"
        return plan._replace(unenforced=preload.lacking(request.card.manufacturer, shim))


RECIPE = Thead()


# ppu-smi is no indicator of a slice, because it shows the cap even where nothing enforces it.
RUNTIME = ComputeRuntime(
    sonames=("libhggcrt.13.0.so", "libhggcrt.so"),
    directories=THEAD.directories,
    open=("hggcSetDevice(ordinal)",),
    memory="hggcMemGetInfo(&free, &total)",
    allocate="hggcMalloc(&pointer, bytes)",
    free="hggcFree(pointer)",
    indicators=mapped("hggc_quota.so and hgml_dlsym_hook.so"),
    out_of_memory=(2,),
)

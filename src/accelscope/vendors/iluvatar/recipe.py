"""A chip is its node, and the image brings CoreX. HAMi-core is injected as it is for NVIDIA.

CoreX's copy of CUDA's driver API. Nothing says that it runs PTX.
"""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.host.files import Host
from accelscope.model.plan import CardRef, Facts, Plan, PlanRequest
from accelscope.vendors.catalog import ILUVATAR
from accelscope.vendors.common import driver_files, preload
from accelscope.vendors.common.device_nodes import node, optional
from accelscope.vendors.common.nvml.device import Device, find_device
from accelscope.vendors.common.recipe import CardRecipe
from accelscope.vendors.iluvatar.driver import IXML
from accelscope.vendors.nvidia.recipe import RUNTIME as CUDA


class Iluvatar(CardRecipe[Device]):
    preload_name = preload.LIBRARY
    preload_replaces = preload.ALLOCATOR
    image_libraries = r"lib(cuda|cudart|ix.*)\.so.*"
    card_nodes = "/dev/iluvatar[0-9]*"

    def find(self, host: Host, card: CardRef) -> Device:
        return find_device(IXML, host, card)

    def card_edits(self, host: Host, device: Device) -> Plan:
        nodes = (node(host, f"/dev/iluvatar{device.minor}"), *optional(host, "/dev/itrctl"))
        found = {ILUVATAR.sonames[0]: driver_files.required(host, ILUVATAR)}
        # Where Iluvatar's runtime is the default, it then adds no other chip.
        return Plan({"IX_VISIBLE_DEVICES": "void"}, nodes, driver_files.mounts_of(host, found))

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        return preload.capped(request, facts)


RECIPE = Iluvatar()


# NVIDIA's library has the same name, so on a node with both the loader's choice may be wrong.
RUNTIME = CUDA._replace(
    directories=ILUVATAR.directories, comes_with_plan=False, runs_ptx=False, directories_first=True
)

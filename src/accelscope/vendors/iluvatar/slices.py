"""A chip is its node, and the image brings CoreX. HAMi-core is injected as it is for NVIDIA."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.host.files import Host
from accelscope.model.plan import Card, Facts, Plan, Request
from accelscope.vendors.catalog import ILUVATAR
from accelscope.vendors.iluvatar.monitor import IXML
from accelscope.vendors.nvml.device import Device, find_device
from accelscope.vendors.recipes import hami, libraries
from accelscope.vendors.recipes.base import CardRecipe
from accelscope.vendors.recipes.nodes import node, optional


class Iluvatar(CardRecipe[Device]):
    preload_name = hami.LIBRARY
    preload_replaces = hami.ALLOCATOR
    image_libraries = r"lib(cuda|cudart|ix.*)\.so.*"
    card_nodes = "/dev/iluvatar[0-9]*"

    def find(self, host: Host, card: Card) -> Device:
        return find_device(IXML, host, card)

    def inject(self, host: Host, device: Device) -> Plan:
        nodes = (node(host, f"/dev/iluvatar{device.minor}"), *optional(host, "/dev/itrctl"))
        found = {ILUVATAR.sonames[0]: libraries.required(host, ILUVATAR)}
        # Where Iluvatar's runtime is the default, it then adds no other chip.
        return Plan({"IX_VISIBLE_DEVICES": "void"}, nodes, libraries.mounts_of(host, found))

    def cut(self, request: Request, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        return hami.capped(request, facts)


RECIPE = Iluvatar()

"""A card is its nodes, and the image brings Neuware. A slice is an sMLU instance and its node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accelscope.host.files import Host, as_text
from accelscope.model.absent import Absent, is_not_offered
from accelscope.model.plan import (
    DRIVER,
    Card,
    Enforcement,
    Facts,
    NotOffered,
    Plan,
    Request,
)
from accelscope.model.units import MIB
from accelscope.vendors.cambricon import abi, steps
from accelscope.vendors.cambricon.monitor import open_driver
from accelscope.vendors.cambricon.smlu import Smlu, name_of
from accelscope.vendors.catalog import CAMBRICON
from accelscope.vendors.recipes import libraries, quotas
from accelscope.vendors.recipes.base import CardRecipe
from accelscope.vendors.recipes.driver import must, the_card
from accelscope.vendors.recipes.nodes import node, optional

_STEP_MIB = 256  # The unit of Cambricon's plugin. The driver's own is not known.
_MEMORY = {"cndevGetMemoryUsageV2": abi.MemoryInfoV2, "cndevGetMemoryUsage": abi.MemoryInfo}
_FOR_ANY = ("/dev/cambricon_ipcm{}", "/dev/cambricon_gdr")
_FOR_WHOLE_CARDS = ("/dev/cambr-msgq:{}", "/dev/cambr-rpc:{}", "/dev/cmsg_ctrl{}", "/dev/commu{}")


class Device(NamedTuple):
    smlu: Smlu
    number: int


class Cambricon(CardRecipe[Device]):
    shares_cap = True
    whole_card_nodes = tuple(pattern.format("") for pattern in _FOR_WHOLE_CARDS)

    def find(self, host: Host, card: Card) -> Device:
        driver = must(open_driver(host, {}), "open the driver")
        indexes = map(int, must(driver.cards(), "list the cards"))
        index, handle = the_card(card, indexes, driver.identify)
        return Device(Smlu(driver.calls, handle), index)

    def inject(self, host: Host, device: Device) -> Plan:
        calls, handle = device.smlu
        mim = calls.query({"cndevGetMimMode": abi.MimMode}, handle)
        if not is_not_offered(mim) and must(mim, "read the card's MIM mode").mimMode:
            raise NotOffered("the card is in MIM mode, and runs programs only in its instances")
        others = (pattern.format(device.number) for pattern in _FOR_ANY + _FOR_WHOLE_CARDS)
        nodes = (
            node(host, f"/dev/cambricon_dev{device.number}"),
            node(host, "/dev/cambricon_ctl"),
            *optional(host, *others),
        )
        found = {CAMBRICON.sonames[0]: libraries.required(host, CAMBRICON)}
        tool = libraries.tool("cnmon", "/usr/bin/cnmon")
        return Plan({}, nodes, libraries.mounts_of(host, found) + tool)

    def look(self, host: Host, device: Device) -> Facts:
        smlu = device.smlu
        mode = smlu.is_on()
        if isinstance(mode, Absent) and is_not_offered(mode):
            raise NotOffered(f"this card or driver has no sMLU mode: {mode.detail}")
        memory = must(smlu.calls.query(_MEMORY, smlu.card), "read the card's memory")
        strangers = [i for i in steps.instances(smlu) if quotas.is_a_strangers(name_of(i))]
        return {
            "number": device.number,
            "boot": host.boot_id(),
            "is_on": steps.is_on(smlu),
            "total_mib": max(memory.physicalMemoryTotal, 0),
            "strangers": [list(steps.quota_of(each)) for each in strangers],
            "profiles": [list(steps.quota_of(each)) for each in steps.profiles(smlu)],
        }

    def cut(self, request: Request, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        quota, name = (
            quotas.granted(request, facts, neighbours, _STEP_MIB),
            quotas.name_for(request),
        )
        # The last of our slices to go takes away what the first one brought.
        ours = [other.holds for other in neighbours if other.holds["boot"] == facts["boot"]]
        is_new = list(quota) not in facts["profiles"]
        alike = [holds for holds in ours if holds["quota"] == list(quota)]
        owns_mode = not facts["is_on"] or any(holds["owns_mode"] for holds in ours)
        owns_profile = is_new or any(holds["owns_profile"] for holds in alike)
        switch = f"cnmon set -c {facts['number']} -smlu"
        return Plan(
            {},
            (),
            memory_limit_bytes=quota.memory_mib * MIB,
            cores_limit_percent=quota.cores_percent,
            enforcement=Enforcement(DRIVER, DRIVER),
            steps=(
                *([] if facts["is_on"] else [f"{switch} on"]),
                *([f"cndevCreateSMluProfileInfo: {quota}"] if is_new else []),
                f"cndevCreateSMluInstanceByProfileId: {name}, whose node the container also gets",
            ),
            undo_steps=(
                f"cndevDestroySMluInstanceByHandle: {name}",
                *(["cndevDestroySMluProfileInfo, if no instance uses it"] if owns_profile else []),
                *([f"{switch} off  # if the card has no other instance"] if owns_mode else []),
            ),
            holds={
                "name": name,
                "quota": list(quota),
                "total_mib": facts["total_mib"] or request.card.memory_total_bytes // MIB,
                "boot": facts["boot"],
                "owns_mode": owns_mode,
                "owns_profile": owns_profile,
            },
        )

    def make(self, root: str, card: Card, plan: Plan) -> Plan:
        host = Host(root)
        return steps.build(host, self.find(host, card).smlu, card, plan)

    def is_built(self, host: Host, device: Device, plan: Plan) -> bool:
        instance = steps.own_instance(device.smlu, plan)
        found = optional(host, as_text(instance.devNodeName)) if instance is not None else ()
        return any(own in plan.nodes for own in found)

    def unmake(self, root: str, card: Card, plan: Plan) -> None:
        host = Host(root)
        if device := self.find_unless_gone(host, card, plan.holds["boot"]):
            steps.take_away(host, device.smlu, device.number, plan)


RECIPE = Cambricon()

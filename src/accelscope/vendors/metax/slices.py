"""A card is three nodes, and the image brings MACA. A slice is the driver's sGPU and its node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.model.plan import (
    DRIVER,
    MADE_ALONE,
    NONE,
    Card,
    Enforcement,
    Facts,
    NotOffered,
    Plan,
    Request,
    SliceError,
)
from accelscope.model.units import MIB
from accelscope.vendors.catalog import METAX
from accelscope.vendors.metax import abi, steps
from accelscope.vendors.metax.controls import BySysfs, Control, control_of
from accelscope.vendors.metax.monitor import MxsmlDriver, open_driver
from accelscope.vendors.recipes import libraries, quotas
from accelscope.vendors.recipes.base import CardRecipe
from accelscope.vendors.recipes.driver import must, the_card
from accelscope.vendors.recipes.nodes import drm_nodes, node, optional

_STEP_MIB = 128
_FIXED = abi.SCHED_CLASS_FIXED_SHARE


class Device(NamedTuple):
    control: Control
    address: str


class Metax(CardRecipe[Device]):
    shares_cap = True

    def find(self, host: Host, card: Card) -> Device:
        driver = must(open_driver(host, {}), "open the driver")
        if not isinstance(driver, MxsmlDriver):
            raise SliceError("the driver lists no card")
        indexes = map(int, must(driver.cards(), "list the cards"))
        index, found = the_card(card, indexes, driver.identify)
        info = driver.calls.struct({"mxSmlGetDeviceInfo": abi.DeviceInfo}, index)
        if must(info, "read the card's mode").mode == abi.MODE_PARENT:
            raise NotOffered(f"{card.id} is divided into virtual functions; use one of those")
        address = must(found, "tell which device nodes are the card's")
        return Device(control_of(host, driver.calls, index, address), address)

    def inject(self, host: Host, device: Device) -> Plan:
        control = optional(host, *METAX.nodes) or (node(host, METAX.nodes[0]),)  # One a family.
        found = dict.fromkeys(METAX.sonames, libraries.required(host, METAX))
        nodes = (*control, *drm_nodes(host, device.address))
        return Plan({}, nodes, libraries.mounts_of(host, found))

    def look(self, host: Host, device: Device) -> Facts:
        control = device.control
        is_on, slices = control.is_on(), control.slices()
        total, free = control.room() if is_on else (0, quotas.Quota(0, 0))
        return {
            "boot": host.boot_id(),
            "sysfs": control.folder if isinstance(control, BySysfs) else None,
            "is_on": is_on,
            "class": control.sched_class() if is_on else None,
            "total_mib": total,
            "held_mib": total - free.memory_mib,
            "slices": [[number, each.mark] for number, each in slices.items()],
            # Where the driver keeps no names, ours cannot be told here, and `make` does the sum.
            "strangers": [
                list(each.quota)
                for each in slices.values()
                if each.quota and each.name is not None and quotas.is_a_strangers(each.name)
            ],
        }

    def cut(self, request: Request, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        count = len(facts["strangers"]) + len(neighbours)
        if count >= abi.MAX_SGPU_COUNT:
            raise SliceError(
                f"a MetaX card takes {abi.MAX_SGPU_COUNT} slices, and this has {count}"
            )
        quota, unenforced = quotas.granted(request, facts, neighbours, _STEP_MIB), _no_cap(facts)
        # The last of our slices to go takes away what the first one brought.
        ours = [other.holds for other in neighbours if other.holds["boot"] == facts["boot"]]
        sets_class = not unenforced and facts["class"] != _FIXED
        classes = [facts["class"] if sets_class else None, *(h["class_before"] for h in ours)]
        holds = {
            "name": quotas.name_for(request),
            "quota": list(quota),
            "boot": facts["boot"],
            "before": facts["slices"],
            "held_mib": facts["held_mib"],
            "owns_mode": not facts["is_on"] or any(each["owns_mode"] for each in ours),
            "class_before": next((each for each in classes if each is not None), None),
            MADE_ALONE: bool(facts["sysfs"]),  # Its node is known only by being the new one.
        }
        to_make, to_undo = _in_words(facts, holds, sets_class)
        return Plan(
            {},
            (),
            memory_limit_bytes=quota.memory_mib * MIB,
            cores_limit_percent=request.cores_percent if facts["sysfs"] else quota.cores_percent,
            enforcement=Enforcement(DRIVER, NONE if unenforced else DRIVER),
            unenforced=unenforced if request.cores_percent is not None else None,
            steps=to_make,
            undo_steps=to_undo,
            holds=holds,
        )

    def make(self, root: str, card: Card, plan: Plan) -> Plan:
        host = Host(root)
        return steps.build(host, self.find(host, card).control, card, plan)

    def is_built(self, host: Host, device: Device, plan: Plan) -> bool:
        if steps.own_slice(host, device.control.slices(), plan.holds) is None:
            return False
        return any(own in plan.nodes for own in optional(host, plan.holds.get("node", "/dev/sgpu")))

    def unmake(self, root: str, card: Card, plan: Plan) -> None:
        host = Host(root)
        if device := self.find_unless_gone(host, card, plan.holds["boot"]):
            steps.take_away(host, device.control, plan)


def _no_cap(facts: Facts) -> str | None:
    """Why nothing would hold the cores to their quota."""
    if facts["sysfs"]:
        return "this libmxsml.so lacks the sGPU calls, and sysfs takes no compute quota; upgrade it"
    if facts["slices"] and facts["class"] != _FIXED:
        return (
            f"the card's slices run under scheduling class {facts['class']}, and only class "
            f"{_FIXED} caps the cores; it can be set once the card has no slices"
        )
    return None


def _in_words(
    facts: Facts, holds: Facts, sets_class: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    quota, gets = quotas.Quota(*holds["quota"]), "the container also gets the new /dev/sgpuNNN"
    if folder := facts["sysfs"]:
        on, off = (f"echo {model} > {folder}/model" for model in ("sgpu", "native"))
        create = f"echo {quota.memory_mib} > {folder}/sgpu/create  # {gets}"
        remove = f"echo ID > {folder}/sgpu/remove"
    else:
        on, off = "mxSmlSetSgpuToggle: 1", "mxSmlSetSgpuToggle: 0"
        create = f"mxSmlCreateSgpu: {quota}, with the alias {holds['name']}; {gets}"
        remove = f"mxSmlRemoveSgpu: {holds['name']}"
    to_make = [] if facts["is_on"] else [on]
    to_make += [f"mxSmlSetDeviceSchedClass: {_FIXED}"] if sets_class else []
    to_undo = [f"{off}  # if the card has no other slice"] if holds["owns_mode"] else []
    return (*to_make, create), (remove, *to_undo)


RECIPE = Metax()

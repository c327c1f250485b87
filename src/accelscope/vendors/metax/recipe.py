"""Gives a container a whole MetaX card or a slice of one.

A whole card is three device nodes, and the image must provide MACA. A slice is an sGPU of the
driver, which has its own node. The last slice to be destroyed also restores the mode and the
scheduling class, if accelscope changed them. Inside an sGPU, MACA's runtime reports a total about
415 MiB below the quota.

`RUNTIME` describes MACA for the probe, the test workload of preflight and crosscheck.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.model.plan import (
    DRIVER,
    MADE_ALONE,
    NONE,
    CardRef,
    Enforcement,
    Facts,
    NotOffered,
    Plan,
    PlanRequest,
    SliceError,
    SliceSizes,
)
from accelscope.model.units import MIB
from accelscope.vendors.catalog import METAX
from accelscope.vendors.common import driver_files, quotas
from accelscope.vendors.common.compute import TOOL, TOTAL, ComputeRuntime, SliceIndicator
from accelscope.vendors.common.device_nodes import drm_nodes, new_node, node, optional
from accelscope.vendors.common.quotas import Quota, check_fits
from accelscope.vendors.common.recipe import CardRecipe
from accelscope.vendors.common.steps import find_card, or_raise, wait_or_raise
from accelscope.vendors.metax import abi
from accelscope.vendors.metax.driver import MxsmlDriver, open_driver
from accelscope.vendors.metax.sgpu import key_of
from accelscope.vendors.metax.sgpu_controls import Control, Sgpu, SysfsControl, control_of

_FIXED = abi.SCHED_CLASS_FIXED_SHARE
_STEP_MIB = 128


class Device(NamedTuple):
    """A MetaX card's sGPU control and its PCI address."""

    control: Control
    address: str


def own_slice(host: Host, slices: dict[int, Sgpu], holds: Facts) -> int | None:
    """Finds the id of the sGPU that a completed `create_slice` made, or returns None."""
    for number, each in slices.items():
        if each.name == holds["name"]:
            return number
    for number, each in slices.items():
        # For a driver that keeps no names. After a reboot, the same id belongs to someone else.
        if not each.name and [number, each.fingerprint] == holds.get("made"):
            return number if holds["boot"] == host.boot_id() else None
    return None


def create_slice(host: Host, control: Control, card: CardRef, plan: Plan) -> Plan:
    """Prepares the card, creates and names the sGPU, and returns the plan with the sGPU's node."""
    holds = dict(plan.holds)
    if (number := own_slice(host, control.slices(), holds)) is not None:
        _remove(control, number)  # Left over from an earlier attempt.
    if holds["boot"] != host.boot_id():
        holds |= {"boot": host.boot_id(), "owns_mode": False, "class_before": None}
    holds["owns_mode"] |= not control.is_on()
    if (earlier := _prepare(control, plan)) is not None:
        holds["class_before"] = earlier
    quota, nodes_before = Quota(*holds["quota"]), _nodes(host)
    check_fits(card, quota, control.capacity()[1])
    ids_before, number = control.slices().keys(), control.create(quota)
    if number in ids_before:
        raise SliceError(f"the driver made no slice: it answered with {number}, which it had")
    try:
        is_named = control.name(number, holds["name"])
        made = wait_or_raise(
            lambda: control.slices().get(number), f"the new slice {number} is not listed"
        )
        if made.quota not in (None, quota):
            raise SliceError(f"the driver made a slice with {made.quota}, not {quota}")
        if is_named and made.name not in (None, holds["name"]):
            raise SliceError("mxSmlSetSgpuAlias succeeded, and the slice has another alias")
        own = new_node(host, made.node or _only_new_node(host, nodes_before))
    except SliceError:
        with contextlib.suppress(SliceError):  # Remove it now, while its id is known.
            control.remove(number)
        raise
    nodes = (*(node for node in plan.nodes if node.path != holds.get("node")), own)
    holds |= {"made": [number, made.fingerprint], "node": own.path}
    return plan._replace(nodes=nodes, holds=holds, driver_key=key_of(number, made.name))


def destroy_slice(host: Host, control: Control, plan: Plan) -> None:
    """Removes the plan's sGPU. If the card has no other, restore its class and mode."""
    holds, slices = plan.holds, control.slices()
    number, is_same_boot = own_slice(host, slices, holds), holds["boot"] == host.boot_id()
    if number is None and "made" not in holds and is_same_boot:
        number = _find_unfinished(control, slices, holds)
    if number is not None:
        _remove(control, number)
    if is_same_boot and control.is_on() and not control.slices():
        # The capacity is freed even if the driver refuses to restore these settings.
        with contextlib.suppress(SliceError):
            if holds["class_before"] is not None:
                control.set_class(holds["class_before"])
            if holds["owns_mode"]:
                control.switch(False)


def _prepare(control: Control, plan: Plan) -> int | None:
    """Turns sGPU mode on, and select the fixed-share class if the plan caps the cores.

    Return the previous class if it was changed.
    """
    if not control.is_on():
        control.switch(True)
        wait_or_raise(control.is_on, "the driver reported success, but sGPU mode is still off")
    count = len(control.slices())
    if count >= abi.MAX_SGPU_COUNT:
        raise SliceError(f"a MetaX card takes {abi.MAX_SGPU_COUNT} slices, and this has {count}")
    if plan.enforcement.cores != DRIVER or (earlier := control.sched_class()) == _FIXED:
        return None
    if count:
        raise SliceError("the card has slices under a class that does not cap the cores")
    control.set_class(_FIXED)
    failure = f"the driver reported success, but the scheduling class is still not {_FIXED}"
    wait_or_raise(lambda: control.sched_class() == _FIXED, failure)
    return earlier


def _remove(control: Control, number: int) -> None:
    control.remove(number)
    failure = f"the driver reported slice {number} as removed, but still lists it"
    wait_or_raise(lambda: number not in control.slices(), failure)


def _find_unfinished(control: Control, slices: dict[int, Sgpu], holds: Facts) -> int | None:
    """Finds the sGPU of a `create_slice` that was killed before it could name the sGPU.

    Such an sGPU is unnamed, did not exist when the plan was made, and has the plan's quota.
    """
    candidates = [
        number
        for number, each in slices.items()
        if [number, each.fingerprint] not in holds["before"]
        and not each.name
        and each.quota in (None, Quota(*holds["quota"]))
    ]
    if len(candidates) > 1:
        raise SliceError(
            f"the driver's slices {candidates} have no name, and any may be the half-made one; "
            "remove those that nobody uses with mx-smi, and try again"
        )
    # sysfs shows only the sum of all quotas.
    if candidates and slices[candidates[0]].quota is None:
        total, free = control.capacity()
        return (
            candidates[0]
            if total - free.memory_mib == holds["held_mib"] + holds["quota"][0]
            else None
        )
    return candidates[0] if candidates else None


def _nodes(host: Host) -> set[str]:
    return set(filter(re.compile("sgpu[0-9]+").fullmatch, host.names("/dev")))


def _only_new_node(host: Host, before: set[str]) -> str:
    new = wait_or_raise(lambda: _nodes(host) - before, "the driver made the slice without its node")
    if len(new) > 1:
        raise SliceError("another program made a slice at the same moment; try again")
    return f"/dev/{new.pop()}"


class Metax(CardRecipe[Device]):
    """The recipe for MetaX cards."""

    shares_cap = True

    def find(self, host: Host, card: CardRef) -> Device:
        driver = or_raise(open_driver(host, {}), "open the driver")
        if not isinstance(driver, MxsmlDriver):
            raise SliceError("the driver lists no card")
        indexes = map(int, or_raise(driver.cards(), "list the cards"))
        index, found = find_card(card, indexes, driver.identify)
        info = driver.calls.struct({"mxSmlGetDeviceInfo": abi.DeviceInfo}, index)
        if or_raise(info, "read the card's mode").mode == abi.MODE_PARENT:
            raise NotOffered(f"{card.id} is divided into virtual functions; use one of those")
        address = or_raise(found, "tell which device nodes are the card's")
        return Device(control_of(host, driver.calls, index, address), address)

    def card_edits(self, host: Host, device: Device) -> Plan:
        # Each family of cards has its own control node.
        control = optional(host, *METAX.nodes) or (node(host, METAX.nodes[0]),)
        found = dict.fromkeys(METAX.sonames, driver_files.required(host, METAX))
        nodes = (*control, *drm_nodes(host, device.address))
        return Plan({}, nodes, driver_files.mounts_of(host, found))

    def slice_facts(self, host: Host, device: Device) -> Facts:
        control = device.control
        is_on, slices = control.is_on(), control.slices()
        total, free = control.capacity() if is_on else (0, quotas.Quota(0, 0))
        return {
            "boot": host.boot_id(),
            "sysfs": control.folder if isinstance(control, SysfsControl) else None,
            "is_on": is_on,
            "class": control.sched_class() if is_on else None,
            "total_mib": total,
            "held_mib": total - free.memory_mib,
            "slices": [[number, each.fingerprint] for number, each in slices.items()],
            # Without names, accelscope's own slices cannot be told from foreign ones. Then
            # `create_slice` checks the driver's free quota instead.
            "strangers": [
                list(each.quota)
                for each in slices.values()
                if each.quota and each.name is not None and quotas.is_foreign(each.name)
            ],
        }

    def sizes(self, card: CardRef, facts: Facts) -> SliceSizes:
        return quotas.sizes(card, facts, _STEP_MIB, abi.MAX_SGPU_COUNT)

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        count = len(facts["strangers"]) + len(neighbours)
        if count >= abi.MAX_SGPU_COUNT:
            raise SliceError(
                f"a MetaX card takes {abi.MAX_SGPU_COUNT} slices, and this has {count}"
            )
        quota, unenforced = (
            quotas.granted(request, facts, neighbours, _STEP_MIB),
            _why_cores_uncapped(facts),
        )
        # Slices inherit ownership of the mode and the class, so that the last one restores them.
        same_boot = [other.holds for other in neighbours if other.holds["boot"] == facts["boot"]]
        sets_class = not unenforced and facts["class"] != _FIXED
        classes = [facts["class"] if sets_class else None, *(h["class_before"] for h in same_boot)]
        holds = {
            "name": quotas.name_for(request),
            "quota": list(quota),
            "boot": facts["boot"],
            "before": facts["slices"],
            "held_mib": facts["held_mib"],
            "owns_mode": not facts["is_on"] or any(each["owns_mode"] for each in same_boot),
            "class_before": next((each for each in classes if each is not None), None),
            MADE_ALONE: bool(facts["sysfs"]),  # The node is identified only by being new.
        }
        to_make, to_undo = _describe_steps(facts, holds, sets_class)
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

    def create(self, root: str, card: CardRef, plan: Plan) -> Plan:
        host = Host(root)
        return create_slice(host, self.find(host, card).control, card, plan)

    def is_built(self, host: Host, device: Device, plan: Plan) -> bool:
        if own_slice(host, device.control.slices(), plan.holds) is None:
            return False
        return any(own in plan.nodes for own in optional(host, plan.holds.get("node", "/dev/sgpu")))

    def destroy(self, root: str, card: CardRef, plan: Plan) -> None:
        host = Host(root)
        if device := self.find_unless_gone(host, card, plan.holds["boot"]):
            destroy_slice(host, device.control, plan)


def _why_cores_uncapped(facts: Facts) -> str | None:
    """Says why the driver would not enforce a quota of cores, or returns None if it would."""
    if facts["sysfs"]:
        return "this libmxsml.so lacks the sGPU calls, and sysfs takes no compute quota; upgrade it"
    if facts["slices"] and facts["class"] != _FIXED:
        return (
            f"the card's slices run under scheduling class {facts['class']}, and only class "
            f"{_FIXED} caps the cores; it can be set once the card has no slices"
        )
    return None


def _describe_steps(
    facts: Facts, holds: Facts, sets_class: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Describes for the user the steps that create the slice, and those that destroy it."""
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


RUNTIME = ComputeRuntime(
    sonames=("libmcruntime.so",),
    directories=("/opt/maca/lib",),
    open=("mcInit(0)", "mcSetDevice(ordinal)"),
    memory="mcMemGetInfo(&free, &total)",
    allocate="mcMalloc(&pointer, bytes)",
    free="mcFree(pointer)",
    indicators=(
        SliceIndicator(
            TOOL,
            "mx-smi's Sliced GPU table, with the cap",
            tools=("mx-smi", "/opt/mxdriver/bin/mx-smi"),
            pattern=r"(?s)Sliced GPU.*?\d+/(\d+) MiB",
            unit_bytes=1 << 20,
        ),
        SliceIndicator(TOTAL, "the cap as the total of mcMemGetInfo"),
    ),
)

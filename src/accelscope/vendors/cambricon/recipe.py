"""Gives a container a whole Cambricon card or a slice of one.

A whole card is its device nodes, and the image must provide Neuware. A slice is an sMLU instance,
which has its own node. The last slice to be destroyed also removes the profile and turns off the
mode, if accelscope set them up. No source reports what CNRT or cnmon shows inside an instance.

`RUNTIME` describes CNRT for the probe, the test workload of preflight and crosscheck.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from accelscope.host.files import Host, as_text
from accelscope.model.absent import Absent, is_not_offered
from accelscope.model.plan import (
    DRIVER,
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
from accelscope.vendors.cambricon import abi
from accelscope.vendors.cambricon.driver import open_driver
from accelscope.vendors.cambricon.smlu import Smlu, name_of
from accelscope.vendors.catalog import CAMBRICON
from accelscope.vendors.common import driver_files, quotas
from accelscope.vendors.common.compute import TOTAL, ComputeRuntime, SliceIndicator
from accelscope.vendors.common.device_nodes import new_node, node, optional
from accelscope.vendors.common.quotas import Quota, check_fits, left_of
from accelscope.vendors.common.recipe import CardRecipe
from accelscope.vendors.common.steps import find_card, or_raise, wait_or_raise

_STEP_MIB = 256  # The unit of Cambricon's plugin. The driver's granularity is unknown.
_MEMORY = {"cndevGetMemoryUsageV2": abi.MemoryInfoV2, "cndevGetMemoryUsage": abi.MemoryInfo}
_FOR_ANY = ("/dev/cambricon_ipcm{}", "/dev/cambricon_gdr")
_FOR_WHOLE_CARDS = ("/dev/cambr-msgq:{}", "/dev/cambr-rpc:{}", "/dev/cmsg_ctrl{}", "/dev/commu{}")


class Device(NamedTuple):
    """A Cambricon card's sMLU calls and its index."""

    smlu: Smlu
    number: int


def quota_of(row: Any) -> Quota:
    """Returns the quota of an sMLU instance or profile."""
    return Quota(-(-row.memorySize[abi.SMLU_MAX] // MIB), row.mluQuota[abi.SMLU_MAX])


def is_on(smlu: Smlu) -> bool:
    return or_raise(smlu.is_on(), "read the card's sMLU mode")


def instances(smlu: Smlu) -> list[Any]:
    return or_raise(smlu.instances(), "list the sMLU instances") if is_on(smlu) else []


def profiles(smlu: Smlu) -> list[Any]:
    return or_raise(smlu.profiles(), "list the sMLU profiles") if is_on(smlu) else []


def own_instance(smlu: Smlu, plan: Plan) -> Any:
    """Finds the plan's instance, or returns None. It is matched by name, because ids are reused."""
    return next((each for each in instances(smlu) if name_of(each) == plan.holds["name"]), None)


def create_slice(host: Host, smlu: Smlu, card: CardRef, plan: Plan) -> Plan:
    """Turns sMLU mode on, creates the profile and the instance if missing, and updates the plan."""
    holds = dict(plan.holds)
    if holds["boot"] != host.boot_id():
        holds |= {"boot": host.boot_id(), "owns_mode": False, "owns_profile": False}
    quota = Quota(*holds["quota"])
    if not is_on(smlu):
        or_raise(smlu.switch(True), "turn sMLU mode on")
        wait_or_raise(lambda: is_on(smlu), "cndevSetSMLUMode succeeded, and the mode is still off")
        holds["owns_mode"] = True
    if (instance := own_instance(smlu, plan)) is None:
        check_fits(card, quota, left_of(holds["total_mib"], [*map(quota_of, instances(smlu))]))
        profile = next((p.profileId for p in profiles(smlu) if quota_of(p) == quota), None)
        if profile is None:
            profile, holds["owns_profile"] = _new_profile(smlu, quota), True
        instance = _new_instance(smlu, profile, plan)
    if quota_of(instance) != quota:
        raise SliceError(f"the driver made an instance with {quota_of(instance)}, not {quota}")
    own = new_node(host, as_text(instance.devNodeName))
    nodes = (*(node for node in plan.nodes if node.path != holds.get("node")), own)
    return plan._replace(nodes=nodes, holds=holds | {"node": own.path}, driver_key=holds["name"])


def destroy_slice(host: Host, smlu: Smlu, index: int, plan: Plan) -> None:
    """Destroys the plan's instance, and the profile and mode if they are its own and now unused."""
    if (instance := own_instance(smlu, plan)) is not None:
        # Rebuild the handle as Cambricon's own plugin does.
        or_raise(smlu.destroy(instance.instanceId << 8 | index), "destroy the sMLU instance")
        wait_or_raise(
            lambda: own_instance(smlu, plan) is None,
            "cndevDestroySMluInstanceByHandle succeeded, and the driver still lists the instance",
        )
    if plan.holds["boot"] != host.boot_id():
        return  # After a reboot, the mode and the profiles belong to someone else.
    in_use, quota = {each.profileId for each in instances(smlu)}, Quota(*plan.holds["quota"])
    for profile in profiles(smlu) if plan.holds["owns_profile"] else ():
        if quota_of(profile) == quota and profile.profileId not in in_use:
            _destroy_profile(smlu, profile.profileId)
    if plan.holds["owns_mode"] and is_on(smlu) and not in_use and not profiles(smlu):
        smlu.switch(False)  # The capacity is freed even if the driver refuses this.


def _new_profile(smlu: Smlu, quota: Quota) -> int:
    size = quota.memory_mib * MIB
    made = or_raise(smlu.create_profile(quota.cores_percent, size), "make an sMLU profile")
    try:
        wait_or_raise(
            lambda: any(p.profileId == made and quota_of(p) == quota for p in profiles(smlu)),
            f"cndevCreateSMluProfileInfo succeeded, and no profile has {quota}",
        )
    except SliceError:
        smlu.destroy_profile(made)  # `destroy_slice` would not recognize it with another quota.
        raise
    return made


def _new_instance(smlu: Smlu, profile: int, plan: Plan) -> Any:
    handle = or_raise(smlu.create(profile, plan.holds["name"]), "make an sMLU instance")
    try:
        return wait_or_raise(
            lambda: own_instance(smlu, plan),
            "cndevCreateSMluInstanceByProfileId succeeded, and no instance has the given name",
        )
    except SliceError:
        smlu.destroy(handle)  # `destroy_slice` would not recognize it without the name.
        raise


def _destroy_profile(smlu: Smlu, profile: int) -> None:
    or_raise(smlu.destroy_profile(profile), "destroy the sMLU profile")
    wait_or_raise(
        lambda: all(each.profileId != profile for each in profiles(smlu)),
        "cndevDestroySMluProfileInfo succeeded, and the driver still lists the profile",
    )


class Cambricon(CardRecipe[Device]):
    """The recipe for Cambricon cards."""

    shares_cap = True
    whole_card_nodes = tuple(pattern.format("") for pattern in _FOR_WHOLE_CARDS)

    def find(self, host: Host, card: CardRef) -> Device:
        driver = or_raise(open_driver(host, {}), "open the driver")
        indexes = map(int, or_raise(driver.cards(), "list the cards"))
        index, handle = find_card(card, indexes, driver.identify)
        return Device(Smlu(driver.calls, handle), index)

    def card_edits(self, host: Host, device: Device) -> Plan:
        calls, handle = device.smlu
        mim = calls.query({"cndevGetMimMode": abi.MimMode}, handle)
        if not is_not_offered(mim) and or_raise(mim, "read the card's MIM mode").mimMode:
            raise NotOffered("the card is in MIM mode, and runs programs only in its instances")
        others = (pattern.format(device.number) for pattern in _FOR_ANY + _FOR_WHOLE_CARDS)
        nodes = (
            node(host, f"/dev/cambricon_dev{device.number}"),
            node(host, "/dev/cambricon_ctl"),
            *optional(host, *others),
        )
        found = {CAMBRICON.sonames[0]: driver_files.required(host, CAMBRICON)}
        tool = driver_files.tool("cnmon", "/usr/bin/cnmon")
        return Plan({}, nodes, driver_files.mounts_of(host, found) + tool)

    def slice_facts(self, host: Host, device: Device) -> Facts:
        smlu = device.smlu
        mode = smlu.is_on()
        if isinstance(mode, Absent) and is_not_offered(mode):
            raise NotOffered(f"this card or driver has no sMLU mode: {mode.detail}")
        memory = or_raise(smlu.calls.query(_MEMORY, smlu.card), "read the card's memory")
        foreign = [i for i in instances(smlu) if quotas.is_foreign(name_of(i))]
        return {
            "number": device.number,
            "boot": host.boot_id(),
            "is_on": is_on(smlu),
            "total_mib": max(memory.physicalMemoryTotal, 0),
            "strangers": [list(quota_of(each)) for each in foreign],
            "profiles": [list(quota_of(each)) for each in profiles(smlu)],
        }

    def sizes(self, card: CardRef, facts: Facts) -> SliceSizes:
        return quotas.sizes(card, facts, _STEP_MIB)

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        quota, name = (
            quotas.granted(request, facts, neighbours, _STEP_MIB),
            quotas.name_for(request),
        )
        # Slices inherit ownership of the mode and the profile, so that the last one removes them.
        same_boot = [other.holds for other in neighbours if other.holds["boot"] == facts["boot"]]
        is_new = list(quota) not in facts["profiles"]
        same_quota = [holds for holds in same_boot if holds["quota"] == list(quota)]
        owns_mode = not facts["is_on"] or any(holds["owns_mode"] for holds in same_boot)
        owns_profile = is_new or any(holds["owns_profile"] for holds in same_quota)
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

    def create(self, root: str, card: CardRef, plan: Plan) -> Plan:
        host = Host(root)
        return create_slice(host, self.find(host, card).smlu, card, plan)

    def is_built(self, host: Host, device: Device, plan: Plan) -> bool:
        instance = own_instance(device.smlu, plan)
        found = optional(host, as_text(instance.devNodeName)) if instance is not None else ()
        return any(own in plan.nodes for own in found)

    def destroy(self, root: str, card: CardRef, plan: Plan) -> None:
        host = Host(root)
        if device := self.find_unless_gone(host, card, plan.holds["boot"]):
            destroy_slice(host, device.smlu, device.number, plan)


RECIPE = Cambricon()


RUNTIME = ComputeRuntime(
    sonames=("libcnrt.so",),
    directories=("$NEUWARE_HOME/lib64", "/usr/local/neuware/lib64"),
    open=("cnrtSetDevice(ordinal)",),
    memory="cnrtMemGetInfo(&free, &total)",
    allocate="cnrtMalloc(&pointer, bytes)",
    free="cnrtFree(pointer)",
    indicators=(SliceIndicator(TOTAL, "the cap as the total of cnrtMemGetInfo", confirmed=False),),
    torch_device="mlu",
    torch_plugin="torch_mlu",
)

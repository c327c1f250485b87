"""Making an sMLU instance, and taking it away with the profile and the mode that we brought."""

from __future__ import annotations

from typing import Any

from accelscope.host.files import Host, as_text
from accelscope.model.plan import Card, Plan, SliceError
from accelscope.model.units import MIB
from accelscope.vendors.cambricon import abi
from accelscope.vendors.cambricon.smlu import Smlu, name_of
from accelscope.vendors.recipes.driver import must, settled
from accelscope.vendors.recipes.nodes import new_node
from accelscope.vendors.recipes.quotas import Quota, check_room, left_of


def quota_of(row: Any) -> Quota:
    """Of an instance or a profile."""
    return Quota(-(-row.memorySize[abi.SMLU_MAX] // MIB), row.mluQuota[abi.SMLU_MAX])


def is_on(smlu: Smlu) -> bool:
    return must(smlu.is_on(), "read the card's sMLU mode")


def instances(smlu: Smlu) -> list[Any]:
    return must(smlu.instances(), "list the sMLU instances") if is_on(smlu) else []


def profiles(smlu: Smlu) -> list[Any]:
    return must(smlu.profiles(), "list the sMLU profiles") if is_on(smlu) else []


def own_instance(smlu: Smlu, plan: Plan) -> Any:
    """Known by its name alone: an id is handed out again."""
    return next((each for each in instances(smlu) if name_of(each) == plan.holds["name"]), None)


def build(host: Host, smlu: Smlu, card: Card, plan: Plan) -> Plan:
    holds = dict(plan.holds)
    if holds["boot"] != host.boot_id():
        holds |= {"boot": host.boot_id(), "owns_mode": False, "owns_profile": False}
    quota = Quota(*holds["quota"])
    if not is_on(smlu):
        must(smlu.switch(True), "turn sMLU mode on")
        settled(lambda: is_on(smlu), "cndevSetSMLUMode succeeded, and the mode is still off")
        holds["owns_mode"] = True
    if (instance := own_instance(smlu, plan)) is None:
        check_room(card, quota, left_of(holds["total_mib"], [*map(quota_of, instances(smlu))]))
        profile = next((p.profileId for p in profiles(smlu) if quota_of(p) == quota), None)
        if profile is None:
            profile, holds["owns_profile"] = _new_profile(smlu, quota), True
        instance = _new_instance(smlu, profile, plan)
    if quota_of(instance) != quota:
        raise SliceError(f"the driver made an instance with {quota_of(instance)}, not {quota}")
    own = new_node(host, as_text(instance.devNodeName))
    nodes = (*(node for node in plan.nodes if node.path != holds.get("node")), own)
    return plan._replace(nodes=nodes, holds=holds | {"node": own.path}, driver_key=holds["name"])


def take_away(host: Host, smlu: Smlu, index: int, plan: Plan) -> None:
    if (instance := own_instance(smlu, plan)) is not None:
        # As Cambricon's own plugin finds a handle again.
        must(smlu.destroy(instance.instanceId << 8 | index), "destroy the sMLU instance")
        settled(
            lambda: own_instance(smlu, plan) is None,
            "cndevDestroySMluInstanceByHandle succeeded, and the driver still lists the instance",
        )
    if plan.holds["boot"] != host.boot_id():
        return  # Whoever set the mode and made the profiles since, it was not this slice.
    in_use, quota = {each.profileId for each in instances(smlu)}, Quota(*plan.holds["quota"])
    for profile in profiles(smlu) if plan.holds["owns_profile"] else ():
        if quota_of(profile) == quota and profile.profileId not in in_use:
            _destroy_profile(smlu, profile.profileId)
    if plan.holds["owns_mode"] and is_on(smlu) and not in_use and not profiles(smlu):
        smlu.switch(False)  # The slice's room is back even if the driver keeps the mode.


def _new_profile(smlu: Smlu, quota: Quota) -> int:
    size = quota.memory_mib * MIB
    made = must(smlu.create_profile(quota.cores_percent, size), "make an sMLU profile")
    try:
        settled(
            lambda: any(p.profileId == made and quota_of(p) == quota for p in profiles(smlu)),
            f"cndevCreateSMluProfileInfo succeeded, and no profile has {quota}",
        )
    except SliceError:
        smlu.destroy_profile(made)  # With another quota, `take_away` would not know it.
        raise
    return made


def _new_instance(smlu: Smlu, profile: int, plan: Plan) -> Any:
    handle = must(smlu.create(profile, plan.holds["name"]), "make an sMLU instance")
    try:
        return settled(
            lambda: own_instance(smlu, plan),
            "cndevCreateSMluInstanceByProfileId succeeded, and no instance has the name we gave",
        )
    except SliceError:
        smlu.destroy(handle)  # Without the name, `take_away` would not know it.
        raise


def _destroy_profile(smlu: Smlu, profile: int) -> None:
    must(smlu.destroy_profile(profile), "destroy the sMLU profile")
    settled(
        lambda: all(each.profileId != profile for each in profiles(smlu)),
        "cndevDestroySMluProfileInfo succeeded, and the driver still lists the profile",
    )

"""Making an sGPU slice, and taking it away with the mode and the class that we brought."""

from __future__ import annotations

import contextlib
import re

from accelscope.host.files import Host
from accelscope.model.plan import DRIVER, Card, Facts, Plan, SliceError
from accelscope.vendors.metax import abi
from accelscope.vendors.metax.controls import Control, Sgpu
from accelscope.vendors.metax.sgpu import key_of
from accelscope.vendors.recipes.driver import settled
from accelscope.vendors.recipes.nodes import new_node
from accelscope.vendors.recipes.quotas import Quota, check_room

_FIXED = abi.SCHED_CLASS_FIXED_SHARE


def own_slice(host: Host, slices: dict[int, Sgpu], holds: Facts) -> int | None:
    """The id of the slice that a finished `build` made."""
    for number, each in slices.items():
        if each.name == holds["name"]:
            return number
    for number, each in slices.items():
        # Where the driver keeps no name. After a reboot the same id is someone else's.
        if not each.name and [number, each.mark] == holds.get("made"):
            return number if holds["boot"] == host.boot_id() else None
    return None


def build(host: Host, control: Control, card: Card, plan: Plan) -> Plan:
    holds = dict(plan.holds)
    if (number := own_slice(host, control.slices(), holds)) is not None:
        _remove(control, number)  # What is left of an earlier making.
    if holds["boot"] != host.boot_id():
        holds |= {"boot": host.boot_id(), "owns_mode": False, "class_before": None}
    holds["owns_mode"] |= not control.is_on()
    if (earlier := _prepare(control, plan)) is not None:
        holds["class_before"] = earlier
    quota, nodes_before = Quota(*holds["quota"]), _nodes(host)
    check_room(card, quota, control.room()[1])
    ids_before, number = control.slices().keys(), control.create(quota)
    if number in ids_before:
        raise SliceError(f"the driver made no slice: it answered with {number}, which it had")
    try:
        is_named = control.name(number, holds["name"])
        made = settled(
            lambda: control.slices().get(number), f"the new slice {number} is not listed"
        )
        if made.quota not in (None, quota):
            raise SliceError(f"the driver made a slice with {made.quota}, not {quota}")
        if is_named and made.name not in (None, holds["name"]):
            raise SliceError("mxSmlSetSgpuAlias succeeded, and the slice has another alias")
        own = new_node(host, made.node or _only_new_node(host, nodes_before))
    except SliceError:
        with contextlib.suppress(SliceError):  # Only here is its id certain.
            control.remove(number)
        raise
    nodes = (*(node for node in plan.nodes if node.path != holds.get("node")), own)
    holds |= {"made": [number, made.mark], "node": own.path}
    return plan._replace(nodes=nodes, holds=holds, driver_key=key_of(number, made.name))


def take_away(host: Host, control: Control, plan: Plan) -> None:
    holds, slices = plan.holds, control.slices()
    number, is_same_boot = own_slice(host, slices, holds), holds["boot"] == host.boot_id()
    if number is None and "made" not in holds and is_same_boot:
        number = _half_made(control, slices, holds)
    if number is not None:
        _remove(control, number)
    if is_same_boot and control.is_on() and not control.slices():
        # The slice's room is back even if the driver keeps its settings.
        with contextlib.suppress(SliceError):
            if holds["class_before"] is not None:
                control.set_class(holds["class_before"])
            if holds["owns_mode"]:
                control.switch(False)


def _prepare(control: Control, plan: Plan) -> int | None:
    """The class that the card had, if it was changed."""
    if not control.is_on():
        control.switch(True)
        settled(control.is_on, "the driver took the order, and sGPU mode is still off")
    count = len(control.slices())
    if count >= abi.MAX_SGPU_COUNT:
        raise SliceError(f"a MetaX card takes {abi.MAX_SGPU_COUNT} slices, and this has {count}")
    if plan.enforcement.cores != DRIVER or (earlier := control.sched_class()) == _FIXED:
        return None
    if count:
        raise SliceError("the card has slices under a class that does not cap the cores")
    control.set_class(_FIXED)
    failure = f"the driver took the order, and the scheduling class is still not {_FIXED}"
    settled(lambda: control.sched_class() == _FIXED, failure)
    return earlier


def _remove(control: Control, number: int) -> None:
    control.remove(number)
    failure = f"the driver took the order to remove slice {number}, and still lists it"
    settled(lambda: number not in control.slices(), failure)


def _half_made(control: Control, slices: dict[int, Sgpu], holds: Facts) -> int | None:
    """Killed before it had its name: new since the survey, and with our quota."""
    alike = [
        number
        for number, each in slices.items()
        if [number, each.mark] not in holds["before"]
        and not each.name
        and each.quota in (None, Quota(*holds["quota"]))
    ]
    if len(alike) > 1:
        raise SliceError(
            f"the driver's slices {alike} have no name, and any may be the half-made one; "
            "remove those that nobody uses with mx-smi, and try again"
        )
    if alike and slices[alike[0]].quota is None:  # In sysfs only the card's sum tells its size.
        total, free = control.room()
        return (
            alike[0] if total - free.memory_mib == holds["held_mib"] + holds["quota"][0] else None
        )
    return alike[0] if alike else None


def _nodes(host: Host) -> set[str]:
    return set(filter(re.compile("sgpu[0-9]+").fullmatch, host.names("/dev")))


def _only_new_node(host: Host, before: set[str]) -> str:
    new = settled(lambda: _nodes(host) - before, "the driver made the slice without its node")
    if len(new) > 1:
        raise SliceError("another program made a slice at the same moment; try again")
    return f"/dev/{new.pop()}"

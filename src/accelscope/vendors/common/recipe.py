"""Defines `CardRecipe`, the base of each vendor's code for giving a container a card or slice.

A slice's plan extends the whole card's plan.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Generic, TypeVar

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES
from accelscope.model.plan import (
    KERNEL_CAP,
    NONE,
    CardRef,
    CardUnfit,
    DeviceNode,
    Facts,
    Mount,
    NotOffered,
    Plan,
    PlanRequest,
    Recipe,
    SliceError,
    SliceSizes,
)
from accelscope.vendors.common import kernel_cap, preload
from accelscope.vendors.common.driver_files import as_runtime_sees

D = TypeVar("D")


class CardRecipe(Recipe, Generic[D]):
    """The base class of the vendors' recipes. `D` is the vendor's own description of one card.

    A subclass implements `find`, `card_edits` and `slice_edits`, and may implement `slice_facts`.
    If the driver keeps the slices, it also implements `create`, `is_built` and `destroy`.
    """

    preload_companions: tuple[str, ...] = ()  # Other libraries to preload from the same folder.
    preload_replaces: str | None = None  # An allocation call that `preload_name` must define.
    # A pattern for the SDK's libraries. The image provides them, so a preload library may use them.
    image_libraries = ""
    whole_card_nodes: tuple[str, ...] = ()  # Path prefixes of the nodes that slices do not get.

    def find(self, host: Host, card: CardRef) -> D:
        """Looks up the card in the vendor's driver."""
        raise NotImplementedError

    def card_edits(self, host: Host, device: D) -> Plan:
        """Returns the nodes, mounts and variables that every container on the card needs."""
        raise NotImplementedError

    def slice_facts(self, host: Host, device: D) -> Facts:
        """Reads the facts that only slices need.

        An error here does not prevent using the whole card.
        """
        return {}

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        """Returns what a slice adds to the whole card's plan.

        `facts` is the result of `slice_facts`, plus the paths of the administrator's preload
        libraries, if any, under `preload`.
        """
        raise NotImplementedError

    def cgroup_limit(self, host: Host, card: CardRef) -> kernel_cap.CgroupLimit | None:
        """Returns the kernel's or the driver's limit on a cgroup's memory, if the card has one."""
        return None

    def sizes(self, card: CardRef, facts: Facts) -> SliceSizes:
        """Returns the sizes of slices, from the result of `slice_facts`. The default is any MiB."""
        return SliceSizes(card.memory_total_bytes)

    def is_built(self, host: Host, device: D, plan: Plan) -> bool:
        """Whether the driver still has the slice that `create` made."""
        return True

    def inspect(self, root: str, card: CardRef, preload_library: str | None) -> Facts:
        paths = None
        if preload_library is not None and self.preload_name:
            paths = preload.located(preload_library, (self.preload_name, *self.preload_companions))
        host = Host(root)
        device = self.find(host, card)
        whole = self.card_edits(host, device)
        if paths:
            preload.check_links(paths, whole.mounts, self.image_libraries)
            preload.check_replaces(paths[str(self.preload_name)], self.preload_replaces)
        facts = {
            "env": dict(whole.env),
            "nodes": [list(node) for node in whole.nodes],
            "mounts": [[as_runtime_sees(host, m.source), *m[1:]] for m in whole.mounts],
            "runtime": whole.runtime,
        }
        try:
            slicing = {**self.slice_facts(host, device), "preload": paths}
            limit = self._wanted_limit(host, card)
            return facts | {
                "slicing": slicing,
                KERNEL_CAP: limit and kernel_cap.facts_of(host, limit),
            }
        except SliceError as error:
            return facts | {"refusal": str(error), "is_offered": not isinstance(error, NotOffered)}

    def plan_whole_card(self, card: CardRef, facts: Facts) -> Plan:
        nodes = tuple(DeviceNode(*node) for node in facts["nodes"])
        mounts = tuple(Mount(*mount) for mount in facts["mounts"])
        return Plan(facts["env"], nodes, mounts, facts["runtime"])

    def plan_slice(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        slicing = _slicing(facts)
        whole = self.plan_whole_card(request.card, facts)
        part = self.slice_edits(request, slicing, neighbours)
        if facts[KERNEL_CAP] and part.enforcement.memory != NONE:
            part = kernel_cap.planned(part, facts[KERNEL_CAP])
        return part._replace(
            env={**whole.env, **part.env},
            nodes=self._for_slices(whole),
            mounts=whole.mounts + part.mounts,
            runtime=whole.runtime,
        )

    def confirm_kernel_cap(self, root: str, card: CardRef, plan: Plan) -> Plan:
        host = Host(root)
        return kernel_cap.confirmed(host, plan, self._wanted_limit(host, card))

    def slice_sizes(self, card: CardRef, facts: Facts) -> SliceSizes:
        return self.sizes(card, _slicing(facts))

    def exists(self, root: str, card: CardRef, plan: Plan) -> bool:
        return self.exist(root, card, [plan])[0]

    def exist(self, root: str, card: CardRef, plans: Sequence[Plan]) -> list[bool]:
        """Checks whether each of a card's slices still matches the host.

        Reloading the driver may renumber its nodes, and upgrading it renames its files.
        """
        host = Host(root)
        device = self.find(host, card)
        whole = self.card_edits(host, device)
        nodes = set(self._for_slices(whole))
        alike = {(plan.mounts, plan.preloads): plan for plan in plans}
        has_files = {key: _has_files(host, plan) for key, plan in alike.items()}
        needs_limit = any(KERNEL_CAP in plan.holds for plan in plans)
        has_limit = needs_limit and self._wanted_limit(host, card) is not None
        return [
            nodes <= set(plan.nodes)
            and whole.env.items() <= plan.env.items()
            and has_files[plan.mounts, plan.preloads]
            and (has_limit or KERNEL_CAP not in plan.holds)
            and self.is_built(host, device, plan)
            for plan in plans
        ]

    def find_unless_gone(self, host: Host, card: CardRef, boot: str | None) -> D | None:
        """Like `find`, but returns None if the card and its slices are gone. Used by `destroy`.

        A card keeps no slice through a reboot, or after it has left the bus.
        """
        try:
            return self.find(host, card)
        except SliceError as error:
            if host.boot_id() not in (boot, None) or _has_left_the_bus(host, card):
                return None
            raise SliceError(
                f"{error}; if the card is gone for good, release the slice after a reboot"
            ) from None

    def _wanted_limit(self, host: Host, card: CardRef) -> kernel_cap.CgroupLimit | None:
        return self.cgroup_limit(host, card) if kernel_cap.is_wanted(host) else None

    def _for_slices(self, whole: Plan) -> tuple[DeviceNode, ...]:
        return tuple(n for n in whole.nodes if not n.path.startswith(self.whole_card_nodes))


def _slicing(facts: Facts) -> Facts:
    """Returns the facts for slices, or raises the error with which reading them failed."""
    if "refusal" in facts:
        raise (CardUnfit if facts["is_offered"] else NotOffered)(facts["refusal"])
    slicing: Facts = facts["slicing"]
    return slicing


def _has_files(host: Host, plan: Plan) -> bool:
    sources = {mount.source for mount in plan.mounts if os.path.isabs(mount.source)}
    exist = all(os.path.exists(source) or host.exists(source) for source in sources)
    return exist and preload.is_sound(plan)


def _has_left_the_bus(host: Host, card: CardRef) -> bool:
    """Whether the PCI bus no longer lists the card.

    An empty list may mean that sysfs is missing.
    """
    listed = host.names(DEVICES)
    return bool(card.bus_address and listed) and card.bus_address not in listed

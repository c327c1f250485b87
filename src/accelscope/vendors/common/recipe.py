"""The course that every recipe takes: a slice is the whole card's plan, and more."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Generic, TypeVar

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES
from accelscope.model.plan import (
    CardRef,
    CardUnfit,
    Facts,
    Mount,
    Node,
    NotOffered,
    Plan,
    PlanRequest,
    Recipe,
    SliceError,
)
from accelscope.vendors.common import preload
from accelscope.vendors.common.driver_files import as_runtime_sees

D = TypeVar("D")


class CardRecipe(Recipe, Generic[D]):
    """A vendor fills in the methods up to `is_built`, and any host steps. D is one card."""

    preload_companions: tuple[str, ...] = ()  # Needed too, from the folder of `preload_name`.
    preload_replaces: str | None = None  # An allocation call that `preload_name` must define.
    # Matches the libraries of the vendor's SDK, which the image brings and a preload may link to.
    image_libraries = ""
    whole_card_nodes: tuple[str, ...] = ()  # How the paths start of those that no slice gets.

    def find(self, host: Host, card: CardRef) -> D:
        raise NotImplementedError

    def card_edits(self, host: Host, device: D) -> Plan:
        """What any container on the card needs."""
        raise NotImplementedError

    def slice_facts(self, host: Host, device: D) -> Facts:
        """What only a slice needs to know. A refusal does not stop a whole card."""
        return {}

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        """What the slice adds. `facts` are those of `look`, and the paths under `preload`."""
        raise NotImplementedError

    def is_built(self, host: Host, device: D, plan: Plan) -> bool:
        """Whether what `make` did on the host still holds."""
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
            return facts | {"slicing": {**self.slice_facts(host, device), "preload": paths}}
        except SliceError as error:
            return facts | {"refusal": str(error), "is_offered": not isinstance(error, NotOffered)}

    def plan_whole_card(self, card: CardRef, facts: Facts) -> Plan:
        nodes = tuple(Node(*node) for node in facts["nodes"])
        mounts = tuple(Mount(*mount) for mount in facts["mounts"])
        return Plan(facts["env"], nodes, mounts, facts["runtime"])

    def plan_slice(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        if "refusal" in facts:
            raise (CardUnfit if facts["is_offered"] else NotOffered)(facts["refusal"])
        whole = self.plan_whole_card(request.card, facts)
        part = self.slice_edits(request, facts["slicing"], neighbours)
        return part._replace(
            env={**whole.env, **part.env},
            nodes=self._for_slices(whole),
            mounts=whole.mounts + part.mounts,
            runtime=whole.runtime,
        )

    def exists(self, root: str, card: CardRef, plan: Plan) -> bool:
        return self.exist(root, card, [plan])[0]

    def exist(self, root: str, card: CardRef, plans: Sequence[Plan]) -> list[bool]:
        """A reload of the driver may renumber its nodes, and an upgrade renames its files."""
        host = Host(root)
        device = self.find(host, card)
        whole = self.card_edits(host, device)
        nodes = set(self._for_slices(whole))
        alike = {(plan.mounts, plan.preloads): plan for plan in plans}
        has_files = {key: _has_files(host, plan) for key, plan in alike.items()}
        return [
            nodes <= set(plan.nodes)
            and whole.env.items() <= plan.env.items()
            and has_files[plan.mounts, plan.preloads]
            and self.is_built(host, device, plan)
            for plan in plans
        ]

    def find_unless_gone(self, host: Host, card: CardRef, boot: str | None) -> D | None:
        """For `unmake`. A card keeps no slice through a reboot, or once it has left the bus."""
        try:
            return self.find(host, card)
        except SliceError as error:
            if host.boot_id() not in (boot, None) or _has_left_the_bus(host, card):
                return None
            raise SliceError(
                f"{error}; if the card is gone for good, release the slice after a reboot"
            ) from None

    def _for_slices(self, whole: Plan) -> tuple[Node, ...]:
        return tuple(n for n in whole.nodes if not n.path.startswith(self.whole_card_nodes))


def _has_files(host: Host, plan: Plan) -> bool:
    sources = {mount.source for mount in plan.mounts if os.path.isabs(mount.source)}
    exist = all(os.path.exists(source) or host.exists(source) for source in sources)
    return exist and preload.is_sound(plan)


def _has_left_the_bus(host: Host, card: CardRef) -> bool:
    """An empty list proves nothing: sysfs may be missing."""
    listed = host.names(DEVICES)
    return bool(card.bus_address and listed) and card.bus_address not in listed

"""The course that every recipe takes: a slice is the whole card's plan, and more."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Generic, TypeVar

from accelscope.host.files import Host
from accelscope.model.plan import (
    Card,
    Facts,
    Mount,
    Node,
    NotOffered,
    Plan,
    Recipe,
    Request,
    SliceError,
)
from accelscope.vendors.recipes import preload

D = TypeVar("D")


class CardRecipe(Recipe, Generic[D]):
    """A vendor fills in the methods up to `is_built`. D is its handle on one card."""

    preload_companions: tuple[str, ...] = ()  # Needed too, from the folder of `preload_name`.

    def find(self, host: Host, card: Card) -> D:
        raise NotImplementedError

    def inject(self, host: Host, device: D) -> Plan:
        """What any container on the card needs."""
        raise NotImplementedError

    def look(self, host: Host, device: D) -> Facts:
        """What only a slice needs to know. A refusal does not stop a whole card."""
        return {}

    def cut(self, request: Request, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        """What the slice adds. `facts` are those of `look`, and the paths under `preload`."""
        raise NotImplementedError

    def build(self, host: Host, device: D, plan: Plan) -> Plan:
        """The host steps. `plan` has the card's nodes alone, even if it was built before."""
        return plan

    def is_built(self, host: Host, device: D, plan: Plan) -> bool:
        return True

    def survey(self, root: str, card: Card, preload_library: str | None) -> Facts:
        paths = None
        if preload_library is not None and self.preload_name:
            paths = preload.located(preload_library, (self.preload_name, *self.preload_companions))
        host = Host(root)
        device = self.find(host, card)
        whole = self.inject(host, device)
        facts = {
            "env": dict(whole.env),
            "nodes": [list(node) for node in whole.nodes],
            "mounts": [list(mount) for mount in whole.mounts],
            "runtime": whole.runtime,
        }
        try:
            return facts | {"slicing": {**self.look(host, device), "preload": paths}}
        except SliceError as error:
            return facts | {"refusal": str(error), "is_offered": not isinstance(error, NotOffered)}

    def whole(self, card: Card, facts: Facts) -> Plan:
        nodes = tuple(Node(*node) for node in facts["nodes"])
        mounts = tuple(Mount(*mount) for mount in facts["mounts"])
        return Plan(facts["env"], nodes, mounts, facts["runtime"])

    def slice(self, request: Request, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        if "refusal" in facts:
            raise (SliceError if facts["is_offered"] else NotOffered)(facts["refusal"])
        return _on(self.whole(request.card, facts), self.cut(request, facts["slicing"], neighbours))

    def make(self, root: str, card: Card, plan: Plan) -> Plan:
        """The card's part is read again: a reboot renumbers nodes, and an upgrade renames files."""
        for mount in plan.mounts:
            if mount.target in plan.preloads:
                preload.check(mount.source)
        host = Host(root)
        device = self.find(host, card)
        return self.build(host, device, _on(self.inject(host, device), plan))

    def stands(self, root: str, card: Card, plan: Plan) -> bool:
        host = Host(root)
        device = self.find(host, card)
        whole = self.inject(host, device)
        return (
            plan.nodes[: len(whole.nodes)] == whole.nodes
            and whole.env.items() <= plan.env.items()
            and all(os.path.exists(m.source) for m in plan.mounts if os.path.isabs(m.source))
            and self.is_built(host, device, plan)
        )


def _on(whole: Plan, part: Plan) -> Plan:
    """`part` on top of the whole card's plan, in place of any that it was put on before."""
    own_mounts = part.mounts[part.holds.get("card_mounts", 0) :]
    return part._replace(
        env={**part.env, **whole.env},
        nodes=whole.nodes,
        mounts=whole.mounts + own_mounts,
        runtime=whole.runtime,
        holds={**part.holds, "card_mounts": len(whole.mounts)},
    )

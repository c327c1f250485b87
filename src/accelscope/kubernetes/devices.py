"""What the kubelet is told of each resource."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from accelscope.kubernetes.endpoint import Device
from accelscope.kubernetes.keeper import devices_of
from accelscope.kubernetes.pool import Offer
from accelscope.kubernetes.units import resource_name, units_of
from accelscope.slicing.capacity import free_capacity
from accelscope.slicing.ledger import Record
from accelscope.slicing.orders import PREFLIGHT


def devices_by_resource(
    offers: Iterable[Offer], records: Sequence[Record]
) -> dict[str, list[Device]]:
    resources: dict[str, list[Device]] = {}
    for offer in offers:
        ids = [unit.id for unit in units_of(offer.card.id, offer.parts)]
        withheld = _withheld(offer, ids, [r for r in records if r.is_on(offer.card)])
        resource = resource_name(offer.card.manufacturer, offer.parts is not None)
        resources.setdefault(resource, []).extend(
            Device(each, offer.is_healthy and each not in withheld, offer.numa_node) for each in ids
        )
    return resources


def why_not_whole(offer: Offer, records: Sequence[Record]) -> str | None:
    """What keeps a pod off a whole card, apart from slices: a claim, or a program of the host."""
    free = free_capacity(offer.card, records, offer.use)
    if free.claimed_by:
        return f"{free.claimed_by} has claimed it through `accelscope select`"
    if free.used_by_others_bytes:
        return f"{free.used_by_others_bytes >> 20} MiB of it are in use outside Kubernetes' devices"
    return None


def _withheld(offer: Offer, ids: list[str], records: list[Record]) -> list[str]:
    """The units whose room others have: a user's slice, claim or program, or a pod's slice from
    an earlier pool.

    A preflight soon ends, so a container waits for it instead.
    """
    taken = {device for record in records for device in devices_of(record)}
    others = [r.plan for r in records if r.holder != PREFLIGHT and devices_of(r).isdisjoint(ids)]
    free = free_capacity(offer.card, records, offer.use)
    promised = sum(plan.memory_limit_bytes or 0 for plan in others)
    memory = (promised + free.used_by_others_bytes) * len(ids)
    cores = sum(plan.cores_limit_percent or 0 for plan in others) * len(ids)
    count = (
        len(ids)
        if free.claimed_by
        else math.ceil(max(memory / offer.card.memory_total_bytes, cores / 100))
    )
    free_last = sorted(ids, key=lambda each: each not in taken)
    return free_last[::-1][:count]

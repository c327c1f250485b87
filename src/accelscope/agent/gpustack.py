"""Exports each pod's figures under gpustack-operator's metric names, for --compat gpustack.

gpustack-operator is another project's Kubernetes operator, which calls a pod an instance.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from itertools import islice

from accelscope.agent import card_metrics
from accelscope.agent.metrics import Family, MetricSet, card_labels, labels_of
from accelscope.model.instances import Instance, Share
from accelscope.model.snapshot import Snapshot

_LABELS = "namespace instance_name instance_uid index mode"
_SHARES = {
    declared.name: Family(
        f"gpustack_instance_accelerator_{declared.name}", declared.metadata["meaning"], _LABELS
    )
    for declared in fields(Share)
    if declared.name not in ("id", "mode")
}
CAPABILITY = card_metrics.CAPABILITY._replace(name="gpustack_accelerator_process_capability")
FAMILIES = (*_SHARES.values(), CAPABILITY)


def add_gpustack(
    page: MetricSet, snapshot: Snapshot, instances: Sequence[Instance], limit: int
) -> None:
    """Adds each card's capabilities, and the series of the first `limit` pairs of pod and card."""
    node = labels_of({"node": snapshot.node})
    for card in snapshot.accelerators:
        labels = node | labels_of({"manufacturer": card.manufacturer, "id": card.id})
        for entry_point, reason in card_metrics.capabilities(card):
            answer = {"entry_point": entry_point, "reason": reason}
            page.add(CAPABILITY, labels | answer, not reason)
    of_card = {card.id: node | card_labels(card) for card in snapshot.accelerators}
    held = ((instance, share) for instance in instances for share in instance.accelerators)
    for instance, share in islice(held, limit):
        labels = of_card[share.id] | labels_of(
            {
                "namespace": instance.namespace,
                "instance_name": instance.name,
                "instance_uid": instance.uid,
                "mode": share.mode,
            }
        )
        for name, family in _SHARES.items():
            page.add(family, labels, getattr(share, name))

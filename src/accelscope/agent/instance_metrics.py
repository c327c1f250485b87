"""Each pod's mode, cap and own use of each card that it holds."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from accelscope.agent.card_metrics import absence
from accelscope.agent.metrics import Family, MetricSet, card_labels, labels_of
from accelscope.model.absent import Absent
from accelscope.model.figure import json_keys
from accelscope.model.instances import Instance, Share
from accelscope.model.snapshot import Accelerator
from accelscope.model.units import MIB

_INSTANCE = "accelscope_instance_"
# A share's field, and its family.
_FIGURES = {
    "memory_total_mib": Family(
        f"{_INSTANCE}memory_total_bytes",
        "The memory that the pod may use: the cap of its slices, or the total of its card or "
        "partitions",
    ),
    "memory_used_mib": Family(
        f"{_INSTANCE}memory_used_bytes",
        "Memory that the pod's own processes use, rounded up to a whole MiB",
    ),
    "cores_utilization_percent": Family(
        f"{_INSTANCE}cores_utilization_ratio",
        "The pod's own utilization, as a share of its compute cap. Above 1, it exceeds the cap",
    ),
}
ABSENT = Family(
    f"{_INSTANCE}figure_absent",
    "1 for each of the pod's metrics that could not be measured and so has no series",
    "figure reason",
)
FAMILIES = (*_FIGURES.values(), ABSENT)


def add_instances(
    page: MetricSet, cards: Sequence[Accelerator], instances: Sequence[Instance], limit: int
) -> None:
    of_card = {card.id: card_labels(card) for card in cards}
    held = ((instance, share) for instance in instances for share in instance.accelerators)
    for instance, share in islice(held, limit):
        pod = {"namespace": instance.namespace, "pod": instance.name, "pod_uid": instance.uid}
        labels = of_card[share.id] | labels_of({**pod, "mode": share.mode})
        for name, family in _FIGURES.items():
            if isinstance(value := getattr(share, name), Absent):
                page.add(ABSENT, labels | absence(json_keys(Share)[name], value), 1)
            else:
                page.add(family, labels, value * MIB if name.endswith("_mib") else value / 100)

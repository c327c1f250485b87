"""Defines and fills the Prometheus metrics of each pod's caps and usage on its cards.

An "instance" is a Kubernetes pod here, and not a MIG instance.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

from accelscope.agent.card_metrics import absence
from accelscope.agent.metrics import (
    CACHED_LABEL_SETS,
    Family,
    Labels,
    MetricSet,
    card_labels,
    format_labels,
    labels_of,
)
from accelscope.model.absent import Absent
from accelscope.model.figure import json_keys
from accelscope.model.instances import Instance, Share
from accelscope.model.snapshot import Accelerator
from accelscope.model.units import MIB

_INSTANCE = "accelscope_instance_"
# The metric for each field of `Share`.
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
    """Adds the series of the first `limit` pairs of a pod and a card."""
    of_card = {card.id: tuple(card_labels(card).items()) for card in cards}
    held = ((pod, share) for pod in instances for share in pod.accelerators)
    figures = [(name, name.endswith("_mib"), dict[str, float]()) for name in _FIGURES]
    for pod, share in islice(held, limit):
        labels, formatted = _labels(of_card[share.id], pod.namespace, pod.name, pod.uid, share.mode)
        for name, is_mib, samples in figures:
            if type(value := getattr(share, name)) is Absent:
                page.add(ABSENT, labels | absence(json_keys(Share)[name], value), 1)
            else:
                samples[formatted] = value * MIB if is_mib else value / 100
    for name, _, samples in figures:
        page.add_all(_FIGURES[name], samples)


@lru_cache(CACHED_LABEL_SETS)
def _labels(
    of_card: tuple[tuple[str, str], ...],
    namespace: str | Absent,
    name: str | Absent,
    uid: str | Absent,
    mode: str | Absent,
) -> tuple[Labels, str]:
    """Returns the labels of a pod's series on one card, and their formatted text."""
    pod = {"namespace": namespace, "pod": name, "pod_uid": uid, "mode": mode}
    labels = dict(of_card) | labels_of(pod)
    return labels, format_labels(labels)

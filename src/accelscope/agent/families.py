"""Metric families, and a page of their samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.model.text import inert

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_LABEL_CHARACTERS = 256

Labels = dict[str, str]


class Family(NamedTuple):
    name: str
    meaning: str
    labels: str = ""  # For the manual: those beyond the ones that its whole table has.
    kind: str = "gauge"


def label_text(value: object) -> str:
    return inert(str(value)[:MAX_LABEL_CHARACTERS])


def labels_of(values: Mapping[str, object]) -> Labels:
    """To Prometheus, a label that is left out is the same as an empty one."""
    return {
        name: label_text(value)
        for name, value in values.items()
        if value is not None and not isinstance(value, Absent)
    }


def card_labels(card: Accelerator) -> Labels:
    return labels_of({"manufacturer": card.manufacturer, "id": card.id, "index": card.index})


class Page(Collector):
    def __init__(self) -> None:
        self._samples: dict[Family, dict[object, Sample]] = {}

    def add(self, family: Family, labels: Labels, value: float | Absent | None) -> None:
        """An absent figure has no series, and no series appears twice: that fails a scrape."""
        if value is not None and not isinstance(value, Absent):
            samples = self._samples.setdefault(family, {})
            samples[tuple(labels.items())] = Sample(family.name, labels, value)

    def collect(self) -> Iterator[Metric]:
        for family, samples in self._samples.items():
            name = family.name.removesuffix("_total") if family.kind == "counter" else family.name
            metric = Metric(name, family.meaning, family.kind)
            metric.samples = list(samples.values())
            yield metric

    def text(self) -> bytes:
        text = generate_latest(self)
        # The library heads every counter with _total, which dcgm-exporter's names do not have.
        for family in self._samples:
            if family.kind == "counter" and not family.name.endswith("_total"):
                for line in ("HELP", "TYPE"):
                    head = f"# {line} {family.name}".encode()
                    text = text.replace(head + b"_total ", head + b" ", 1)
        return text

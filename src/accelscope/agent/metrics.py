"""Metric families, and a page of their samples."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from prometheus_client.utils import floatToGoString

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.model.text import inert

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_LABEL_CHARACTERS = 256
_NEEDS_ESCAPE = re.compile(r'[\\\n"]')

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


class MetricSet:
    """Writes Prometheus's text format.

    The client library escapes every label of every sample anew, which takes most of a scrape on
    a node with hundreds of pods. Here each set of labels is written once.
    """

    def __init__(self) -> None:
        self._samples: dict[Family, dict[str, float]] = {}
        self._labels: Labels = {}
        self._written = ""

    def add(self, family: Family, labels: Labels, value: float | Absent | None) -> None:
        """An absent figure has no series, and no series appears twice: that fails a scrape.

        The caller must not change `labels` afterwards.
        """
        if value is None or isinstance(value, Absent):
            return
        if labels is not self._labels:  # Several figures in a row have the same labels.
            self._labels, self._written = labels, _written(labels)
        self._samples.setdefault(family, {})[self._written] = value

    def text(self) -> bytes:
        lines = []
        number = cache(floatToGoString)
        for (name, meaning, _, kind), samples in self._samples.items():
            meaning = meaning.replace("\\", r"\\").replace("\n", r"\n")
            lines.append(f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n")
            lines += [f"{name}{labels} {number(value)}\n" for labels, value in samples.items()]
        return "".join(lines).encode()


def _written(labels: Labels) -> str:
    values: Iterable[str] = labels.values()
    if _NEEDS_ESCAPE.search("".join(values)):
        values = [v.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"") for v in values]
    return _template(*labels).format(*values) if labels else ""


@cache
def _template(*names: str) -> str:
    """Returns a format string that takes the values in this order, and sorts them by name."""
    return "{{" + ",".join(f'{name}="{{{names.index(name)}}}"' for name in sorted(names)) + "}}"

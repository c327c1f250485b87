"""Collects metric samples, and writes them in Prometheus's text format."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.model.text import inert

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_LABEL_CHARACTERS = 256
# How many workloads, and how many pods, keep their formatted labels between snapshots. This is
# twice the default of --max-workloads. Beyond it a scrape is only slower.
CACHED_LABEL_SETS = 2048
_NEEDS_ESCAPE = re.compile(r'[\\\n"]')

Labels = dict[str, str]


class Family(NamedTuple):
    """A metric's name, HELP text and type, which all of its series share."""

    name: str
    meaning: str
    labels: str = ""  # For the manual: the labels beyond those that its whole table has.
    kind: str = "gauge"


def labels_of(values: Mapping[str, object]) -> Labels:
    """Converts values to label text that is printable and not too long.

    A value that is None or absent is left out, which Prometheus treats as an empty label.
    """
    return {
        name: inert(str(value)[:MAX_LABEL_CHARACTERS])
        for name, value in values.items()
        if value is not None and not isinstance(value, Absent)
    }


def card_labels(card: Accelerator) -> Labels:
    """Returns the labels that identify a card in every series."""
    return labels_of({"manufacturer": card.manufacturer, "id": card.id, "index": card.index})


def format_labels(labels: Labels) -> str:
    """Returns labels as a series shows them: escaped, sorted by name, and in braces."""
    values: Iterable[str] = labels.values()
    if _NEEDS_ESCAPE.search("".join(values)):
        values = [v.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"") for v in values]
    return _template(*labels).format(*values) if labels else ""


class MetricSet:
    """The samples of one /metrics response, grouped by family.

    Prometheus's client library is not used, because it escapes every label of every sample again.
    That takes most of a scrape on a node with hundreds of pods.
    """

    def __init__(self) -> None:
        self._samples: defaultdict[Family, dict[str, float]] = defaultdict(dict)
        self._last_labels: Labels = {}
        self._last_formatted = ""

    def add(self, family: Family, labels: Labels, value: float | Absent | None) -> None:
        """Adds a sample, unless the value is None or absent.

        The caller must not change `labels` afterwards.
        """
        if value is None or isinstance(value, Absent):
            return
        if labels is not self._last_labels:  # Several samples in a row have the same labels.
            self._last_labels, self._last_formatted = labels, format_labels(labels)
        self.add_formatted(family, self._last_formatted, value)

    def add_formatted(self, family: Family, labels: str, value: float) -> None:
        """Adds a sample whose labels come from `format_labels`.

        It replaces an earlier sample with the same labels, since a duplicate fails a scrape.
        """
        self._samples[family][labels] = value

    def add_all(self, family: Family, samples: Mapping[str, float]) -> None:
        """Adds samples that are keyed by labels from `format_labels`."""
        if samples:
            self._samples[family].update(samples)

    def text(self) -> bytes:
        """Returns the body of the response."""
        parts = []
        numbers = _Numbers()
        for (name, meaning, _, kind), samples in self._samples.items():
            meaning = meaning.replace("\\", r"\\").replace("\n", r"\n")
            parts.append(f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n")
            # Three parts for each line, so that its long labels are copied only once.
            lines = [name] * (3 * len(samples))
            lines[1::3], lines[2::3] = samples, map(numbers.__getitem__, samples.values())
            parts += lines
        return "".join(parts).encode()


class _Numbers(dict[float, str]):
    """Gives the end of a sample's line: the shortest text that reads back as the same float."""

    def __missing__(self, value: float) -> str:
        if not math.isfinite(value):
            return " NaN\n" if math.isnan(value) else " +Inf\n" if value > 0 else " -Inf\n"
        text = self[value] = f" {float(value)!r}\n"
        return text


@cache
def _template(*names: str) -> str:
    """Returns a format string that takes the values in this order, and sorts them by name."""
    return "{{" + ",".join(f'{name}="{{{names.index(name)}}}"' for name in sorted(names)) + "}}"

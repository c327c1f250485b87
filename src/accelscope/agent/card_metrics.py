"""Defines and fills the Prometheus metrics of cards, partitions and slices.

Most metrics are derived from the fields that the model declares, and converted to base units.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from typing import Any, NamedTuple, get_origin

from accelscope.agent.metrics import Family, Labels, MetricSet, card_labels, labels_of
from accelscope.model.absent import Absent
from accelscope.model.annotations import shapes
from accelscope.model.figure import COUNT, json_keys
from accelscope.model.health import issues_of
from accelscope.model.snapshot import Accelerator, Activity, Owner, Partition, Slice
from accelscope.model.units import epoch_seconds

_CARD = "accelscope_accelerator_"
# A field's unit, the base unit, and the power of ten between them.
_BASE_UNITS = (
    ("_percent", "_ratio", -2),
    ("_megahertz", "_hertz", 6),
    ("_millivolts", "_volts", -3),
    ("_milliseconds", "_seconds", -3),
)
ENTRY_POINTS = {"memory": "measures_process_memory", "cores": "measures_process_cores"}
_IN_EVERY_SERIES = ("id", "manufacturer", "index", "timestamp")


class FigureMetric(NamedTuple):
    """A field of the model, and the metric that exports it."""

    field: str
    family: Family
    power_of_ten: int

    def of(self, measured: object) -> Any:
        """Returns the field's value in the metric's unit. A list gives its length."""
        value = getattr(measured, self.field)
        if value is None or isinstance(value, Absent):
            return value
        if isinstance(value, tuple):
            return len(value)
        power = self.power_of_ten
        return value * 10**power if power >= 0 else round(value / 10**-power, 12)


def _figures(
    model: type, prefix: str, excluded: tuple[str, ...], labels: str = ""
) -> Iterator[FigureMetric]:
    """Derives a metric from each number, boolean and list that a model class declares."""
    for declared in fields(model):
        name, kind, meaning = declared.name, shapes(model)[declared.name].kind, declared.metadata
        is_list = get_origin(kind) is tuple
        if name in excluded or not (is_list or kind in (int, float, bool)):
            continue
        unit, base, power = next((u for u in _BASE_UNITS if name.endswith(u[0])), ("", "", 0))
        metric = prefix + name.removesuffix(unit) + base
        text = meaning["meaning"]
        if is_list:
            text = f"The number of {name.replace('_', ' ')}"
        elif base == "_ratio":
            text += " (1 means 100%)"
        elif kind is bool:
            text += " (1 means yes)"
        if meaning["possible"] is COUNT or name.endswith("_joules"):
            yield FigureMetric(name, Family(f"{metric}_total", text, labels, "counter"), power)
        else:
            yield FigureMetric(name, Family(metric, text, labels), power)


CARD_FIGURES = tuple(
    _figures(Accelerator, _CARD, (*_IN_EVERY_SERIES, *ENTRY_POINTS.values(), "error_events"))
)
_CARD_ACTIVITY = tuple(_figures(Activity, f"{_CARD}activity_", ()))
_PARTITION, _PARTITION_LABELS = "accelscope_partition_", "partition profile"
_PARTITION_IDS = ("gpu_instance_id", "compute_instance_id")
_PARTITION_FIGURES = tuple(_figures(Partition, _PARTITION, _PARTITION_IDS, _PARTITION_LABELS))
_PARTITION_ACTIVITY = tuple(_figures(Activity, f"{_PARTITION}activity_", (), _PARTITION_LABELS))
_SLICE_FIGURES = tuple(_figures(Slice, "accelscope_slice_", (), "slice"))
_TEXTS = tuple(
    name
    for name, shape in shapes(Accelerator).items()
    if shape.kind is str and name not in _IN_EVERY_SERIES
)

INFO = Family(f"{_CARD}info", "Always 1. The labels describe the card", " ".join(_TEXTS))
THROTTLED = Family(
    f"{_CARD}throttled", "1 for each reason why the clocks are currently throttled", "reason"
)
HEALTH_ISSUE = Family(
    f"{_CARD}health_issue",
    "1 for each health issue. The severity is fault or warning",
    "code severity",
)
EVENTS = Family(
    f"{_CARD}error_events_total",
    "The number of error events, such as XIDs, since the agent started",
    "code",
    "counter",
)
LAST_EVENT = Family(
    f"{_CARD}error_event_timestamp_seconds",
    "When the latest error event with this code was seen, in Unix time",
    "code",
)
CAPABILITY = Family(
    f"{_CARD}process_capability",
    "1 if the driver reports the entry_point (memory or cores) for each process. "
    "Otherwise 0, and the reason label says why",
    "entry_point reason",
)
PARTITION_INFO = Family(
    f"{_PARTITION}info",
    "Always 1. The labels describe the partition. Partitions with the same "
    "gpu_instance_id share their memory and activity",
    " ".join((_PARTITION_LABELS, *_PARTITION_IDS)),
)
SLICE_INFO = Family(
    "accelscope_slice_info",
    "Always 1. The labels say what enforces each cap, and which pod or container has the slice",
    "slice memory_enforcement cores_enforcement namespace pod container",
)
ABSENT = Family(
    "accelscope_figure_absent",
    "1 for each metric that could not be measured and so has no series. The figure label "
    "is its JSON key, and the reason label says why",
    "figure reason partition profile slice",
)
FAMILIES = (
    *(INFO, *(figure.family for figure in CARD_FIGURES + _CARD_ACTIVITY)),
    *(HEALTH_ISSUE, THROTTLED, EVENTS, LAST_EVENT, CAPABILITY),
    *(PARTITION_INFO, *(figure.family for figure in _PARTITION_FIGURES + _PARTITION_ACTIVITY)),
    *(SLICE_INFO, *(figure.family for figure in _SLICE_FIGURES), ABSENT),
)


def add_card(page: MetricSet, card: Accelerator) -> None:
    """Adds all the series of a card, its partitions and its slices."""
    labels = card_labels(card)
    page.add(INFO, labels | labels_of({name: getattr(card, name) for name in _TEXTS}), 1)
    for figure in CARD_FIGURES:
        if figure.field == "processes" and card.processes_incomplete:
            page.add(ABSENT, labels | absence("processes", card.processes_incomplete), 1)
        else:
            page.add(figure.family, labels, figure.of(card))
    _add_absences(page, labels, card)
    _add_activity(page, labels, card.activity, _CARD_ACTIVITY)
    for issue in issues_of(card):
        kind = labels_of({"code": issue.code, "severity": issue.severity})
        page.add(HEALTH_ISSUE, labels | kind, 1)
    for entry_point, reason in capabilities(card):
        page.add(CAPABILITY, labels | {"entry_point": entry_point, "reason": reason}, not reason)
    if not isinstance(card.throttle_reasons, Absent):
        for cause in card.throttle_reasons:
            page.add(THROTTLED, labels | labels_of({"reason": cause}), 1)
    if not isinstance(card.error_events, Absent):
        for event in card.error_events:
            coded = labels | {"code": str(event.code)}
            page.add(EVENTS, coded, event.count)
            page.add(LAST_EVENT, coded, epoch_seconds(event.last_seen))
    if not isinstance(card.partitions, Absent):
        for partition in card.partitions:
            own = labels | labels_of({"partition": partition.id, "profile": partition.profile})
            _add_partition(page, own, partition)
    if not isinstance(card.slices, Absent):
        for card_slice in card.slices:
            _add_slice(page, labels | labels_of({"slice": card_slice.name}), card_slice)


def _add_partition(page: MetricSet, labels: Labels, partition: Partition) -> None:
    ids = labels_of({name: getattr(partition, name) for name in _PARTITION_IDS})
    page.add(PARTITION_INFO, labels | ids, 1)
    for figure in _PARTITION_FIGURES:
        page.add(figure.family, labels, figure.of(partition))
    _add_absences(page, labels, partition)
    _add_activity(page, labels, partition.activity, _PARTITION_ACTIVITY)


def _add_activity(
    page: MetricSet, labels: Labels, activity: Activity | Absent, figures: tuple[FigureMetric, ...]
) -> None:
    if isinstance(activity, Activity):
        for figure in figures:
            page.add(figure.family, labels, figure.of(activity))
        _add_absences(page, labels, activity, "activity.")


def _add_slice(page: MetricSet, labels: Labels, card_slice: Slice) -> None:
    about: dict[str, object] = {
        "memory_enforcement": card_slice.enforcement.memory,
        "cores_enforcement": card_slice.enforcement.cores,
    }
    if isinstance(card_slice.owner, Owner):
        about |= {
            name: getattr(card_slice.owner, name) for name in ("namespace", "pod", "container")
        }
    page.add(SLICE_INFO, labels | labels_of(about), 1)
    for figure in _SLICE_FIGURES:
        page.add(figure.family, labels, figure.of(card_slice))
    _add_absences(page, labels, card_slice)


def capabilities(card: Accelerator) -> Iterator[tuple[str, str]]:
    """Yields `memory` and `cores`, each with the reason why it is not measured per process.

    The reason is empty if it is measured.
    """
    for entry_point, name in ENTRY_POINTS.items():
        answer = getattr(card, name)
        yield entry_point, answer.reason.value if isinstance(answer, Absent) else ""


def absence(key: str, why: Absent) -> Labels:
    """Returns the labels that say which figure is absent, and why."""
    return {"figure": key, "reason": why.reason.value}


def _add_absences(page: MetricSet, labels: Labels, measured: object, prefix: str = "") -> None:
    model: type = type(measured)
    for name, key in json_keys(model).items():
        value = getattr(measured, name)
        if isinstance(value, Absent) and shapes(model)[name].may_be_absent:
            page.add(ABSENT, labels | absence(prefix + key, value), 1)

"""A device's sensors (Documentation/hwmon/sysfs-interface.rst). Reading any may wake it."""

from __future__ import annotations

import re
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures

MILLI, MICRO = 10**3, 10**6
SENSOR_FIGURES = (
    *("temperature_celsius", "memory_temperature_celsius", "fan_rpm"),
    *("power_usage_watts", "power_limit_watts", "energy_joules"),
)


class Sensor(NamedTuple):
    kind: str
    suffixes: tuple[str, ...]
    labels: tuple[str, ...]  # Best first.
    unlabelled: tuple[int, ...]  # The channels to try if they have no label.


_TEMPERATURE = Sensor("temp", ("input",), ("edge", "pkg", "junction"), (1, 2))
_MEMORY_TEMPERATURE = Sensor("temp", ("input",), ("mem", "vram"), ())
_POWER = Sensor("power", ("average", "input"), ("PPT", "slowPPT", "card", "pkg"), (1,))
_POWER_LIMIT = _POWER._replace(suffixes=("max", "cap"))
_FAN = Sensor("fan", ("input",), (), (1,))
ENERGY = Sensor("energy", ("input",), ("card", "pkg"), (1, 2))


def divided(value: int | Absent, divisor: int) -> float | Absent:
    return value if isinstance(value, Absent) else value / divisor


def first_known(*values: int | Absent) -> int | Absent:
    """Failing that, the first reason that says more than "there is no such file"."""
    return min(values, key=_rank)


def _rank(value: int | Absent) -> int:
    if not isinstance(value, Absent):
        return 0
    return 2 if value.reason is Reason.UNSUPPORTED else 1


class Hwmon:
    def __init__(self, host: Host, folder: str, driver: str | None) -> None:
        self._host = host
        self._driver = driver
        self._parent = f"{folder}/hwmon"
        self._labels: dict[str, str | Absent] = {}
        self._paths: dict[str, str] = {}
        self._refusal: Absent | None = None
        for name in self._list(self._parent):
            chip = f"{self._parent}/{name}"
            # i915 adds a chip for each GT, whose energy is only a part of the card's.
            if driver == "i915" and str(host.text(f"{chip}/name")).startswith("i915_gt"):
                continue
            for file in self._list(chip):
                self._paths.setdefault(file, f"{chip}/{file}")

    def figures(self) -> Figures:
        limit = self.read(_POWER_LIMIT)
        if limit == 0:
            limit = Absent(Reason.UNSUPPORTED, "the power limit is switched off")
        memory = _MEMORY_TEMPERATURE
        if self._driver in ("amdgpu", "xe"):
            memory = memory._replace(unlabelled=(3,))
        return {
            "temperature_celsius": divided(self.read(_TEMPERATURE), MILLI),
            "memory_temperature_celsius": divided(self.read(memory), MILLI),
            "power_usage_watts": divided(self.read(_POWER), MICRO),
            "power_limit_watts": divided(limit, MICRO),
            "fan_rpm": self.read(_FAN),
        }

    def read(self, sensor: Sensor) -> int | Absent:
        """From the best channel that exists. If that fails, no other may stand in for it."""
        for channel in self._channels(sensor):
            files = [f"{channel}_{suffix}" for suffix in sensor.suffixes]
            if values := [self.integer(file) for file in files if file in self._paths]:
                return first_known(*values)
        return self._missing(f"{sensor.kind}*_{sensor.suffixes[0]} for this figure")

    def integer(self, file: str) -> int | Absent:
        return self._host.integer(self._paths[file]) if file in self._paths else self._missing(file)

    def _channels(self, sensor: Sensor) -> list[str]:
        labelled = {
            file.removesuffix("_label"): self._label(file)
            for file in self._paths
            if re.fullmatch(f"{sensor.kind}[0-9]+_label", file)
        }
        chosen = [c for label in sensor.labels for c, text in labelled.items() if text == label]
        for channel in (f"{sensor.kind}{number}" for number in sensor.unlabelled):
            # A label that we know of means another figure. A new driver's says nothing against it.
            label = labelled.get(channel)
            if label not in (*_TEMPERATURE.labels, *_MEMORY_TEMPERATURE.labels):
                chosen.append(channel)
        return chosen

    def _label(self, file: str) -> str | Absent:
        if file not in self._labels:
            self._labels[file] = self._host.text(self._paths[file])
        return self._labels[file]

    def _list(self, folder: str) -> list[str]:
        names = self._host.listing(folder)
        if not isinstance(names, Absent):
            return names
        if names.reason is not Reason.UNSUPPORTED:
            self._refusal = names
        return []

    def _missing(self, what: str) -> Absent:
        if self._refusal:
            return self._refusal
        if not self._paths and self._driver in ("i915", "xe"):
            return Absent(Reason.UNSUPPORTED, f"{self._driver} has sensors on discrete cards only")
        return Absent(Reason.UNSUPPORTED, f"{self._parent} has no {what}")

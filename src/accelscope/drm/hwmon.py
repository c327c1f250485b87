"""Reads a device's temperature, power, energy and fan sensors from hwmon.

Reading any sensor may wake the device. See Documentation/hwmon/sysfs-interface.rst.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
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
    """Says which hwmon files may hold one figure, which are named `KIND<n>_SUFFIX`."""

    kind: str
    suffixes: tuple[str, ...]
    labels: tuple[str, ...]  # Best first.
    unlabelled: tuple[int, ...]  # The channels to try if they have no label.
    can_be_zero: bool = False  # Otherwise 0 is what a driver writes for a sensor that is missing.


_TEMPERATURE = Sensor("temp", ("input",), ("edge", "pkg", "junction"), (1, 2))
_MEMORY_TEMPERATURE = Sensor("temp", ("input",), ("mem", "vram"), ())
_POWER = Sensor("power", ("average", "input"), ("PPT", "slowPPT", "card", "pkg"), (1,))
_POWER_LIMIT = _POWER._replace(suffixes=("max", "cap"))
ENERGY = Sensor("energy", ("input",), ("card", "pkg"), (1, 2))


def divided(value: int | Absent, divisor: int) -> float | Absent:
    return value if isinstance(value, Absent) else value / divisor


def first_known(*values: int | Absent) -> int | Absent:
    """Returns the first number, or else the first reason other than a missing file, if any."""
    return min(values, key=_rank)


def _rank(value: int | Absent) -> int:
    if not isinstance(value, Absent):
        return 0
    return 2 if value.reason is Reason.UNSUPPORTED else 1


class Hwmon:
    """The hwmon files of one device."""

    def __init__(self, host: Host, folder: str, driver: str | None) -> None:
        self._host = host
        self._driver = driver
        self._parent = f"{folder}/hwmon"
        self._labels: dict[str, str | Absent] = {}
        self._paths: dict[str, str] = {}
        self._listing_error: Absent | None = None
        for name in self._list(self._parent):
            chip = f"{self._parent}/{name}"
            # i915 adds a chip for each GT, whose energy is only a part of the card's.
            if driver == "i915" and str(host.text(f"{chip}/name")).startswith("i915_gt"):
                continue
            for file in self._list(chip):
                self._paths.setdefault(file, f"{chip}/{file}")

    def figures(self) -> Figures:
        memory = _MEMORY_TEMPERATURE
        if self._driver in ("amdgpu", "xe"):
            memory = memory._replace(unlabelled=(3,))
        return {
            "temperature_celsius": divided(self.read(_TEMPERATURE), MILLI),
            "memory_temperature_celsius": divided(self.read(memory), MILLI),
            "power_usage_watts": divided(self.read(_POWER), MICRO),
            "power_limit_watts": divided(self.read(_POWER_LIMIT), MICRO),
            "fan_rpm": self._fastest_fan(),
        }

    def read(self, sensor: Sensor) -> int | Absent:
        """Reads the most preferred channel that has a sensor.

        If that read fails, return the error, and not the value of another channel.
        """
        return next(self.measurements(sensor))[1]

    def measurements(self, sensor: Sensor) -> Iterator[tuple[str, int | Absent]]:
        """Yields each channel that has a sensor and its value, most preferred first.

        If there is no such channel, yield an empty name and the reason.
        """
        why: Absent | None = self._missing(f"{sensor.kind}*_{sensor.suffixes[0]} for this metric")
        for channel in dict.fromkeys(self._channels(sensor)):
            files = [f"{channel}_{suffix}" for suffix in sensor.suffixes]
            values = [self.integer(file) for file in files if file in self._paths]
            measured = [value for value in values if value != 0 or sensor.can_be_zero]
            if measured:
                why = None
                yield channel, first_known(*measured)
            elif values and why:
                detail = f"{channel} reads 0, so it is missing or switched off"
                why = Absent(Reason.UNSUPPORTED, f"{self._parent}: {detail}")
        if why:
            yield "", why

    def temperature_and_limit(self, label: str) -> tuple[float | Absent, float | Absent]:
        """Reads one sensor's temperature and its critical temperature, in degrees Celsius."""
        now, limit = (self.read(Sensor("temp", (end,), (label,), ())) for end in ("input", "crit"))
        return divided(now, MILLI), divided(limit, MILLI)

    def _fastest_fan(self) -> int | Absent:
        """Returns the highest fan speed. xe always lists three fans, and a missing fan reads 0."""
        speeds = [self.integer(f) for f in self._paths if re.fullmatch("fan[0-9]+_input", f)]
        if turning := [speed for speed in speeds if isinstance(speed, int) and speed > 0]:
            return max(turning)
        return first_known(*speeds) if speeds else self._missing("fan*_input for this metric")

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
            # A known label means that the channel holds another figure. An unknown label, as a new
            # driver may have, does not rule the channel out.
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
            self._listing_error = names
        return []

    def _missing(self, what: str) -> Absent:
        if self._listing_error:
            return self._listing_error
        if not self._paths and self._driver in ("i915", "xe"):
            return Absent(Reason.UNSUPPORTED, f"{self._driver} has sensors on discrete cards only")
        return Absent(Reason.UNSUPPORTED, f"{self._parent} has no {what}")

"""Reads an amdgpu card's PCIe link from the driver's pp_dpm_pcie and gpu_metrics files.

This is needed when sysfs hides the card's built-in switch, and shows only the link behind it.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from accelscope.host.pci import generation_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures

_LEVEL = re.compile(r"(?m)^[0-9]+: *([0-9.]{1,5})GT/s, *x([0-9]{1,2})\b[^*\n]*(\*?)")
_NOW = ("pcie_generation", "pcie_width_lanes")
_UNMARKED = Absent(
    Reason.UNSUPPORTED, "sysfs shows only the link inside the card, and pp_dpm_pcie marks no level"
)


class Level(NamedTuple):
    """One of the link settings that the driver switches between."""

    generation: int
    lanes: int
    is_current: bool


def link_levels(table: str | Absent) -> list[Level]:
    """Parses pp_dpm_pcie, whose lines look like `1: 8.0GT/s, x8 619Mhz *`."""
    lines = [] if isinstance(table, Absent) else _LEVEL.findall(table)
    return [
        Level(generation, int(lanes), bool(star))
        for speed, lanes, star in lines
        if isinstance(generation := generation_of(speed), int)
    ]


def slot_link(levels: list[Level], from_metrics: Figures) -> Figures:
    """Returns the figures of the slot's link, to replace those of the link inside the card."""
    figures = {name: from_metrics[name] for name in _NOW if isinstance(from_metrics.get(name), int)}
    if not levels:
        return figures
    if current := next((level for level in levels if level.is_current), None):
        figures = dict(zip(_NOW, (current.generation, current.lanes), strict=True))
    top = {
        "pcie_generation_max": max(level.generation for level in levels),
        "pcie_width_max_lanes": max(level.lanes for level in levels),
    }
    return dict.fromkeys(_NOW, _UNMARKED) | figures | top


def saves_power(levels: list[Level], lanes: int | Absent) -> bool:
    """True if the link has the width of one of the driver's narrower levels."""
    widths = {level.lanes for level in levels}
    return isinstance(lanes, int) and lanes in widths and lanes < max(widths)

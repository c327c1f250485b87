"""Decodes amdgpu's binary gpu_metrics file (amd/include/kgd_pp_interface.h)."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import NamedTuple

from accelscope.host.pci import generation_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures

_HEADER = struct.Struct("<HBB")
_ENERGY_STEPS_PER_JOULE = 2**16

# A table's fields by name, in degrees, percent, watts and MHz. Unset fields are omitted.
Metrics = Mapping[str, float]


class TableField(NamedTuple):
    """Where a value is in the table, and how to scale it."""

    offset: int
    width: int = 2
    divisor: int = 1
    is_signed: bool = False


class Layout(NamedTuple):
    """The size in bytes and the fields of one revision of the table."""

    size: int
    fields: Mapping[str, TableField]


def _words(**offsets: int) -> dict[str, TableField]:
    return {name: TableField(offset) for name, offset in offsets.items()}


def _counters(**offsets: int) -> dict[str, TableField]:
    return {name: TableField(offset, 4) for name, offset in offsets.items()}


_CLOCKS = _words(gfx_clock=54, memory_clock=58)
_V1_0 = _words(edge=16, hotspot=18, memory=20, gfx_busy=28, memory_busy=30, power=34) | _CLOCKS
_V1_1 = _CLOCKS | _words(
    edge=4, hotspot=6, memory=8, gfx_busy=16, memory_busy=18, power=22, lanes=74, speed=76
)
# The energy counter has a stated unit from 1.4 on. The clock is the first XCC's.
_MI300 = _words(hotspot=4, memory=6, power=10, gfx_busy=12, memory_busy=14)
_V1_4 = _words(lanes=48, speed=50, gfx_clock=240, memory_clock=280) | {"energy": TableField(24, 8)}
_V1_5 = _words(lanes=112, speed=114, gfx_clock=312, memory_clock=352) | {
    "energy": TableField(88, 8)
}
_V1_6 = {
    "energy": TableField(16, 8),
    **_counters(cycles=32, prochot=36, ppt=40, socket_thermal=44, vr_thermal=48, hbm_thermal=52),
    **_words(lanes=60, speed=62, gfx_clock=264, memory_clock=304),
}
_V1_7 = {
    "energy": TableField(24, 8),
    **_counters(cycles=40, prochot=44, ppt=48, socket_thermal=52, vr_thermal=56, hbm_thermal=60),
    **_words(lanes=68, speed=70, gfx_clock=296, memory_clock=336),
}
# APUs. A field is left out of a revision where the chips that write it disagree on its unit.
_V2_0 = {"edge": TableField(16, 2, 100), "gfx_busy": TableField(40, 2, 100)} | _words(
    mean_gfx_clock=68, mean_memory_clock=72, gfx_clock=80, memory_clock=84
)
_V2_1 = {"edge": TableField(4, 2, 100)} | _words(
    mean_gfx_clock=64, mean_memory_clock=68, gfx_clock=76, memory_clock=80
)
_APU_BUSY = {"gfx_busy": TableField(28, 2, 100)}
_APU_POWER = {"power": TableField(40, 2, 1000)}
_APU_THROTTLE = {"apu_throttle": TableField(120, 8)}
_V3_0 = {
    "edge": TableField(4, 2, 100),
    "power": TableField(112, 4, 1000),
    **_words(gfx_busy=42, mean_gfx_clock=174, mean_memory_clock=186),
    **_counters(prochot=228, spl=232, fppt=236, sppt=240, gfx_thermal=248, socket_thermal=252),
}
LAYOUTS = {
    (1, 0): Layout(80, _V1_0 | {"lanes": TableField(74, 1), "speed": TableField(75, 1)}),
    (1, 1): Layout(96, _V1_1),
    (1, 2): Layout(104, _V1_1),
    (1, 3): Layout(120, _V1_1 | {"throttle": TableField(112, 8)}),
    (1, 4): Layout(288, _MI300 | _V1_4),
    (1, 5): Layout(360, _MI300 | _V1_5),
    (1, 6): Layout(1664, _MI300 | _V1_6),
    (1, 7): Layout(2208, _MI300 | _V1_7),
    (1, 8): Layout(3872, _MI300 | _V1_7),
    (2, 0): Layout(120, _V2_0),
    (2, 1): Layout(120, _V2_1 | _APU_BUSY | _APU_POWER),
    (2, 2): Layout(128, _V2_1 | _APU_THROTTLE),
    (2, 3): Layout(152, _V2_1 | _APU_THROTTLE | _APU_POWER),
    (2, 4): Layout(168, _V2_1 | _APU_THROTTLE | _APU_POWER | _APU_BUSY),
    (3, 0): Layout(264, _V3_0),
}

_SELF_DESCRIBING = (1, 9)
# For each `enum amdgpu_metrics_attr_id`: the field's name here, and the expected `enum
# amdgpu_metrics_attr_unit`.
_NO_UNIT, _MEGAHERTZ, _CELSIUS, _WATTS, _TENTHS_OF_GT, _PERCENT = 0, 1, 2, 3, 7, 10
_ATTRIBUTES = {
    0: ("hotspot", _CELSIUS),
    1: ("memory", _CELSIUS),
    3: ("power", _WATTS),
    4: ("gfx_busy", _PERCENT),
    5: ("memory_busy", _PERCENT),
    7: ("energy", _NO_UNIT),
    9: ("cycles", _NO_UNIT),
    10: ("prochot", _NO_UNIT),
    11: ("ppt", _NO_UNIT),
    12: ("socket_thermal", _NO_UNIT),
    13: ("vr_thermal", _NO_UNIT),
    14: ("hbm_thermal", _NO_UNIT),
    16: ("lanes", _NO_UNIT),
    17: ("speed", _TENTHS_OF_GT),
    33: ("gfx_clock", _MEGAHERTZ),
    37: ("memory_clock", _MEGAHERTZ),
}
_TYPE_COUNT = 8  # u8, s8, u16, s16, u32, s32, u64 and s64.

# Fields that need no conversion. If two fields give the same figure, the later wins.
_FIGURE_OF_FIELD = {
    "hotspot": "temperature_celsius",
    "edge": "temperature_celsius",
    "memory": "memory_temperature_celsius",
    "gfx_busy": "cores_utilization_percent",
    "memory_busy": "memory_controller_utilization_percent",
    "power": "power_usage_watts",
    "mean_gfx_clock": "cores_clock_megahertz",
    "gfx_clock": "cores_clock_megahertz",
    "mean_memory_clock": "memory_clock_megahertz",
    "memory_clock": "memory_clock_megahertz",
    "lanes": "pcie_width_lanes",
}
# The driver writes 0 where there is no sensor, as for the power of an MI250's second die.
_NEVER_ZERO = ("edge", "hotspot", "memory", "power", "energy", "lanes", "speed")


def parse_metrics(content: bytes) -> Metrics | Absent:
    """Decodes a table, omitting the fields that are unset or have no sensor."""
    if len(content) < _HEADER.size:
        return Absent(Reason.INVALID_DATA, "gpu_metrics is shorter than its header")
    size, major, minor = _HEADER.unpack_from(content)
    if (major, minor) == _SELF_DESCRIBING:
        if not (layout := _described_layout(content[:size])):
            return Absent(Reason.INVALID_DATA, "gpu_metrics 1.9 has a damaged list of attributes")
    elif not (layout := LAYOUTS.get((major, minor))):
        return Absent(Reason.UNSUPPORTED, f"gpu_metrics revision {major}.{minor} is not known")
    if size != layout.size or len(content) < size:
        detail = f"gpu_metrics {major}.{minor} does not have the {layout.size} bytes of that layout"
        return Absent(Reason.INVALID_DATA, detail)
    values: dict[str, float] = {}
    for name, (offset, width, divisor, is_signed) in layout.fields.items():
        raw = content[offset : offset + width]
        value = int.from_bytes(raw, "little", signed=is_signed)
        if raw != b"\xff" * width and (value or name not in _NEVER_ZERO):
            values[name] = value if divisor == 1 else value / divisor
    return values


def metrics_figures(values: Metrics) -> Figures:
    """Converts a decoded table to card figures."""
    figures: Figures = {to: values[name] for name, to in _FIGURE_OF_FIELD.items() if name in values}
    if "speed" in values:
        figures["pcie_generation"] = generation_of(str(values["speed"] / 10))
    if "energy" in values:
        figures["energy_joules"] = round(values["energy"] / _ENERGY_STEPS_PER_JOULE, 3)
    return figures


def _described_layout(table: bytes) -> Layout | None:
    """Derives the layout of a self-describing 1.9 table, or returns None if it is damaged.

    The table has a count, and then a 64-bit code and packed values for each attribute.
    """
    fields = {}
    offset = _HEADER.size + 4
    for _ in range(int.from_bytes(table[_HEADER.size : offset], "little")):
        code = int.from_bytes(table[offset : offset + 8], "little")
        unit, kind = code >> 24 & 0xFF, code >> 20 & 0xF
        attribute, instances = code >> 10 & 0x3FF, code & 0x3FF
        width, start = 1 << kind // 2, offset + 8
        offset = start + width * instances
        if kind >= _TYPE_COUNT or offset > len(table):
            return None
        name, expected_unit = _ATTRIBUTES.get(attribute, ("", None))
        if instances and unit == expected_unit:
            fields[name] = TableField(start, width, is_signed=kind % 2 == 1)
    return Layout(max(offset, len(table)), fields)

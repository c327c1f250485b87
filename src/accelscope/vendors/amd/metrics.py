"""The binary gpu_metrics file of discrete cards (amd/include/kgd_pp_interface.h). No I/O."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import NamedTuple

from accelscope.host.pci import generation_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures

_HEADER = struct.Struct("<HBB")
_ENERGY_STEPS_PER_JOULE = 2**16
# The groups of the chip-independent throttle mask (pm/swsmu/inc/amdgpu_smu.h).
_THROTTLERS = {
    "power_cap": 0xFFFF,
    "current_limit": 0xFFFF << 16,
    "hardware_thermal": 0xFFFF << 32,
    "other": 0xFFFF << 48,
}


class Layout(NamedTuple):
    size: int
    fields: Mapping[str, tuple[int, int]]  # The offset and the width in bytes.


def _words(**offsets: int) -> dict[str, tuple[int, int]]:
    return {name: (offset, 2) for name, offset in offsets.items()}


_CLOCKS = _words(gfx_clock=54, memory_clock=58)
_V0 = _words(edge=16, hotspot=18, memory=20, gfx_busy=28, memory_busy=30, power=34) | _CLOCKS
_V1 = _words(edge=4, hotspot=6, memory=8, gfx_busy=16, memory_busy=18, power=22, lanes=74, speed=76)
_V4 = _words(hotspot=4, memory=6, power=10, gfx_busy=12, memory_busy=14)
LAYOUTS = {
    (1, 0): Layout(80, _V0 | {"lanes": (74, 1), "speed": (75, 1)}),
    (1, 1): Layout(96, _V1 | _CLOCKS),
    (1, 2): Layout(104, _V1 | _CLOCKS),
    (1, 3): Layout(120, _V1 | _CLOCKS | {"throttle": (112, 8)}),
    # The energy counter has a stated unit from here on. The clock is the first XCC's.
    (1, 4): Layout(
        288, _V4 | _words(lanes=48, speed=50, gfx_clock=240, memory_clock=280) | {"energy": (24, 8)}
    ),
    (1, 5): Layout(
        360,
        _V4 | _words(lanes=112, speed=114, gfx_clock=312, memory_clock=352) | {"energy": (88, 8)},
    ),
}
_AS_THEY_STAND = {
    "hotspot": "temperature_celsius",
    "edge": "temperature_celsius",  # Later, so that it wins as it does in hwmon.
    "memory": "memory_temperature_celsius",
    "gfx_busy": "cores_utilization_percent",
    "memory_busy": "memory_controller_utilization_percent",
    "power": "power_usage_watts",
    "gfx_clock": "cores_clock_megahertz",
    "memory_clock": "memory_clock_megahertz",
    "lanes": "pcie_width_lanes",
}
# The driver writes 0 where there is no sensor, as for the power of an MI250's second die.
_NEVER_ZERO = ("edge", "hotspot", "memory", "power", "energy", "lanes", "speed")


def parse_metrics(content: bytes) -> Figures | Absent:
    """The figures that the table really holds."""
    if len(content) < _HEADER.size:
        return Absent(Reason.INVALID_DATA, "gpu_metrics is shorter than its header")
    size, major, minor = _HEADER.unpack_from(content)
    if not (layout := LAYOUTS.get((major, minor))):
        return Absent(Reason.UNSUPPORTED, f"gpu_metrics revision {major}.{minor} is not known")
    if size != layout.size or len(content) < size:
        detail = f"gpu_metrics {major}.{minor} does not have the {layout.size} bytes of that layout"
        return Absent(Reason.INVALID_DATA, detail)
    values = {}
    for name, (offset, width) in layout.fields.items():
        value = int.from_bytes(content[offset : offset + width], "little")
        if value != 256**width - 1 and (value or name not in _NEVER_ZERO):
            values[name] = value
    figures: Figures = {to: values[name] for name, to in _AS_THEY_STAND.items() if name in values}
    if "speed" in values:
        figures["pcie_generation"] = generation_of(str(values["speed"] / 10))
    if "energy" in values:
        figures["energy_joules"] = round(values["energy"] / _ENERGY_STEPS_PER_JOULE, 3)
    if "throttle" in values:
        active = (name for name, bits in _THROTTLERS.items() if values["throttle"] & bits)
        figures["throttle_reasons"] = tuple(active)
    return figures

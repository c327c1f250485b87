"""The binary gpu_metrics file, in each revision."""

from __future__ import annotations

import struct

from simulator.schema import Json
from simulator.vendors.amd import kfd

_TENTHS_OF_GT = {1: 25, 2: 50, 3: 80, 4: 160, 5: 320}

# Each table as `name:format` in the order of the kernel's struct; the compiler's padding is ours.
_HEAD = "edge:H hotspot:H memory:H -:3H gfx:H umc:H -:H power:H"
_CLOCKS = "-:7H gfxclk:H -:H uclk:H -:4H -:I -:H"
_V1 = f"{_HEAD} -:Q -:Q {_CLOCKS} lanes:H speed:H -:H -:2I -:4H"
_MI300 = (
    "hotspot:H memory:H -:H power:H gfx:H umc:H -:{}H energy:Q -:Q -:2I lanes:H speed:H -:2H -:2I"
    " -:5Q -:{}I -:17Q gfxclk:H -:19H uclk:H -:H"
)
_MI300_HEAD = "hotspot:H memory:H -:H power:H gfx:H umc:H"
_COUNTED = (
    "energy:Q -:Q cycles:I prochot:I ppt:I socket_thm:I vr_thm:I hbm_thm:I -:I lanes:H speed:H"
    " -:2H -:2I -:5Q -:2I -:16Q"
)
_PARTITIONED = "-:Q gfxclk:H -:19H uclk:H -:H -:{}Q -:I"
_APU_HEAD = "centi_celsius:H -:11H centi_gfx:H -:H"
_APU_TAIL = "milliwatts:H -:11H -:6H gfxclk:H -:H uclk:H -:13H -:I -:H"
_APU = f"{_APU_HEAD} -:Q {_APU_TAIL} -:3H"
TABLES = {
    "1.0": f"-:Q {_HEAD} -:I {_CLOCKS} lanes:B speed:B",
    "1.1": _V1,
    "1.2": f"{_V1} -:Q",
    "1.3": f"{_V1} -:Q -:4H throttle:Q",
    "1.4": _MI300.format(4, 0),
    "1.5": _MI300.format(36, 2),
    "1.6": f"{_MI300_HEAD} {_COUNTED} {_PARTITIONED.format(8 * 21)}",
    "1.7": f"{_MI300_HEAD} -:Q {_COUNTED} -:9H {_PARTITIONED.format(8 * 29)}",
    "1.8": f"{_MI300_HEAD} -:Q {_COUNTED} -:9H {_PARTITIONED.format(8 * 55)}",
    "2.0": f"-:Q {_APU_HEAD} {_APU_TAIL} -:H",
    "2.1": _APU,
    "2.2": f"{_APU} throttle:Q",
    "2.3": f"{_APU} throttle:Q -:12H",
    "2.4": f"{_APU} throttle:Q -:18H",
    "3.0": (
        "centi_celsius:H -:18H gfx:H -:29H -:Q milliwatts:I -:H -:4I -:19H gfxclk:H -:5H uclk:H"
        " -:19H prochot:I spl:I fppt:I sppt:I core_thm:I gfx_thm:I socket_thm:I -:I"
    ),
}
# Revision 1.9 as `name:format:id:unit`, with the ids and units of the kernel's enums.
_ATTRIBUTES = (
    "hotspot:H:0:2 memory:H:1:2 -:H:2:2 power:H:3:3 gfx:H:4:10 umc:H:5:10 -:Q:6:8 energy:Q:7:0"
    " -:Q:8:4 cycles:I:9:0 prochot:I:10:0 ppt:I:11:0 socket_thm:I:12:0 vr_thm:I:13:0"
    " hbm_thm:I:14:0 -:I:15:0 lanes:H:16:0 speed:H:17:7 -:8Q:29:9 -:Q:32:5 gfxclk:8H:33:1"
    " -:4H:34:1 uclk:H:37:1 -:8I:40:10"
)
_TYPES = {"H": 2, "I": 4, "Q": 6}
REVISIONS = (*TABLES, "1.9")
_MI300_REVISIONS = ("1.4", "1.5", "1.6", "1.7", "1.8", "1.9")
_COUNTERS = "cycles prochot ppt spl fppt sppt socket_thm vr_thm hbm_thm core_thm gfx_thm"


def temperatures(card: Json) -> Json:
    """An MI300 has no edge sensor. Where there is one, the junction runs hotter."""
    chip = card["temperature_celsius"]
    has_edge = chip is not None and card["metrics_revision"] not in _MI300_REVISIONS
    return {
        "edge": chip if has_edge else None,
        "junction": chip + 9 if has_edge else chip,
        "mem": card["memory_temperature_celsius"],
    }


def table_of(card: Json) -> bytes:
    """All ones, but for what the chip measures."""
    revision, values = card["metrics_revision"], _values(card)
    table = bytearray(4)
    if revision == "1.9":
        attributes = [attribute.split(":") for attribute in _ATTRIBUTES.split()]
        table += struct.pack("<i", len(attributes))
        for name, code, number, unit in attributes:
            count = int(code[:-1] or 1)
            encoding = int(unit) << 24 | _TYPES[code[-1]] << 20 | int(number) << 10 | count
            table += struct.pack("<Q", encoding) + _packed(values.get(name), code[-1]) * count
    else:
        for name, code in (field.split(":") for field in TABLES[revision].split()):
            table += b"\xff" * (-len(table) % struct.calcsize(code[-1]))
            table += _packed(values.get(name), code)
        table += b"\xff" * (-len(table) % 8)
    struct.pack_into("<HBB", table, 0, len(table), *map(int, revision.split(".")))
    return bytes(table)


def _packed(value: int | None, code: str) -> bytes:
    size = struct.calcsize(code)
    return b"\xff" * size if value is None else (value % 256**size).to_bytes(size, "little")


def _values(card: Json) -> Json:
    power, energy = card["power_milliwatts"], card["energy_millijoules"]
    return {
        **dict(zip(("edge", "hotspot", "memory"), temperatures(card).values(), strict=True)),
        **dict.fromkeys(_COUNTERS.split(), 0),
        **card["throttle_counters"],
        "centi_celsius": kfd.times(card["temperature_celsius"], 100),
        "gfx": kfd.utilization(card),
        "centi_gfx": kfd.times(kfd.utilization(card), 100),
        "umc": card["memory_activity_percent"],
        "power": power and power // 1000,
        "milliwatts": power,
        "energy": energy and energy * 2**16 // 1000,
        "gfxclk": card["sm_clock_mhz"],
        "uclk": card["memory_clock_mhz"],
        "lanes": card["pcie_width"],
        "speed": _TENTHS_OF_GT.get(card["pcie_generation"]),
        "throttle": card["throttle_mask"],
    }

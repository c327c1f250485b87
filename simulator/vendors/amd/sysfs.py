"""The files in an amdgpu card's own folder."""

from __future__ import annotations

import struct

from simulator.schema import Json
from simulator.vendors.amd import kfd

MODES = {1: "SPX", 2: "DPX", 3: "TPX", 4: "QPX", 8: "CPX"}
IDLE_BYTES = 284 << 20
_TENTHS_OF_GT = {1: 25, 2: 50, 3: 80, 4: 160, 5: 320}

# Each table as `name:format` in the order of the kernel's struct; the compiler's padding is ours.
_HEAD = "edge:H hotspot:H memory:H -:3H gfx:H umc:H -:H power:H"
_CLOCKS = "-:7H gfxclk:H -:H uclk:H -:4H -:I -:H"
_V1 = f"{_HEAD} -:Q -:Q {_CLOCKS} lanes:H speed:H -:H -:2I -:4H"
_MI300 = (
    "hotspot:H memory:H -:H power:H gfx:H umc:H -:{}H energy:Q -:Q -:2I lanes:H speed:H -:2H -:2I"
    " -:5Q -:{}I -:17Q gfxclk:H -:19H uclk:H -:H"
)
TABLES = {
    "1.0": f"-:Q {_HEAD} -:I {_CLOCKS} lanes:B speed:B",
    "1.1": _V1,
    "1.2": f"{_V1} -:Q",
    "1.3": f"{_V1} -:Q -:4H throttle:Q",
    "1.4": _MI300.format(4, 0),
    "1.5": _MI300.format(36, 2),
    "2.1": "-:58H",  # An APU's, which shares no offset with these.
}


def card_files(card: Json) -> Json:
    files = {
        "product_name": card["name"],
        "serial_number": card["serial"],
        "vbios_version": "113-M3000100-102",  # ROCm SMI 5 lists no card without it.
        "unique_id": card["uuid"] and f"{kfd.unique_id(card):016x}",
        "mem_info_vram_total": card["memory_total_bytes"],
        "mem_info_vram_used": kfd.memory_used(card, IDLE_BYTES),
        "gpu_metrics": card["metrics_revision"] and _metrics(card),
        "pp_dpm_sclk": _levels(card["sm_clock_mhz"], card["sm_max_clock_mhz"]),
        "pp_dpm_mclk": _levels(card["memory_clock_mhz"], card["memory_max_clock_mhz"]),
    }
    if card["ecc_uncorrected"] is not None:
        counts = f"ue: {card['ecc_uncorrected']}\nce: {card['ecc_corrected']}\nde: 0"
        files["ras/umc_err_count"] = counts
    if card["memory_partition"]:
        files["current_compute_partition"] = MODES[card["partition_count"]]
        files["current_memory_partition"] = card["memory_partition"]
    return files | (_sensors(card) if card["has_sensor_files"] else {})


def _sensors(card: Json) -> Json:
    hwmon = {
        "name": "amdgpu",
        "in0_label": "vddgfx",
        "power1_input": kfd.times(card["power_milliwatts"], 1000),
        "power1_cap": kfd.times(card["power_limit_milliwatts"], 1000),
        "freq1_input": kfd.times(card["sm_clock_mhz"], 10**6),
        "freq2_input": kfd.times(card["memory_clock_mhz"], 10**6),
        "fan1_input": card["fan_rpm"],
        "pwm1": None if card["fan_percent"] is None else round(card["fan_percent"] * 2.55),
    }
    for number, (label, celsius) in enumerate(_temperatures(card).items(), 1):
        if celsius is not None:
            hwmon |= {f"temp{number}_label": label, f"temp{number}_input": celsius * 1000}
    return {
        "gpu_busy_percent": kfd.utilization(card),
        "mem_busy_percent": card["memory_activity_percent"],
        **kfd.link_files(card),
        **{f"hwmon/hwmon{card['minor']}/{name}": value for name, value in hwmon.items()},
    }


def _temperatures(card: Json) -> Json:
    """An MI300 has no edge sensor. Where there is one, the junction runs hotter."""
    chip = card["temperature_celsius"]
    has_edge = chip is not None and card["metrics_revision"] not in ("1.4", "1.5")
    return {
        "edge": chip if has_edge else None,
        "junction": chip + 9 if has_edge else chip,
        "mem": card["memory_temperature_celsius"],
    }


def _levels(now: int | None, top: int | None) -> str | None:
    if now is None or top is None:
        return None
    if now < 500:
        return f"S: {now}Mhz *\n0: 500Mhz\n1: {top}Mhz"
    clocks = sorted({500, now, top})
    return "\n".join(f"{n}: {mhz}Mhz {'*' * (mhz == now)}" for n, mhz in enumerate(clocks))


def _metrics(card: Json) -> bytes:
    """All ones, but for what the chip measures."""
    power, energy = card["power_milliwatts"], card["energy_millijoules"]
    values = dict(zip(("edge", "hotspot", "memory"), _temperatures(card).values(), strict=True)) | {
        "gfx": kfd.utilization(card),
        "umc": card["memory_activity_percent"],
        "power": power and power // 1000,
        "energy": energy and energy * 2**16 // 1000,
        "gfxclk": card["sm_clock_mhz"],
        "uclk": card["memory_clock_mhz"],
        "lanes": card["pcie_width"],
        "speed": _TENTHS_OF_GT.get(card["pcie_generation"]),
        "throttle": card["throttle_mask"],
    }
    table = bytearray(4)
    for name, code in (field.split(":") for field in TABLES[card["metrics_revision"]].split()):
        table += b"\xff" * (-len(table) % struct.calcsize(code[-1]))
        value = values.get(name)
        size = struct.calcsize(code)
        table += b"\xff" * size if value is None else (value % 256**size).to_bytes(size, "little")
    table += b"\xff" * (-len(table) % 8)
    struct.pack_into("<HBB", table, 0, len(table), *map(int, card["metrics_revision"].split(".")))
    return bytes(table)

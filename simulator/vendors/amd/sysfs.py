"""The files in an amdgpu card's own folder."""

from __future__ import annotations

from simulator.schema import Json
from simulator.vendors.amd import kfd, metrics

MODES = {1: "SPX", 2: "DPX", 3: "TPX", 4: "QPX", 8: "CPX"}
IDLE_BYTES = 284 << 20


def card_files(card: Json) -> Json:
    files = {
        "product_name": card["name"],
        "serial_number": card["serial"],
        "vbios_version": card["vbios_version"],
        "unique_id": card["uuid"] and f"{kfd.unique_id(card):016x}",
        "mem_info_vram_total": card["memory_total_bytes"],
        "mem_info_vram_used": kfd.memory_used(card, IDLE_BYTES),
        "gpu_metrics": card["metrics_revision"] and metrics.table_of(card),
        "pp_dpm_sclk": _levels(card["sm_clock_mhz"], card["sm_max_clock_mhz"]),
        "pp_dpm_mclk": _levels(card["memory_clock_mhz"], card["memory_max_clock_mhz"]),
    }
    if card["ecc_uncorrected"] is not None:
        files |= _ras(card)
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
    for number, (label, celsius) in enumerate(metrics.temperatures(card).items(), 1):
        if celsius is not None:
            hwmon |= {f"temp{number}_label": label, f"temp{number}_input": celsius * 1000}
    return {
        "gpu_busy_percent": kfd.utilization(card),
        "mem_busy_percent": card["memory_activity_percent"],
        **_link(card),
        **{f"hwmon/hwmon{card['minor']}/{name}": value for name, value in hwmon.items()},
    }


def _ras(card: Json) -> Json:
    """The memory controller is one RAS block of many, and alone counts deferred errors."""
    umc = f"ue: {card['ecc_uncorrected']}\nce: {card['ecc_corrected']}\nde: {card['ecc_deferred']}"
    blocks = {"gfx": 0, "sdma": 0} | card["uncorrected_by_block"]
    pages = (f"{n:#010x} : 0x00001000 : {flag}\n" for n, flag in enumerate(card["bad_pages"]))
    return {
        "ras/umc_err_count": umc,
        "ras/gpu_vram_bad_pages": "".join(pages).encode(),
        **{f"ras/{block}_err_count": f"ue: {count}\nce: 0" for block, count in blocks.items()},
    }


def _link(card: Json) -> Json:
    """A Radeon with link levels, as a virtual machine sees it: the GPU's own link is inside it."""
    if card["pcie_idle_width"] is None:
        return kfd.link_files(card)
    now = card["pcie_generation"], card["pcie_width"]
    top = card["pcie_max_generation"], card["pcie_max_width"]
    levels = (
        f"{n}: {kfd.LINK_SPEEDS[level[0]]}GT/s, x{level[1]} 619Mhz {'*' * (level == now)}"
        for n, level in enumerate([(1, card["pcie_idle_width"]), top])
    )
    inside = {"pcie_generation": top[0], "pcie_width": 16, "pcie_max_width": 16}
    return kfd.link_files(card | inside) | {"pp_dpm_pcie": "\n".join(levels)}


def _levels(now: int | None, top: int | None) -> str | None:
    if now is None or top is None:
        return None
    if now < 500:
        return f"S: {now}Mhz *\n0: 500Mhz\n1: {top}Mhz"
    clocks = sorted({500, now, top})
    return "\n".join(f"{n}: {mhz}Mhz {'*' * (mhz == now)}" for n, mhz in enumerate(clocks))

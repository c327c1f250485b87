"""From the scenario's Hygon section to the figures and tables that the C side looks up."""

from __future__ import annotations

from simulator.schema import Json
from simulator.vendors.amd import kfd
from simulator.vendors.amd.kfd import times

IDLE_BYTES = 2 << 20
_MICROJOULES_A_STEP = 15.3
_NO_OCCUPANCY = 0xFFFFFFFF


def is_amd(card: Json) -> bool:
    return card["pci_vendor"] == 0x1002


def library_state(section: Json) -> Json:
    cards = section["cards"]
    return {
        "cards": [_card(card) for card in cards],
        "listed_by_hygon": list(range(len(cards))),
        "listed_by_amd": [index for index, card in enumerate(cards) if is_amd(card)],
        "pids": list(dict.fromkeys(p["pid"] for card in cards for p in card["processes"])),
        "confined": {p["pid"]: p["confined"] for card in cards for p in card["processes"]},
        "kfd_forgets_after_ms": section["kfd_forgets_after_ms"],
    }


def _card(card: Json) -> Json:
    domain, place = kfd.location(card)
    energy, fan = card["energy_millijoules"], card["fan_percent"]
    sensors = ("temperature_celsius", "junction_celsius", "memory_temperature_celsius")
    blocks = _ras_blocks(card)
    pages = [card[f"{status}_pages"] for status in ("retired", "pending", "unreservable")]
    return {
        "lost": card["lost"],
        "vendor": card["pci_vendor"],
        "device": card["pci_device"],
        "domain": domain,
        "location": place,
        "address": domain << 32 | place,
        "gpu_id": kfd.gpu_id(card),
        "numa_node": card["numa_node"],
        "unique_id": kfd.unique_id(card) if card["uuid"] else None,
        "serial": card["serial"],
        # With no entry in pci.ids, the call still succeeds.
        "library_name": card["library_name"] or f"{card['pci_device']:#x}",
        "product": card["name"] or "",
        "architecture": card["architecture"] or "",
        "compute_units": card["compute_units"] if "hsa" in card["compute_units_in"] else 0,
        "total": card["memory_total_bytes"],
        "used": kfd.memory_used(card, IDLE_BYTES),
        "busy": kfd.utilization(card),
        "memory_busy": card["memory_activity_percent"],
        "temperature": {n: times(card[key], 1000) for n, key in enumerate(sensors)},
        "power": times(card["power_milliwatts"], 1000),
        "cap": times(card["power_limit_milliwatts"], 1000),
        "energy": energy and round(energy * 1000 / _MICROJOULES_A_STEP),
        "clock": {
            0: _levels(card["sm_clock_mhz"], card["sm_max_clock_mhz"]),
            4: _levels(card["memory_clock_mhz"], card["memory_max_clock_mhz"]),
        },
        "fan_rpm": card["fan_rpm"],
        "fan_level": fan and round(fan * 2.55),
        "ecc": blocks,
        "ras_blocks": sum(blocks) or None,
        "bad_pages": None if None in pages else pages,
        "process": {process["pid"]: _row(card, process) for process in card["processes"]},
    }


def _ras_blocks(card: Json) -> dict[int, list[int]]:
    """The corrected and uncorrected errors of each block that counts them, by its bit."""
    if card["ecc_uncorrected"] is None:
        return {}
    blocks = {
        1: [card["ecc_corrected"] or 0, card["ecc_uncorrected"]],
        2: [0, card["sdma_ecc_uncorrected"]],
        4: [0, card["gfx_ecc_uncorrected"]],
    }
    return {bit: counts for bit, counts in blocks.items() if None not in counts}


def _levels(now: int | None, top: int | None) -> list[int] | None:
    """The current level's number, and then each level."""
    if now is None or top is None:
        return None
    clocks = sorted({min(300, now), now, top})
    return [clocks.index(now), *(megahertz * 10**6 for megahertz in clocks)]


def _row(card: Json, process: Json) -> list[int]:
    occupied = kfd.occupied_cus(process, card["compute_units"])
    slots = kfd.cu_slots(card["compute_units"])
    percent = _NO_OCCUPANCY if occupied is None else occupied * 100 // slots
    return [process["memory_bytes"] or 0, percent, process["has_queue"]]

"""From the scenario's MetaX section to what the C side looks up, in the library's units."""

from __future__ import annotations

from simulator.schema import AUTO, Json

BRANDS = {"N": 1, "C": 2, "G": 3}
MODES = {"plain": 0, "parent": 1, "virtual": 2}

_MEGATRANSFERS = {0: 0, 1: 2500, 2: 5000, 3: 8000, 4: 16_000, 5: 32_000, 6: 64_000}
_BAR_KIB, _HOST_KIB = 256 << 10, 512 << 20
_ECC = ("sram_ecc_corrected", "sram_ecc_uncorrected", "ecc_corrected", "ecc_uncorrected")


def library_state(section: Json) -> Json:
    entries: dict[int, list[Json]] = {}
    for index, card in enumerate(section["cards"]):
        for process in card["processes"]:
            entries.setdefault(process["pid"], []).extend(_entries(index, card, process))
    return {
        "maca_version": section["maca_version"],
        "process_count": len(entries),
        "entries": entries,
        "cards": [_card(card, section["driver_version"]) for card in section["cards"]],
    }


def _entries(index: int, card: Json, process: Json) -> list[Json]:
    memory = process["memory_bytes"]
    share, rest = (-1, 0) if memory is None else divmod(memory, process["dies"])
    address = card["address"] if process["row_address"] is None else process["row_address"]
    place = index if process["row_index"] is None else process["row_index"]
    return [
        {"address": address, "numbers": [place, share + rest * (die == 0), die, process["sgpu_id"]]}
        for die in range(process["dies"])
    ]


def _card(card: Json, driver_version: str | None) -> Json:
    busy = card["utilization_percent"]
    if busy == AUTO:
        busy = min(100, sum(process["sm_percent"] or 0 for process in card["processes"]))
    sensors = {
        "chip_hundredths": _hundredths(card["temperature_celsius"]),
        "memory_hundredths": _hundredths(card["memory_temperature_celsius"]),
        "rails": _rails(card["power_milliwatts"], 2 if card["brand"] == "N" else 3),
    }
    errors = [card[key] for key in _ECC]
    return {
        **{key: value for key, value in card.items() if not isinstance(value, list)},
        **({} if card["mode"] == "virtual" else sensors),
        "driver_version": driver_version,
        "brand": BRANDS[card["brand"]],
        "mode": MODES[card["mode"]],
        "utilization_percent": busy,
        "memory": _memory(card),
        "link": _link(card["pcie_generation"], card["pcie_width"]),
        "max_link": _link(card["pcie_max_generation"], card["pcie_max_width"]),
        "ecc": None if None in errors else errors,
        "pids": list(dict.fromkeys(process["pid"] for process in card["processes"])),
    }


def _hundredths(celsius: float | None) -> int | None:
    return None if celsius is None else round(celsius * 100)


def _rails(milliwatts: int | None, count: int) -> list[int] | None:
    if milliwatts is None:
        return None
    others = [milliwatts // (3 + rail) for rail in range(count - 1)]
    return [milliwatts - sum(others), *others]


def _link(generation: int | None, width: int | None) -> list[int] | None:
    return None if generation is None or width is None else [_MEGATRANSFERS[generation], width]


def _memory(card: Json) -> list[int] | None:
    total, used = card["memory_total_bytes"], card["memory_used_bytes"]
    if total is None or used is None:
        return None
    if used == AUTO:
        held = sum(process["memory_bytes"] or 0 for process in card["processes"])
        used = min(total, (card["memory_reserved_bytes"] or 0) + held)
    return [_BAR_KIB, _BAR_KIB // 8, total // 1024, used // 1024, _HOST_KIB, 4096]

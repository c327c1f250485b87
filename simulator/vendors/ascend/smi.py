"""`npu-smi info`. With the flat API it has the 950's layout; a chip off the bus has no address."""

from __future__ import annotations

from simulator import smi
from simulator.schema import Json

_WIDTHS = (25, 13, 50)


def script(section: Json) -> str:
    if section["api"] == "dcmiv2":
        return smi.script({"info": _flat_tables(section)})
    by_card: dict[int, list[Json]] = {}
    for chip in section["cards"]:
        by_card.setdefault(chip["card_id"], []).append(chip)
    chips = [
        (card, number, chip)
        for card in sorted(by_card)
        for number, chip in enumerate(by_card[card])
        if chip["unit_type"] == 0 and not chip["lost"]
    ]
    heading = [
        [f"npu-smi {section['driver_version']:<25}Version: {section['driver_version']}"],
        ["NPU   Name", "Health", "Power(W)    Temp(C)           Hugepages-Usage(page)"],
        ["Chip", "Bus-Id", "AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)"],
    ]
    titles = [["NPU     Chip", "Process id", "Process name", "Process memory(MB)"]]
    blocks = [
        [
            [f"{card:<8}{number}", str(p["pid"]), p["name"][:24], smi.mib(p["memory_bytes"])]
            for place, number, chip in chips
            for p in chip["processes"]
            if place == card
        ]
        or [[f"{smi.IDLE} in NPU {card}"]]
        for card in sorted(by_card)
    ]
    tables = smi.text(
        *smi.boxed(_WIDTHS, heading, *(_chip(*one) for one in chips)),
        *smi.boxed((25, 13, 24, 23), titles, *blocks),
    )
    boards = {
        f"info -t board -i {card} -c {number}": smi.text(
            f"\t{'NPU ID':<31}: {card}",
            f"\t{'Chip ID':<31}: {number}",
            f"\t{'VDie ID':<31}: {(chip['uuid'] or 'NA').replace('-', ' ')}",
        )
        for card, number, chip in chips
    }
    return smi.script({"info": tables, **boards})


def _flat_tables(section: Json) -> str:
    heading = [
        [f"npu-smi {section['driver_version']:<25}Version: {section['driver_version']}"],
        ["NPU ID", "Name", "Health", "Power(W)    Temp(C)           Hugepages-Usage(page)"],
        ["", "", "Bus-Id", "NPU Util(%) Memory-Usage(MB)  HBM-Usage(MB)"],
    ]
    titles = [["NPU ID", "Process id", "Process name", "Process memory(MB)"]]
    chips, blocks = [], []
    for _, chip in smi.present(section):
        number = str(chip["logic_id"])
        first, second = _chip(0, 0, chip)
        chips.append([[number, chip["name"] or "NA", *first[1:]], ["", "", *second[1:]]])
        rows = [
            [number, str(p["pid"]), p["name"][:24], smi.mib(p["memory_bytes"])]
            for p in chip["processes"]
        ]
        blocks.append(rows or [[f"{smi.IDLE} in NPU {number}"]])
    return smi.text(
        *smi.boxed((6, 16, 13, 51), heading, *chips), *smi.boxed((25, 13, 24, 24), titles, *blocks)
    )


def _chip(card: int, number: int, chip: Json) -> list[list[str]]:
    used = smi.used_bytes(chip, at_rest=chip["memory_idle_bytes"])
    memory = f"{smi.mib(used or 0):<5}/ {smi.mib(chip['memory_total_bytes'] or 0)}"
    memory = f"0    / 0          {memory}" if chip["memory_type"] == "hbm" else memory
    busy = smi.percent(chip).removesuffix("%")
    return [
        [f"{card:<5} {chip['name'] or 'NA'}", "OK", "97.5        41                0    / 0"],
        [str(number), chip["address"].upper() if chip["in_sysfs"] else "NA", f"{busy:<12}{memory}"],
    ]

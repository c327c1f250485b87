"""cnmon's two tables. With a 4.x driver it prints no bus address."""

from __future__ import annotations

from simulator import smi
from simulator.schema import Json


def script(section: Json) -> str:
    cards, version = smi.present(section), section["driver_version"]
    heading = [
        [f"{f'CNMON v{version}':<60}Driver v{version}"],
        ["Card  VF  Name       Firmware", f"{'Bus-Id':>20}", "Util        Ecc-Error"],
        ["Fan   Temp      Pwr:Usage/Cap", f"{'Memory-Usage':>20}", "Mode     Compute-Mode"],
    ]
    blocks = [_card(*one) for one in cards]
    if version.startswith("4."):
        heading[0] = [f"CNMON v{version}"]
        heading[1][1], heading[2][2] = "Inited        Driver", f"{'vMemory-Usage':>21}"
        for first, second in blocks:
            first[1], second[2] = f"On{f'v{version}':>18}", "10240 MiB/1048576 MiB"
    titles = [["Processes:"], [f"{' Card  MI  PID     Command Line':<60}MLU Memory Usage"]]
    processes = [
        [
            f" {n:<6}/   {p['pid']:<8}{' '.join(p['command'])[:44]:<45}"
            f"{smi.mib(p['memory_bytes'], ' MiB'):>12}"
        ]
        for n, card in cards
        for p in card["processes"]
    ]
    tables = smi.text(
        *smi.boxed((29, 20, 21), heading, *blocks),
        "",
        *smi.boxed((76,), titles, processes or [[f" {smi.IDLE}"]]),
    )
    return smi.script({"": tables})


def _card(index: int, card: Json) -> list[list[str]]:
    used = smi.used_bytes(card, reserve=card["memory_reserved_bytes"])
    memory = f"{smi.mib(used, ' MiB')}/ {smi.mib(card['memory_total_bytes'], ' MiB')}"
    name, address = f"{card['name'] or 'N/A':<12} v1.0.3", card["address"].upper()
    return [
        [f"{index:<6}/   {name}", f"{address:>20}", f"{smi.percent(card):<20}0"],
        # On an MLU590 this line starts with a bare number too.
        [f"{index ^ 1:<10}44C     86 W/ 470 W", f"{memory:>20}", "FULL          Default"],
    ]

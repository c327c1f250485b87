"""ixsmi: its tables, and its CSV query of cards. No capture shows a row of a process."""

from __future__ import annotations

from simulator import smi
from simulator.schema import Json

_QUERY = "--query-gpu=uuid,memory.total,memory.used --format=csv,noheader,nounits"


def script(section: Json) -> str:
    cards = smi.present(section)
    heading = [
        [f" IX-ML: 4.4.0       Driver Version: {section['driver_version']}"],
        ["GPU  Name", "Bus-Id", "Clock-SM  Clock-Mem"],
        ["Fan  Temp  Perf  Pwr:Usage/Cap", "     Memory-Usage", "GPU-Util  Compute M."],
    ]
    titles = [
        [f"{'Processes:':<65}GPU Memory"],
        [f"{' GPU        PID      Process name':<65}Usage(MiB)"],
    ]
    processes = [
        [f"{n:>4}{p['pid']:>11}      {smi.program(p, 43):<44}{smi.mib(p['memory_bytes'])}"]
        for n, card in cards
        for p in card["processes"]
    ]
    tables = smi.text(
        *smi.boxed((30, 20, 20), heading, *(_card(*one) for one in cards)),
        "",
        *smi.boxed((75,), titles, processes or [[f" {smi.IDLE}"]]),
    )
    sizes = (f"{card['uuid']}, {', '.join(map(smi.mib, _sizes(card)))}" for _, card in cards)
    return smi.script({"": tables, _QUERY: smi.text(*sizes)})


def _sizes(card: Json) -> tuple[int | None, int | None]:
    return card["memory_total_bytes"], smi.used_bytes(card, reserve=card["memory_reserved_bytes"])


def _card(index: int, card: Json) -> list[list[str]]:
    memory = " / ".join(smi.mib(size, "MiB") for size in reversed(_sizes(card)))
    return [
        [f"{index:<3}  {card['name'] or 'N/A'}", smi.long_address(card), "1500MHz   1600MHz"],
        ["N/A  36C   P0    107W / 350W", memory, f"{smi.percent(card):<10}Default"],
    ]

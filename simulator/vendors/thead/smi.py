"""ppu-smi: its tables, and two CSV queries."""

from __future__ import annotations

from simulator import smi
from simulator.schema import Json

_CSV = "--format=csv,noheader,nounits"


def script(section: Json) -> str:
    cards = smi.present(section)
    rows = [(n, card, process) for n, card in cards for process in card["processes"]]
    heading = [
        [f"PPU-SMI 1.28          Driver Version: {section['driver_version']}"],
        ["PPU  Name        Persistence M.", "Bus-Id", "Volatile Uncorr. ECC"],
        ["Fan  Temp  Perf   Pwr:Usage/Cap", "Memory-Usage", "PPU-Util  Compute M."],
    ]
    titles = [
        ["Processes:"],
        [f"{'PPU    GI   CI   PID      Type  Process name':<69}PPU Memory"],
        [f"{'       ID   ID':<69}Usage"],
    ]
    processes = [
        [f"{n:<7}N/A  N/A  {p['pid']:<9}C     {smi.program(p, 36):<37}{_mib(p):>10}"]
        for n, _, p in rows
    ]
    sizes = (f"{card['uuid']}, {', '.join(map(smi.mib, _sizes(card)))}" for _, card in cards)
    apps = (f"{card['uuid']}, {p['pid']}, {smi.mib(p['memory_bytes'])}" for _, card, p in rows)
    return smi.script(
        {
            "": smi.text(
                *smi.boxed((31, 22, 20), heading, *(_card(*one) for one in cards)),
                "",
                *smi.boxed((79,), titles, processes or [[smi.IDLE]]),
            ),
            f"--query-ppu=uuid,memory.total,memory.used {_CSV}": smi.text(*sizes),
            f"--query-compute-apps=uuid,pid,used_ppu_memory {_CSV}": smi.text(*apps),
        }
    )


def _sizes(card: Json) -> tuple[int | None, int | None]:
    return card["memory_total_bytes"], smi.used_bytes(card, reserve=card["memory_reserved_bytes"])


def _mib(process: Json) -> str:
    return smi.mib(process["memory_bytes"], "MiB")


def _card(index: int, card: Json) -> list[list[str]]:
    memory = " / ".join(smi.mib(size, "MiB") for size in reversed(_sizes(card)))
    return [
        [f"{index}  {card['name'] or 'N/A':<16}  N/A", smi.long_address(card), f"{0:>20}"],
        ["N/A  24C   N/A       74W / 400W", memory, f"{smi.percent(card):>4}        Default"],
        ["", "", f"{'Disabled':>20}"],
    ]

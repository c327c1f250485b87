"""mx-smi on the host: its plain table, --show-memory and --show-process."""

from __future__ import annotations

from simulator import smi
from simulator.schema import Json


def script(section: Json) -> str:
    cards = [(n, card) for n, card in smi.present(section) if not card["limited"]]
    heading = [
        [f"MX-SMI 2.3.4{'Kernel Mode Driver Version':>49}: {section['driver_version']}"],
        ["Board       Name", "GPU   Persist-M", "Bus-id", "GPU-Util      sGPU-M"],
        ["Pwr:Usage/Cap", "Temp       Perf", "Memory-Usage", "GPU-State"],
    ]
    titles = [
        ["Process:"],
        [f"{' GPU                    PID         Process Name':<65}GPU Memory"],
        [f"{'Usage(MiB)':>75}"],
    ]
    rows = [[_process(n, process)] for n, card in cards for process in card["processes"]]
    processes = smi.boxed((79,), titles, rows or [[" no process found"]])
    table = smi.boxed((16, 15, 19, 20), heading, *(_card(*one) for one in cards))

    def log(*lines: str) -> str:
        title = f"{' MetaX System Management Interface Log ':=^77}"
        count = f"{'Attached GPUs':<50}: {len(cards)}"
        return smi.text("mx-smi  version: 2.3.4", "", title, count, *lines, "", "End of Log")

    return smi.script(
        {
            "": log(*table, "", *processes),
            "--show-process": log(*processes),
            "--show-memory": log(*(line for one in cards for line in _memory(*one))),
        }
    )


def _used(card: Json) -> int | None:
    return smi.used_bytes(card, at_rest=card["memory_reserved_bytes"])


def _card(index: int, card: Json) -> list[list[str]]:
    memory = f"{smi.mib(_used(card))}/{smi.mib(card['memory_total_bytes'])} MiB"
    load = f"{smi.percent(card):<12}Disabled"
    return [
        [f"{index:<6}MetaX C550", f"{index:<12}Off", card["address"], load],
        ["93W / 450W", "42C          P0", memory, "Available"],
    ]


def _memory(index: int, card: Json) -> list[str]:
    sizes = {
        "vis_vram total": 256 * smi.MIB,
        "vis_vram used": 32 * smi.MIB,
        "vram total": card["memory_total_bytes"],
        "vram used": _used(card),
        "xtt total": 512 << 30,
    }
    lines = (f"        {k:<42}: {'N/A' if v is None else v >> 10} KB" for k, v in sizes.items())
    return [f"GPU#{index}  {card['name'] or 'N/A'}  {card['address']}", "    Memory", *lines]


def _process(index: int, process: Json) -> str:
    place = f"{index}" if process["sgpu_id"] < 0 else f"{index}-s{process['sgpu_id']}"
    size = smi.mib(process["memory_bytes"])
    return f" {place:<16}{process['pid']:>10}         {process['name'][:28]:<29}{size}"

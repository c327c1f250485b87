"""hy-smi, as text."""

from __future__ import annotations

from simulator import smi
from simulator.schema import Json
from simulator.vendors.amd.kfd import memory_used
from simulator.vendors.amd.smi import by_pid, keyed, log
from simulator.vendors.hygon.state import IDLE_BYTES, is_amd


def script(section: Json) -> str:
    cards = [(n, card) for n, card in smi.present(section) if not is_amd(card)]
    used = (memory_used(card, IDLE_BYTES) for _, card in cards)
    memory = {
        "PCI Bus": [f"{card['address']} --> SN: {card['serial']}" for _, card in cards],
        "vram Total Memory (MiB)": [smi.mib(card["memory_total_bytes"]) for _, card in cards],
        "vram Total Used Memory (MiB)": list(map(smi.mib, used)),
    }
    use = {
        "Card Series": [card["name"] for _, card in cards],
        "HCU use (%)": [smi.busy_percent(card) for _, card in cards],
    }
    blocks = [line for pid, rows in by_pid(cards).items() for line in _block(pid, rows)]
    listed = (
        ["PIDs for KFD processes:", "", *blocks] if blocks else ["No KFD PIDs currently running!"]
    )
    return smi.script(
        {
            "--showbus --showmeminfo vram": log(*keyed("HCU", cards, memory)),
            "--showuse --showproductname": log(*keyed("HCU", cards, use)),
            "--showpids": log(*listed),
        }
    )


def _block(pid: int, rows: list[tuple[int, Json]]) -> list[str]:
    queued = " ".join(f"['{n}']" for n, process in rows if process["has_queue"])
    held = sum(process["memory_bytes"] or 0 for _, process in rows)
    figures = {"PASID": 32769, "HCU Index": queued, "VRAM USED(MiB)": smi.mib(held)}
    figures |= {"VRAM USED(%)": "inf", "SDMA USED": 0}
    return [f"PID: {pid}", *(f"\t{key}: {value}" for key, value in figures.items()), ""]

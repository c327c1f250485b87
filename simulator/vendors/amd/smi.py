"""rocm-smi and amd-smi. Both number the cards backwards here: their order need not be the bus's."""

from __future__ import annotations

import json

from simulator import smi
from simulator.schema import Json
from simulator.vendors.amd.kfd import memory_used
from simulator.vendors.amd.sysfs import IDLE_BYTES

Cards = list[tuple[int, Json]]
_COLUMNS = ("PID", "PROCESS NAME", "GPU(s)", "VRAM USED", "SDMA USED", "CU OCCUPANCY")


def scripts(section: Json) -> dict[str, str]:
    shown = [card for card in section["cards"] if card["in_sysfs"] or card["in_drm"]]
    cards = list(enumerate(reversed(shown)))
    return {"rocm-smi": _rocm_smi(cards), "amd-smi": _amd_smi(cards)}


def log(*lines: str) -> str:
    title, end = " System Management Interface ", " End of SMI Log "
    return smi.text("", f"{title:=^90}", *lines, "=" * 90, f"{end:=^90}")


def keyed(word: str, cards: Cards, values: dict[str, list[object]]) -> list[str]:
    return [
        f"{word}[{number}]\t\t: {key}: {'N/A' if value is None else value}"
        for key, column in values.items()
        for (number, _), value in zip(cards, column, strict=True)
    ]


def by_pid(cards: Cards) -> dict[int, Cards]:
    """KFD's processes, each with its rows on the cards."""
    rows: dict[int, Cards] = {}
    for number, card in cards:
        for process in card["processes"]:
            if process.get("compute", True):
                rows.setdefault(process["pid"], []).append((number, process))
    return rows


def _rocm_smi(cards: Cards) -> str:
    memory = {
        "PCI Bus": [card["address"].upper() for _, card in cards],
        "VRAM Total Memory (B)": [card["memory_total_bytes"] for _, card in cards],
        "VRAM Total Used Memory (B)": [memory_used(card, IDLE_BYTES) for _, card in cards],
    }
    use = {"GPU use (%)": [smi.busy_percent(card) for _, card in cards]}
    rows = [
        (
            pid,
            own[0][1]["name"],
            len(own),
            sum(p["memory_bytes"] or 0 for _, p in own),
            0,
            "UNKNOWN",
        )
        for pid, own in by_pid(cards).items()
    ]
    table = ["".join(f"{cell!s:<12}\t" for cell in row) for row in (_COLUMNS, *rows)]
    listed = ["KFD process information:", *table] if rows else ["No KFD PIDs currently running"]
    return smi.script(
        {
            "--version": "ROCM-SMI version: 3.0.0\n",
            "--showbus --showmeminfo vram": log(*keyed("GPU", cards, memory)),
            "--showuse": log(*keyed("GPU", cards, use)),
            "--showpids": log(*listed),
        }
    )


def _amd_smi(cards: Cards) -> str:
    documents = {
        "list": [{"gpu": n, "bdf": card["address"]} for n, card in cards],
        "metric -m -u": {"gpu_data": [{"gpu": n, **_metrics(card)} for n, card in cards]},
        "process": [{"gpu": n, "process_list": _processes(card)} for n, card in cards],
    }
    answers = {
        f"{key} --json": json.dumps(each, indent=4) + "\n" for key, each in documents.items()
    }
    return smi.script(answers | {"version": "AMDSMI Tool: 25.3.0 | ROCm version: 6.4.0\n"})


def _figure(value: int | None, unit: str, divisor: int = 1) -> object:
    return "N/A" if value is None else {"value": value // divisor, "unit": unit}


def _metrics(card: Json) -> Json:
    sizes = {"total_vram": card["memory_total_bytes"], "used_vram": memory_used(card, IDLE_BYTES)}
    return {
        "usage": {"gfx_activity": _figure(smi.busy_percent(card), "%")},
        "mem_usage": {key: _figure(size, "MB", smi.MIB) for key, size in sizes.items()},
    }


def _processes(card: Json) -> list[Json]:
    infos = [
        {
            "name": process["name"],
            "pid": process["pid"],
            "memory_usage": {"vram_mem": _figure(process["memory_bytes"], "B")},
            "mem_usage": _figure((process["memory_bytes"] or 0) + 2 * smi.MIB, "B"),
        }
        for process in card["processes"]
        if process["compute"]
    ]
    return [{"process_info": info} for info in infos or ["No running processes detected"]]

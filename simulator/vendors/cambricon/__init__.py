"""Cambricon: what a scenario may say of its cards. The defaults resemble an MLU590."""

from __future__ import annotations

import re
import uuid
from pathlib import Path

from simulator.schema import AUTO, Json, ScenarioError, choose, fill, fill_each
from simulator.vendor import Library, Vendor
from simulator.vendors.cambricon import smi

_MIB = 1 << 20
_MAX_CARDS = 256
_LOADS = ("sm_percent", "jpeg_percent", "decoder_percent", "encoder_percent")
# The code is one of cndevHealthError_t. The result is 10 for a warning and 20 for a failure.
_INCIDENT = {"code": 1, "result": 20, "message": ""}

_AVERAGES = ("cndevGetProcessUtilizationInfo",)
_SINCE_2025 = ("cndevGetPCIeInfoV2", "cndevGetDevicePowerInfo", *_AVERAGES)
_INCIDENTS, _REPAIRS = "cndevGetCardHealthStateV2", "cndevGetRepairStatus"
_SINCE_2024_10 = ("cndevGetMemoryUsageV2", *_SINCE_2025)
_PARTITIONS = ("*Mim*", "*MluInstance*", "*SMlu*", "*SMLU*")
# What cndev.h lacks, by the month in which Cambricon's exporter took it in.
HEADERS = {
    "2022-10": ("cndevGetDeviceHandleByIndex", *_PARTITIONS, *_SINCE_2024_10, _INCIDENTS, _REPAIRS),
    "2024-04": (*_SINCE_2024_10, _INCIDENTS, _REPAIRS),
    "2024-10": (*_SINCE_2025, _INCIDENTS),
    "2025-01": _AVERAGES,
    "2025-02": ("cndevGetMemoryUsage", "cndevGetPowerInfo", "cndevGetPCIeInfo"),
}


def _uuid(seed: str) -> str:
    return f"MLU-{uuid.uuid5(uuid.NAMESPACE_OID, f'cambricon {seed}')}"


class Cambricon(Vendor):
    pci_vendor = 0xCABC
    pci_device = 0x0590
    pci_class = 0x120000
    kernel_driver = "cambricon-drv"
    options = {"driver_version": "6.2.10", "header": "2025-02"}
    process = {"memory_bytes": 1024 * _MIB, **dict.fromkeys(_LOADS, 0)}

    def card(self, index: int) -> Json:
        return {
            "name": "MLU590-M9",
            "uuid": _uuid(str(index)),
            "serial": f"{0x542309300100 + index:x}",
            "lost": False,
            "memory_total_bytes": 81920 * _MIB,
            "memory_reserved_bytes": 1174 * _MIB,
            "memory_used_bytes": AUTO,
            "utilization_percent": AUTO,
            "temperature_celsius": 38,
            "memory_temperature_celsius": 35,
            "power_milliwatts": 106_000,
            "power_limit_milliwatts": 450_000,
            "sm_clock_mhz": 1600,
            "sm_max_clock_mhz": 1850,
            "memory_clock_mhz": 3200,
            "pcie_generation": 4,
            "pcie_width": 16,
            "ecc_corrected": 0,
            "ecc_uncorrected": 0,
            "health": 1,
            "device_state": 1,
            "driver_state": 4,
            "incidents": [],
            "row_remap_pending": False,
            "row_remap_failed": False,
            "retirement_pending": False,
            "retirement_failed": False,
            "mim_instances": [],
            "smlu_mode": 0,
        }

    def complete(self, section: Json, where: str) -> None:
        choose(section["header"], HEADERS, f"{where}.header")
        if not re.fullmatch(r"\d+\.\d+\.\d+", str(section["driver_version"])):
            raise ScenarioError(f"{where}.driver_version: expected three numbers, like '6.2.10'")
        if len(section["cards"]) > _MAX_CARDS:
            raise ScenarioError(f"{where}.cards: at most {_MAX_CARDS} cards")
        for index, card in enumerate(section["cards"]):
            here = f"{where}.cards[{index}]"
            if card["serial"] is not None and not re.fullmatch("[0-9a-f]{1,16}", card["serial"]):
                raise ScenarioError(f"{here}.serial: expected up to 16 hex digits")
            card["incidents"] = fill_each(card["incidents"], _INCIDENT, f"{here}.incidents")
            card["mim_instances"] = [
                _instance(given, card, n + 1, f"{here}.mim_instances[{n}]")
                for n, given in enumerate(card["mim_instances"])
            ]

    def libraries(self, section: Json) -> list[Library]:
        sources = sorted(Path(__file__).parent.glob("*.c"))
        return [Library("libcndev.so", sources, missing=HEADERS[section["header"]])]

    def state(self, section: Json) -> Json:
        driver_version = [int(part) for part in section["driver_version"].split(".")]
        return {
            "struct_version": 5 if section["header"] == "2022-10" else 6,
            "cards": [_card(c) | {"driver_version": driver_version} for c in section["cards"]],
        }

    def tools(self, section: Json) -> dict[str, str]:
        return {"cnmon": smi.script(section)}

    def nodes(self, card: Json) -> list[str]:
        return ["/dev/cambricon_ctl"]


def _instance(given: object, card: Json, number: int, where: str) -> Json:
    defaults = {
        "uuid": _uuid(f"{card['uuid']} {number}"),
        "profile": "2m.16gb",
        "memory_total_bytes": 16384 * _MIB,
        "memory_used_bytes": 0,
    }
    return fill(given, defaults, where, required=defaults)


def _numbers(card: Json, *keys: str, unit: int = 1) -> list[int] | None:
    """One call's figures. A null first one refuses the call, and any other is left at 0."""
    return None if card[keys[0]] is None else [(card[key] or 0) // unit for key in keys]


def _memory(holder: Json, held: int) -> list[int] | None:
    total, used = holder["memory_total_bytes"], holder["memory_used_bytes"]
    if total is None or used is None:
        return None
    reserved = min(total, holder.get("memory_reserved_bytes") or 0)
    used = min(total - reserved, held) if used == AUTO else used
    # That physicalMemoryTotal leaves out the reserve is a guess, and the harder case for a reader.
    return [size // _MIB for size in (total - reserved, used, reserved, total)]


def _card(card: Json) -> Json:
    processes, busy = card["processes"], card["utilization_percent"]
    measured = [process for process in processes if process["sm_percent"] is not None]
    if busy == AUTO:
        busy = min(100, sum(process["sm_percent"] for process in measured))
    kibibytes = [-1 if p["memory_bytes"] is None else p["memory_bytes"] >> 10 for p in processes]
    instances = dict(enumerate(card["mim_instances"], 1))
    place = [int(part, 16) for part in re.split("[:.]", card["address"])]
    return {
        **{key: card[key] for key in ("name", "lost", "numa_node", "smlu_mode")},
        "smlu": card.get("smlu"),
        "uuid": (card["uuid"] or "").removeprefix("MLU-"),
        "serial": card["serial"] and int(card["serial"], 16),
        "pci": [*place, card["pci_vendor"], card["pci_device"]],
        "memory": _memory(card, sum(process["memory_bytes"] or 0 for process in processes)),
        "utilization": busy,
        "temperatures": _numbers(card, "temperature_celsius", "memory_temperature_celsius"),
        "power": _numbers(card, "power_milliwatts", "power_limit_milliwatts", unit=1000),
        "clocks": _numbers(card, "sm_clock_mhz", "memory_clock_mhz", "sm_max_clock_mhz"),
        "link": _numbers(card, "pcie_generation", "pcie_width"),
        "ecc": _numbers(card, "ecc_corrected", "ecc_uncorrected"),
        "health": _numbers(card, "health", "device_state", "driver_state"),
        "incidents": card["incidents"],
        "overall_health": max((each["result"] for each in card["incidents"]), default=0),
        "repairs": _numbers(card, "row_remap_pending", "row_remap_failed", "retirement_pending"),
        "retirement": _numbers(card, "retirement_pending", "retirement_failed"),
        "processes": [n for p, k in zip(processes, kibibytes, strict=True) for n in (p["pid"], k)],
        "loads": [n for process in measured for n in _numbers(process, "pid", *_LOADS)],
        "mim_mode": bool(instances),
        "mim_ids": list(instances) or None,
        "mim": {
            number: {
                "uuid": each["uuid"].removeprefix("MLU-"),
                "profile": each["profile"],
                "memory": _memory(each, 0),
            }
            for number, each in instances.items()
        },
    }


VENDOR = Cambricon()

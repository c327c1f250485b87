"""NVIDIA: what a scenario may say of its cards. The defaults resemble an H100."""

from __future__ import annotations

import uuid
from pathlib import Path

from simulator.schema import AUTO, Json, ScenarioError, choose, fill, fill_each
from simulator.vendor import Library, Vendor
from simulator.vendors.nvidia.state import LISTS, MIG_SLOTS, library_state

_MIB = 1 << 20
_MAX_CARDS = 64

_FIGURES: Json = {
    "memory_total_bytes": 81559 * _MIB,
    "memory_reserved_bytes": 480 * _MIB,
    "memory_used_bytes": AUTO,
    "utilization_percent": AUTO,
    "memory_activity_percent": 0,
    "encoder_percent": 0,
    "decoder_percent": 0,
    "temperature_celsius": 34,
    "slowdown_celsius": 89,
    "shutdown_celsius": 92,
    "power_milliwatts": 71_500,
    "power_limit_milliwatts": 700_000,
    "power_default_limit_milliwatts": 700_000,
    "energy_millijoules": 86_400_000_000,
    "graphics_clock_mhz": 1740,
    "graphics_max_clock_mhz": 1965,
    "sm_clock_mhz": 1755,
    "sm_max_clock_mhz": 1980,
    "memory_clock_mhz": 2593,
    "memory_max_clock_mhz": 2619,
    "video_clock_mhz": 1530,
    "video_max_clock_mhz": 1545,
    "throttle_mask": 0,
    "performance_state": 0,
    "fan_percent": int,
    "pcie_generation": 5,
    "pcie_max_generation": 5,
    "pcie_width": 16,
    "pcie_max_width": 16,
    "pcie_tx_kilobytes_per_second": 1200,
    "pcie_rx_kilobytes_per_second": 3400,
    "ecc_corrected": 0,
    "ecc_uncorrected": 0,
    "ecc_corrected_lifetime": 0,
    "ecc_uncorrected_lifetime": 0,
    "remapped_corrected": 0,
    "remapped_uncorrected": 0,
    "remapped_pending": 0,
    "remapped_failed": 0,
}
_SAMPLE: Json = {
    "pid": 0,
    "age_seconds": 0.0,
    "sm_percent": 0,
    "memory_activity_percent": 0,
    "encoder_percent": 0,
    "decoder_percent": 0,
    "ignores_last_seen": False,
}
# The size of a process row follows from the driver's age, and so do its exports.
_EXPORTS_LACKING = {
    16: ("*RunningProcesses_v?", "*RunningProcessDetailList", "*ConfCompute*"),
    24: (),
    32: ("*RunningProcessDetailList",),
}


def _uuid(prefix: str, seed: str) -> str:
    return f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, seed)}"


class Nvidia(Vendor):
    pci_vendor = 0x10DE
    pci_device = 0x2330
    pci_class = 0x030200
    kernel_driver = "nvidia"
    options = {"driver_version": "580.95.05", "cuda_version": 13000, "process_row_bytes": 24}
    process = {
        "memory_bytes": 1024 * _MIB,
        "sm_percent": 0,
        "memory_activity_percent": 0,
        "encoder_percent": 0,
        "decoder_percent": 0,
        "lists": ["compute"],
        "mig_slot": int,
    }

    def card(self, index: int) -> Json:
        return {
            "name": "NVIDIA H100 80GB HBM3",
            "uuid": _uuid("GPU", f"card {index}"),
            "serial": str(1650000000000 + index),
            "minor": index,
            "lost": False,
            **_FIGURES,
            "samples": [],
            "xids": [],
            "mig_mode": AUTO,
            "mig_instances": [],
            "mig_list_needs_privilege": False,
        }

    def complete(self, section: Json, where: str) -> None:
        choose(section["process_row_bytes"], _EXPORTS_LACKING, f"{where}.process_row_bytes")
        if len(section["cards"]) > _MAX_CARDS:
            raise ScenarioError(f"{where}.cards: at most {_MAX_CARDS} cards")
        for index, card in enumerate(section["cards"]):
            _complete_card(card, f"{where}.cards[{index}]")

    def libraries(self, section: Json) -> list[Library]:
        return [
            Library(
                "libnvidia-ml.so.1",
                sorted(Path(__file__).parent.glob("*.c")),
                missing=_EXPORTS_LACKING[section["process_row_bytes"]],
            )
        ]

    def state(self, section: Json) -> Json:
        return library_state(section)

    def nodes(self, card: Json) -> list[str]:
        own = [] if card["minor"] is None else [f"/dev/nvidia{card['minor']}"]
        return ["/dev/nvidiactl", *own]


def _complete_card(card: Json, where: str) -> None:
    card["samples"] = fill_each(card["samples"], _SAMPLE, f"{where}.samples", required=_SAMPLE)
    if not all(isinstance(xid, int) for xid in card["xids"]):
        raise ScenarioError(f"{where}.xids: expected whole numbers, got {card['xids']!r}")
    card["mig_instances"] = [
        _instance(given, card, position, f"{where}.mig_instances[{position}]")
        for position, given in enumerate(card["mig_instances"])
    ]
    slots = [instance["slot"] for instance in card["mig_instances"]]
    if len(set(slots)) < len(slots):
        raise ScenarioError(f"{where}.mig_instances: two instances share a slot")
    if slots and not card["mig_mode"]:
        raise ScenarioError(f"{where}.mig_mode: a card with instances is in MIG mode")
    for position, process in enumerate(card["processes"]):
        here = f"{where}.processes[{position}]"
        for name in process["lists"]:
            choose(name, LISTS, f"{here}.lists")
        if process["mig_slot"] is None and slots:
            process["mig_slot"] = slots[0]
        choose(process["mig_slot"], slots or [None], f"{here}.mig_slot")


def _instance(given: object, card: Json, position: int, where: str) -> Json:
    slot = given.get("slot", position) if isinstance(given, dict) else position
    choose(slot, range(MIG_SLOTS), f"{where}.slot")
    defaults = {
        "slot": slot,
        "uuid": _uuid("MIG", f"{card['uuid']} {slot}"),
        "profile": "1g.10gb",
        "gpu_instance_id": slot + 7,
        "compute_instance_id": 0,
        "memory_total_bytes": 9984 * _MIB,
        "memory_used_bytes": AUTO,
    }
    return fill(given, defaults, where, required=("profile",))


VENDOR = Nvidia()

"""What the vendors of NVML's shape share: scenario keys here, and the C sources beside it."""

from __future__ import annotations

import uuid
from pathlib import Path

from simulator.nvml.state import LISTS, MIG_SLOTS
from simulator.schema import AUTO, Json, ScenarioError, choose, fill, fill_each
from simulator.vendor import Vendor

MIB = 1 << 20
SHARED_SOURCES = sorted(Path(__file__).parent.glob("*.[ch]"))

MIG_KEYS: Json = {
    "mig_mode": AUTO,
    "mig_instances": [],
    "mig_list_needs_privilege": False,
    "mig_memory_needs_privilege": False,
}
ECC_KEYS: Json = {
    "ecc_enabled": True,
    "ecc_corrected": 0,
    "ecc_uncorrected": 0,
    "ecc_corrected_lifetime": 0,
    "ecc_uncorrected_lifetime": 0,
    "remapped_corrected": 0,
    "remapped_uncorrected": 0,
    "remapped_pending": 0,
    "remapped_failed": 0,
}
PROCESS_KEYS: Json = {
    "memory_bytes": 1024 * MIB,
    "sm_percent": 0,
    "memory_activity_percent": 0,
    "encoder_percent": 0,
    "decoder_percent": 0,
}

_MAX_CARDS = 64
_SAMPLE: Json = {
    "pid": 0,
    "age_seconds": 0.0,
    "sm_percent": 0,
    "memory_activity_percent": 0,
    "encoder_percent": 0,
    "decoder_percent": 0,
    "ignores_last_seen": False,
}


def stable_uuid(prefix: str, seed: str) -> str:
    return f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, seed)}"


def common_keys(index: int, uuid_seed: str) -> Json:
    """The keys of a card whose defaults suit every vendor."""
    return {
        "uuid": stable_uuid("GPU", f"{uuid_seed} {index}"),
        "minor": index,
        "lost": False,
        "memory_reserved_bytes": 0,
        "memory_used_bytes": AUTO,
        "utilization_percent": AUTO,
        "memory_activity_percent": 0,
        "temperature_celsius": 34,
        "slowdown_celsius": 89,
        "shutdown_celsius": 92,
        "throttle_mask": 0,
        "fan_percent": int,
        "pcie_generation": 5,
        "pcie_max_generation": 5,
        "pcie_width": 16,
        "pcie_max_width": 16,
        "pcie_tx_kilobytes_per_second": 1200,
        "pcie_rx_kilobytes_per_second": 3400,
        "samples": [],
    }


class NvmlVendor(Vendor):
    # The defaults of a MIG instance that differ by vendor.
    instance: Json = {}

    def complete(self, section: Json, where: str) -> None:
        if len(section["cards"]) > _MAX_CARDS:
            raise ScenarioError(f"{where}.cards: at most {_MAX_CARDS} cards")
        for index, card in enumerate(section["cards"]):
            here = f"{where}.cards[{index}]"
            _complete_card(card, here)
            if "mig_instances" in card:
                _complete_mig(card, self.instance, here)


def _complete_card(card: Json, where: str) -> None:
    card["samples"] = fill_each(card["samples"], _SAMPLE, f"{where}.samples", required=_SAMPLE)
    if not all(isinstance(xid, int) for xid in card.get("xids", ())):
        raise ScenarioError(f"{where}.xids: expected whole numbers, got {card['xids']!r}")
    for position, process in enumerate(card["processes"]):
        for name in process.get("lists", ()):
            choose(name, LISTS, f"{where}.processes[{position}].lists")


def _complete_mig(card: Json, shape: Json, where: str) -> None:
    card["mig_instances"] = [
        _instance(given, card, shape, position, f"{where}.mig_instances[{position}]")
        for position, given in enumerate(card["mig_instances"])
    ]
    slots = [instance["slot"] for instance in card["mig_instances"]]
    if len(set(slots)) < len(slots):
        raise ScenarioError(f"{where}.mig_instances: two instances share a slot")
    if slots and not card["mig_mode"]:
        raise ScenarioError(f"{where}.mig_mode: a card with instances is in MIG mode")
    for position, process in enumerate(card["processes"]):
        if process["mig_slot"] is None and slots:
            process["mig_slot"] = slots[0]
        choose(process["mig_slot"], slots or [None], f"{where}.processes[{position}].mig_slot")


def _instance(given: object, card: Json, shape: Json, position: int, where: str) -> Json:
    slot = given.get("slot", position) if isinstance(given, dict) else position
    choose(slot, range(MIG_SLOTS), f"{where}.slot")
    defaults = {
        "slot": slot,
        "uuid": stable_uuid("MIG", f"{card['uuid']} {slot}"),
        "gpu_instance_id": slot + 7,
        "compute_instance_id": 0,
        **shape,
        "memory_used_bytes": AUTO,
    }
    return fill(given, defaults, where, required=("profile",))

"""The scenario keys for an NVIDIA board's versions, modes and settings, which details.c answers.

The defaults are those of an H100. A null refuses the call.
"""

from __future__ import annotations

from simulator.schema import AUTO, Json, ScenarioError, fill

KEYS: Json = {
    "performance_state": 0,
    "power_configured_limit_milliwatts": int,  # The enforced limit, unless it is given.
    "power_min_limit_milliwatts": 200_000,
    "power_max_limit_milliwatts": 700_000,
    "power_instant_milliwatts": AUTO,  # power_milliwatts, which is the average.
    "memory_temperature_celsius": 41,
    "temperature_margin_celsius": 53,
    "vbios_version": "96.00.A5.00.01",
    "compute_major": 9,
    "compute_minor": 0,
    "compute_mode": 0,
    "persistence_mode": 1,
    "display": 0,
    "pci_subsystem_id": 0x16C110DE,
    "pcie_card_max_generation": 5,
    "addressing_mode": 1,
    "accounting_mode": 0,
    "inforom_image": "G520.0200.00.05",
    "inforom_oem": "2.1",
    "inforom_ecc": "7.16",
    "inforom_power": str,
    "inforom_corrupted": False,
    "jpeg_percent": 0,
    "ofa_percent": 0,
    "c2c_mode": int,
    "hostname": str,
    "seconds_run": int,
    "pdi": int,
    # Each list holds what one call answers, in the order of its results or its struct's members.
    "application_clocks_mhz": [1980, 2619, 1980, 2619],  # Graphics and memory, then the defaults.
    "encoder_stats": [0, 0, 0],
    "gsp_mode": [1, 1],
    "operation_mode": list,
    "dram_encryption": list,
    "protected_memory": [0, 0, 0],
    "sram_errors": [0] * 12,
    "remap_histogram": [2560, 0, 0, 0, 0],
    "vgpu_capabilities": list,  # By nvmlDeviceVgpuCapability_t. It makes the host a vGPU host.
    "fabric": dict,
    "platform": dict,
    "field_values": {},  # More answers of nvmlDeviceGetFieldValues, by "ID" or "SCOPE.ID".
}
_LENGTHS = {
    **{key: len(default) for key, default in KEYS.items() if isinstance(default, list)},
    "operation_mode": 2,
    "dram_encryption": 2,
    "vgpu_capabilities": 12,
}
_FABRIC: Json = {"state": 3, "status": 0, "clique": 0, "health_mask": 0, "health_summary": 0}
_FABRIC |= {"cluster_uuid": "00000000-0000-0000-0000-000000000000"}
_PLATFORM: Json = {"slot": 0, "tray": 0, "host": 1, "peer_type": 0, "module": 1}
_THROTTLE_COUNTERS = (74, 76, 269, 270, 271)
_SAMPLING_PERIOD_US = 200_000


def fields(card: Json) -> dict[int, int | None]:
    """The answers of nvmlDeviceGetFieldValues, by field id."""
    average, instant = card["power_milliwatts"], card["power_instant_milliwatts"]
    return {
        **dict.fromkeys(_THROTTLE_COUNTERS, 0),
        82: card["memory_temperature_celsius"],
        185: average,
        186: average if instant == AUTO else instant,
        **{int(key): value for key, value in card["field_values"].items() if "." not in key},
    }


def state(card: Json) -> Json:
    """What details.c looks up, beside the scenario's plain numbers and texts."""
    for key, length in _LENGTHS.items():
        if card[key] is not None and len(card[key]) != length:
            raise ScenarioError(f"{key}: expected {length} numbers, got {card[key]!r}")
    limits = [card["power_min_limit_milliwatts"], card["power_max_limit_milliwatts"]]
    is_mig = bool(card["mig_instances"]) if card["mig_mode"] == AUTO else card["mig_mode"]
    # With no fabric the call succeeds, and gives the state 0.
    fabric = fill({"state": 0} if card["fabric"] is None else card["fabric"], _FABRIC, "fabric")
    cluster = bytes.fromhex(fabric.pop("cluster_uuid").replace("-", ""))
    platform = card["platform"]
    if platform is not None:
        platform = fill(platform, _PLATFORM | {"chassis_serial": ""}, "platform")
    return {
        **{key: card[key] for key in _LENGTHS},
        **{
            unit: None if is_mig or busy is None else [busy, _SAMPLING_PERIOD_US]
            for unit, busy in (("jpeg", card["jpeg_percent"]), ("ofa", card["ofa_percent"]))
        },
        "power_limits": None if None in limits else limits,
        "power_management": None if card["power_limit_milliwatts"] is None else 1,
        "supported_reasons": None if card["throttle_mask"] is None else 0x1FF,
        "accounting_buffer_size": None if card["accounting_mode"] is None else 4000,
        "fabric": [*(fabric[key] for key in fabric), *cluster],
        "platform": platform and [platform[key] for key in _PLATFORM],
        "chassis_serial": platform and platform["chassis_serial"],
        "scoped_fields": {key: value for key, value in card["field_values"].items() if "." in key},
    }

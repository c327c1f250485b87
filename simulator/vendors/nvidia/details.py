"""The scenario keys for an NVIDIA board's versions, modes and settings, which details.c answers."""

from __future__ import annotations

from simulator.schema import Json

KEYS: Json = {
    "performance_state": 0,
    "power_configured_limit_milliwatts": int,  # The enforced limit, unless it is given.
    "memory_temperature_celsius": 41,
    "vbios_version": "96.00.A5.00.01",
    "compute_major": 9,
    "compute_minor": 0,
    "compute_mode": 0,
    "persistence_mode": 1,
    "display": 0,
}


def fields(card: Json) -> dict[int, int | None]:
    """The answers of nvmlDeviceGetFieldValues, by field id."""
    return {82: card["memory_temperature_celsius"]}

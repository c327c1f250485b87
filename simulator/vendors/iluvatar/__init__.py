"""Iluvatar: what a scenario may say of its chips. The defaults resemble a BI-V150."""

from __future__ import annotations

from pathlib import Path

from simulator import nvml
from simulator.nvml.state import library_state
from simulator.schema import Json, choose
from simulator.vendor import Library
from simulator.vendors.iluvatar import smi

_POWER: Json = {
    "power_milliwatts": 104_000,
    "power_limit_milliwatts": 350_000,
    "power_default_limit_milliwatts": 350_000,
}
_FIGURES: Json = {
    "memory_total_bytes": 32768 * nvml.MIB,
    **_POWER,
    "sm_clock_mhz": 1500,
    "sm_max_clock_mhz": 1750,
    "memory_clock_mhz": 1600,
    "memory_max_clock_mhz": 1600,
    "pcie_generation": 4,
    "pcie_max_generation": 4,
    "health_mask": 0,
    "ecc_enabled": True,
    "ecc_corrected": 0,
    "ecc_uncorrected": 0,
}
_CHOICES: Json = {
    "power_unit": ("watts", "milliwatts"),
    "process_row_bytes": (16, 24, 32),
    "process_samples": ("measured", "stub"),
    "memory_version": ("word", "plain"),
}
# The shared sources have these, and the header does not.
_NOT_EXPORTED = (
    *("nvmlDeviceGetCount", "nvmlDeviceGetHandleByIndex", "nvmlDeviceGetHandleByPciBusId"),
    *("nvmlDeviceGetPciInfo", "nvmlDeviceGetPciInfo_v2", "nvmlEventSetWait"),
)


class Iluvatar(nvml.NvmlVendor):
    pci_vendor = 0x1E3E
    pci_device = 0x0003
    pci_class = 0x120000
    kernel_driver = "iluvatar"
    options = {
        "driver_version": "4.4.0",
        "cuda_version": 10020,
        "library_folder": "lib",
        "poses_as_nvidia": False,
        **{key: choices[0] for key, choices in _CHOICES.items()},
    }
    process = {key: nvml.PROCESS_KEYS[key] for key in ("memory_bytes", "sm_percent")}

    def card(self, index: int) -> Json:
        return {
            "name": "Iluvatar BI-V150",
            "serial": str(24120026000000 + index),
            **nvml.common_keys(index, "iluvatar"),
            **_FIGURES,
            "xids": [],
        }

    def complete(self, section: Json, where: str) -> None:
        for key, choices in _CHOICES.items():
            choose(section[key], choices, f"{where}.{key}")
        super().complete(section, where)

    def libraries(self, section: Json) -> list[Library]:
        return [
            Library(
                "libixml.so",
                [Path(__file__).parent / "library.c"],
                aliases=["libnvidia-ml.so.1"] if section["poses_as_nvidia"] else [],
                missing=_NOT_EXPORTED,
                folder=section["library_folder"],
                includes=nvml.SHARED_SOURCES,
            )
        ]

    def state(self, section: Json) -> Json:
        state = library_state(section)
        is_stub = section["process_samples"] == "stub"
        for card in state["cards"]:
            counts = [card["ecc_corrected"], card["ecc_uncorrected"]]
            card["ecc_errors"] = None if None in counts else counts
            card["ecc_mode"] = [card["ecc_enabled"]] * 2
            if section["power_unit"] == "watts":
                card |= {key: card[key] and card[key] // 1000 for key in _POWER}
            if is_stub:
                card["samples"] = []
        return state | {
            "cuda_version": section["cuda_version"],
            "row_bytes": section["process_row_bytes"],
            "no_samples_is_success": is_stub,
            "memory_version": 2 if section["memory_version"] == "plain" else None,
        }

    def tools(self, section: Json) -> dict[str, str]:
        return {"ixsmi": smi.script(section)}

    def nodes(self, card: Json) -> list[str]:
        own = [] if card["minor"] is None else [f"/dev/iluvatar{card['minor']}"]
        return ["/dev/itrctl", *own]


VENDOR = Iluvatar()

"""NVIDIA: what a scenario may say of its cards. The defaults resemble an H100."""

from __future__ import annotations

from pathlib import Path

from simulator import nvml
from simulator.nvml.state import library_state
from simulator.schema import Json, choose
from simulator.vendor import Library
from simulator.vendors.nvidia import details, smi

_FIGURES: Json = {
    "memory_total_bytes": 81559 * nvml.MIB,
    "memory_reserved_bytes": 480 * nvml.MIB,
    "encoder_percent": 0,
    "decoder_percent": 0,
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
}
# The size of a process row follows from the driver's age, and so do its exports.
_EXPORTS_LACKING = {
    16: ("*RunningProcesses_v?", "*RunningProcessDetailList", "*ConfCompute*"),
    24: (),
    32: ("*RunningProcessDetailList",),
}


class Nvidia(nvml.NvmlVendor):
    pci_vendor = 0x10DE
    pci_device = 0x2330
    pci_class = 0x030200
    kernel_driver = "nvidia"
    options = {"driver_version": "580.95.05", "cuda_version": 13000, "process_row_bytes": 24}
    process = {**nvml.PROCESS_KEYS, "lists": ["compute"], "mig_slot": int}
    instance = {"profile": "1g.10gb", "memory_total_bytes": 9984 * nvml.MIB}

    def card(self, index: int) -> Json:
        return {
            "name": "NVIDIA H100 80GB HBM3",
            "serial": str(1650000000000 + index),
            **nvml.common_keys(index, "card"),
            **_FIGURES,
            **details.KEYS,
            **nvml.ECC_KEYS,
            **nvml.MIG_KEYS,
            "xids": [],
        }

    def complete(self, section: Json, where: str) -> None:
        choose(section["process_row_bytes"], _EXPORTS_LACKING, f"{where}.process_row_bytes")
        super().complete(section, where)

    def libraries(self, section: Json) -> list[Library]:
        return [
            Library(
                "libnvidia-ml.so.1",
                [Path(__file__).parent / "library.c"],
                missing=_EXPORTS_LACKING[section["process_row_bytes"]],
                includes=[*nvml.SHARED_SOURCES, *sorted(Path(__file__).parent.glob("*.c"))],
            )
        ]

    def state(self, section: Json) -> Json:
        own = {"cuda_version": section["cuda_version"], "row_bytes": section["process_row_bytes"]}
        state = library_state(section) | own
        for given, card in zip(section["cards"], state["cards"], strict=True):
            card["fields"] = details.fields(given)
        return state

    def tools(self, section: Json) -> dict[str, str]:
        return {"nvidia-smi": smi.script(section)}

    def nodes(self, card: Json) -> list[str]:
        own = [] if card["minor"] is None else [f"/dev/nvidia{card['minor']}"]
        return ["/dev/nvidiactl", *own]


VENDOR = Nvidia()

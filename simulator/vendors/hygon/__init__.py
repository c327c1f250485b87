"""Hygon: its ROCm SMI, its HSA runtime and KFD's files. The defaults resemble a K100_AI."""

from __future__ import annotations

from pathlib import Path

from simulator.schema import AUTO, Json, fill_each
from simulator.tree import Folder, Tree
from simulator.vendor import Library, Vendor
from simulator.vendors.amd import kfd
from simulator.vendors.hygon import smi
from simulator.vendors.hygon.state import is_amd, library_state

_HERE = Path(__file__).parent
_SMI = [_HERE / "devices.c", _HERE / "processes.c"]
_FIRST_NODE = 101  # Clear of the AMD section's.


class Hygon(Vendor):
    pci_vendor = 0x1D94
    pci_device = 0x6210
    pci_class = 0x0B4000
    kernel_driver = "hycu"
    options = {
        "driver_version": "6.3.8",
        "has_kfd": True,
        "has_hsa": True,
        "kfd_forgets_after_ms": 0,
        "has_power_get": False,
        "folder": "lib",
        "amd_library": False,
    }
    process = kfd.PROCESS | {"confined": False}

    def card(self, index: int) -> Json:
        return {
            "name": "K100_AI",
            "library_name": str,
            "uuid": f"GPU-{0x0B17A5E0C2D41061 + 0x2A0C0400 * index:016x}",
            "serial": f"TCS{240600000 + index}",
            "minor": 64 + index,
            "lost": False,
            "architecture": "gfx928",
            "gfx_target_version": 90208,
            "compute_units": 120,
            "compute_units_in": ["hsa", "kfd"],
            "memory_total_bytes": 65520 << 20,
            "memory_used_bytes": AUTO,
            "utilization_percent": AUTO,
            "memory_activity_percent": 0,
            "temperature_celsius": 45,
            "junction_celsius": 52,
            "memory_temperature_celsius": 41,
            "power_milliwatts": 104_000,
            "power_limit_milliwatts": 400_000,
            "energy_millijoules": int,
            "sm_clock_mhz": 600,
            "sm_max_clock_mhz": 1500,
            "memory_clock_mhz": 875,
            "memory_max_clock_mhz": 875,
            "fan_rpm": int,
            "fan_percent": int,
            "pcie_generation": 4,
            "pcie_max_generation": 5,
            "pcie_width": 16,
            "pcie_max_width": 16,
            "ecc_corrected": 0,
            "ecc_uncorrected": 0,
            "gfx_ecc_uncorrected": 0,
            "sdma_ecc_uncorrected": 0,
            "retired_pages": 0,
            "pending_pages": 0,
            "unreservable_pages": 0,
            "mig_instances": [],
        }

    def complete(self, section: Json, where: str) -> None:
        for index, card in enumerate(section["cards"]):
            here = f"{where}.cards[{index}].mig_instances"
            card["mig_instances"] = fill_each(card["mig_instances"], {"uuid": str}, here)

    def libraries(self, section: Json) -> list[Library]:
        folder, shared = section["folder"], ["librocm_smi64.so"]
        is_shadowed = section["amd_library"] and folder == "lib"
        libraries = [
            Library(
                "librocm_smi64.so.2",
                [*_SMI, _HERE / "build_hygon.c"],
                aliases=[] if is_shadowed else shared,
                missing=[] if section["has_power_get"] else ["rsmi_dev_power_get"],
                folder=folder,
            )
        ]
        if section["amd_library"]:
            libraries.append(Library("librocm_smi64.so.1", [*_SMI, _HERE / "build_amd.c"], shared))
        if section["has_hsa"]:
            libraries.append(Library("libhsa-runtime64.so.1", [_HERE / "hsa.c"], folder=folder))
        return libraries

    def state(self, section: Json) -> Json:
        return library_state(section)

    def tools(self, section: Json) -> dict[str, str]:
        return {"hy-smi": smi.script(section)}

    def nodes(self, card: Json) -> list[str]:
        return ["/dev/kfd", "/dev/mkfd", f"/dev/dri/renderD{128 + card['minor']}"]

    def files(self, section: Json) -> Tree:
        tree: Tree = {}
        own = [card for card in section["cards"] if card["in_sysfs"] and not is_amd(card)]
        for index, card in enumerate(own):
            folder = f"/sys/bus/pci/devices/{card['address']}"
            tree |= kfd.lines(folder, kfd.link_files(card))
            if (driver := card["kernel_driver"]) in ("hycu", "hydcu"):
                tree |= kfd.drm_nodes(folder, card["minor"])
                tree |= kfd.lines(f"/sys/module/{driver}", {"version": section["driver_version"]})
            tree |= _instances(card, index)
        if section["has_kfd"]:
            counted = [
                card if "kfd" in card["compute_units_in"] else card | {"compute_units": None}
                for card in own
            ]
            tree |= kfd.topology(counted, _FIRST_NODE) | kfd.processes(own)
        return tree


def _instances(card: Json, index: int) -> Tree:
    """A GPU instance's lines, and then those of the compute instance in it."""
    tree: Tree = {"/etc/dmi_mig_config/ci": Folder()}
    for number, instance in enumerate(card["mig_instances"]):
        uuid = instance["uuid"] or f"5d1c0a7e-0000-4000-8000-{index:06x}{number:06x}"
        rows = [
            *(("pci", card["address"]), ("id", number), ("cu_count", 30)),
            ("memory_size_MB", 16380),
            *(("pci", card["address"]), ("gi_id", number), ("id", 0), ("mig_uuid", uuid)),
        ]
        text = "".join(f"{key + ':':<20}{value}\n" for key, value in rows)
        tree[f"/etc/dmi_mig_config/ci/dev{index}gi{number}ci0.conf"] = text
    return tree


VENDOR = Hygon()

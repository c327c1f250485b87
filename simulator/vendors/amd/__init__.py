"""AMD: sysfs, KFD and fdinfo, with no library. The defaults resemble an MI300X."""

from __future__ import annotations

import fnmatch

from simulator.schema import AUTO, Json, ScenarioError, choose
from simulator.tree import Folder, Hang, Tree
from simulator.vendor import Vendor
from simulator.vendors.amd import kfd, metrics, smi, sysfs

_PAGE_TABLE_BYTES = 12 << 10
_OURS = "generated\n"  # A line that tells the descriptors which we add from a scenario's own.
# A read of sysfs cannot crash its reader, so a crashed card's reads fail.
_STRUCK = {"hang": Hang(), "crash": Folder(), "return": Folder()}


class Amd(Vendor):
    pci_vendor = 0x1002
    pci_device = 0x74A1
    pci_class = 0x120000
    kernel_driver = "amdgpu"
    options = {"driver_version": "6.12.12", "has_kfd": True}
    process = kfd.PROCESS | {
        "compute": True,
        "partition": 0,
        "graphics_memory_bytes": 0,
        "engines": {},
    }

    def card(self, index: int) -> Json:
        return {
            "name": "AMD Instinct MI300X OAM",
            "uuid": f"GPU-{0x0CEE36DDC4255115 + 0x1F2E3D4C5B * index:016x}",
            "serial": str(692351001100 + index),
            "minor": 8 * index,
            "in_drm": True,
            "gfx_target_version": 90402,
            "compute_units": 304,
            "xcc_count": 8,
            "partition_count": 1,
            "memory_partition": "NPS1",
            "metrics_revision": "1.5",
            "has_sensor_files": True,
            "memory_total_bytes": 196592 << 20,
            "memory_used_bytes": AUTO,
            "utilization_percent": AUTO,
            "memory_activity_percent": 0,
            "temperature_celsius": 42,
            "memory_temperature_celsius": 36,
            "power_milliwatts": 139_000,
            "power_limit_milliwatts": 750_000,
            "energy_millijoules": 86_400_000_000,
            "sm_clock_mhz": 132,
            "sm_max_clock_mhz": 2100,
            "memory_clock_mhz": 900,
            "memory_max_clock_mhz": 1300,
            "throttle_mask": 0,
            "fan_rpm": int,
            "fan_percent": int,
            "pcie_generation": 5,
            "pcie_max_generation": 5,
            "pcie_width": 16,
            "pcie_max_width": 16,
            "ecc_corrected": 0,
            "ecc_uncorrected": 0,
            "ecc_deferred": 0,
            "uncorrected_by_block": {},
            "bad_pages": "",
            "throttle_counters": {},
            "pcie_idle_width": int,
            "vbios_version": "113-M3000100-102",  # ROCm SMI 5 lists no card without one.
        }

    def complete(self, section: Json, where: str) -> None:
        for position, fault in enumerate(section["faults"]):
            choose(fault["action"], _STRUCK, f"{where}.faults[{position}].action")
        described: dict[object, Json] = {}
        for index, card in enumerate(section["cards"]):
            here = f"{where}.cards[{index}]"
            choose(card["partition_count"], sysfs.MODES, f"{here}.partition_count")
            choose(card["metrics_revision"], [None, *metrics.REVISIONS], f"{here}.metrics_revision")
            for position, process in enumerate(card["processes"]):
                partitions = range(card["partition_count"])
                choose(process["partition"], partitions, f"{here}.processes[{position}].partition")
                process["open_files"] = [
                    file for file in process["open_files"] if _OURS not in file["fdinfo"]
                ]
                # Only the first row of a pid describes it, so that row holds every descriptor.
                first = described.setdefault(process["pid"] or (index, position), process)
                if process["holds_device"]:
                    first["open_files"] += _descriptors(card, process, 100 * index + position)

    def tools(self, section: Json) -> dict[str, str]:
        return smi.scripts(section)

    def files(self, section: Json) -> Tree:
        tree = kfd.lines(
            "/sys/module/amdgpu", {"version": section["driver_version"], "initstate": "live"}
        )
        shown = [card for card in section["cards"] if card["in_sysfs"] or card["in_drm"]]
        for index, card in enumerate(section["cards"]):
            if card in shown:
                faults = [fault for fault in section["faults"] if fault["card"] in (None, index)]
                tree |= _card_tree(card, faults)
        if section["has_kfd"]:
            tree |= kfd.topology(shown, first_node=1) | kfd.processes(shown)
        return tree


def _card_tree(card: Json, faults: list[Json]) -> Tree:
    parent = "/sys/bus/pci/devices" if card["in_sysfs"] else "/sys/devices/pci0000:00"
    folder = f"{parent}/{card['address']}"
    files = sysfs.card_files(card)
    if not card["in_sysfs"]:
        files |= {
            "uevent": f"DRIVER={card['kernel_driver']}\nPCI_SLOT_NAME={card['address']}",
            "vendor": f"{card['pci_vendor']:#06x}",
            "device": f"{card['pci_device']:#06x}",
        }
    tree = kfd.lines(folder, files)
    for fault in faults:
        struck = [p for p in tree if fnmatch.fnmatch(p.rpartition("/")[2], fault["symbol"])]
        if not struck:
            raise ScenarioError(f"amd: no file of a card matches {fault['symbol']!r}")
        tree |= dict.fromkeys(struck, _STRUCK[fault["action"]])
    if card["in_drm"]:
        tree |= kfd.drm_nodes(folder, card["minor"])
        for partition in range(1, card["partition_count"]):
            minor = card["minor"] + partition
            tree |= kfd.drm_nodes(f"/sys/devices/platform/amdgpu_xcp_{minor}", minor)
    return tree


def _descriptors(card: Json, process: Json, row: int) -> list[Json]:
    """ROCm's buffers show in the fdinfo of its render node too, and its queues do not."""
    clients = []
    if process["compute"]:
        clients.append(((process["memory_bytes"] or 0) + _PAGE_TABLE_BYTES, {}))
    if process["engines"] or not process["compute"]:
        own = 0 if process["compute"] else process["memory_bytes"] or 0
        clients.append((own + process["graphics_memory_bytes"], process["engines"]))
    files = [{"path": "/dev/kfd", "fdinfo": _OURS}] * process["compute"]
    for number, (size, engines) in enumerate(clients):
        keys = {
            "drm-driver": "amdgpu",
            "drm-client-id": 1000 + 2 * row + number,
            "drm-pdev": card["address"],
            "drm-memory-vram": f"{size >> 10} KiB",
            "drm-memory-gtt": "2048 KiB",
            **{f"drm-engine-{name}": f"{busy} ns" for name, busy in engines.items()},
        }
        path = f"/dev/dri/renderD{128 + card['minor'] + process['partition']}"
        text = "".join(f"{key}:\t{value}\n" for key, value in keys.items())
        files.append({"path": path, "fdinfo": text + _OURS})
    return files


VENDOR = Amd()

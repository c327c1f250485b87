"""Reads a DRM device's vendor, name, ids and versions, without waking the device."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from accelscope.drm.devices import DrmDevice, is_class_copy
from accelscope.host.files import Host
from accelscope.host.pci import product_name, uevent
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures

_UNKNOWN = "unknown"
_UEVENT_IDS = r"(?P<vendor>[0-9A-F]{4}):(?P<device>[0-9A-F]{4})"
_BY_PCI_VENDOR = {
    0x1002: "AMD",
    0x1022: "AMD",
    0x10DE: "NVIDIA",
    0x1414: "Microsoft",
    0x15AD: "VMware",
    0x17CB: "Qualcomm",
    0x1AF4: "Red Hat",
    0x1B36: "Red Hat",
    0x1D94: "Hygon",
    0x1DA3: "Intel",  # Habana Labs.
    0x1ED5: "MThreads",
    0x8086: "Intel",
}
_BY_DRIVER = {
    **dict.fromkeys(("i915", "xe", "intel_vpu"), "Intel"),
    **dict.fromkeys(("amdgpu", "radeon", "amdxdna"), "AMD"),
    **dict.fromkeys(("nouveau", "nvidia"), "NVIDIA"),
    **dict.fromkeys(("msm", "msm_dpu", "adreno"), "Qualcomm"),
    **dict.fromkeys(("panfrost", "panthor", "lima"), "Arm"),
    **dict.fromkeys(("v3d", "vc4-drm"), "Broadcom"),
    "etnaviv": "Vivante",
}
_BY_DEVICE_TREE = {"qcom": "Qualcomm", "brcm": "Broadcom", "img": "Imagination"}


def base_identities(host: Host, devices: Sequence[DrmDevice]) -> dict[str, Figures]:
    """Works out each device's vendor, index, address and name, by device key.

    None of these is read through the kernel driver, so they are known even if the card hangs.
    """
    found = {}
    manufacturers: list[str] = []
    for device in devices:
        vendor = pci_id(host, device, "vendor")
        compatible = None if device.pci_address else _compatible(host, device)
        title = _title(device, vendor, compatible)
        manufacturer = re.sub(r"[^a-z0-9]", "", title.lower()) or _UNKNOWN
        known_as = "PCI" if manufacturer == _UNKNOWN else title
        if vendor is not None:
            name = product_name(known_as, vendor, pci_id(host, device, "device"))
        else:
            name = compatible or f"{title} {device.driver or device.key}"
        identity: Figures = {
            "manufacturer": manufacturer,
            "index": manufacturers.count(manufacturer),
            "bus_address": device.pci_address,
            "name": name,
            "driver": device.driver or Absent(Reason.UNSUPPORTED, "sysfs names no driver"),
        }
        if device.pci_address is None:
            identity["id"] = f"{manufacturer}-{device.key}"
        found[device.key] = identity
        manufacturers.append(manufacturer)
    return found


def board_identity(host: Host, device: DrmDevice) -> Figures:
    """Reads the product name and unique id from amdgpu. Consumer cards often lack them."""
    if device.driver != "amdgpu":
        return {}
    name, unique = (host.text(f"{device.folder}/{file}") for file in ("product_name", "unique_id"))
    identity = {}
    if isinstance(name, str) and name:
        identity["name"] = name
    if isinstance(unique, str) and re.fullmatch(r"[0-9a-fA-F]{1,16}", unique) and int(unique, 16):
        identity["id"] = f"GPU-{int(unique, 16):016x}"
    return identity


def pci_ids(host: Host, device: DrmDevice) -> Figures:
    """Reads the PCI ids from the device's own folder, which may exist without /sys/bus/pci."""
    vendor, model = (pci_id(host, device, file) for file in ("vendor", "device"))
    return {} if vendor is None or model is None else {"pci_id": f"{vendor:04x}:{model:04x}"}


def serial(host: Host, device: DrmDevice) -> str | Absent:
    text = host.text(f"{device.folder}/serial_number") if device.driver == "amdgpu" else ""
    return text or Absent(Reason.UNSUPPORTED, "the driver gives no serial number")


def vbios_version(host: Host, device: DrmDevice) -> str | Absent:
    text = host.text(f"{device.folder}/vbios_version") if device.driver == "amdgpu" else ""
    return text or Absent(Reason.UNSUPPORTED, "the driver gives no VBIOS version")


def driver_version(host: Host, device: DrmDevice) -> str | Absent:
    """Returns the kernel module's version, or the kernel's release for an in-tree driver."""
    module = (host.link(f"{device.folder}/driver/module") or "").rpartition("/")[2] or device.driver
    paths = [f"/sys/module/{module}/version"] if module else []
    for path in (*paths, "/proc/sys/kernel/osrelease"):
        if host.exists(path) and isinstance(text := host.text(path), str) and text:
            return text
    if is_class_copy(host):
        return Absent(Reason.UNSUPPORTED, "a copy of /sys/class/drm does not name its kernel")
    return os.uname().release


def _title(device: DrmDevice, vendor: int | None, compatible: str | None) -> str:
    """Names the vendor from the PCI vendor id, the driver or the device tree, in that order."""
    if vendor is not None and vendor in _BY_PCI_VENDOR:
        return _BY_PCI_VENDOR[vendor]
    if device.driver is not None and device.driver in _BY_DRIVER:
        return _BY_DRIVER[device.driver]
    prefix, comma, _ = (compatible or "").partition(",")
    return _BY_DEVICE_TREE.get(prefix, prefix) if comma else _UNKNOWN


def pci_id(host: Host, device: DrmDevice, file: str) -> int | None:
    """Reads the `vendor` or `device` id, falling back to the uevent file."""
    number = host.integer(f"{device.folder}/{file}") if device.pci_address else None
    if isinstance(number, Absent):
        ids = re.fullmatch(_UEVENT_IDS, uevent(host, device.folder).get("PCI_ID", ""))
        return int(ids[file], 16) if ids else None
    return number if isinstance(number, int) and 0 <= number <= 0xFFFF else None


def _compatible(host: Host, device: DrmDevice) -> str | None:
    """Returns the most specific name in the device tree, such as `rockchip,rk3588-mali`."""
    if name := uevent(host, device.folder).get("OF_COMPATIBLE_0"):
        return name
    names = host.text(f"{device.folder}/of_node/compatible")
    return None if isinstance(names, Absent) else names.partition("\0")[0] or None

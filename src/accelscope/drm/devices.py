"""Finds the DRM and accel devices in sysfs.

Every command runs this at startup, so it imports and reads as little as it can.
"""

from __future__ import annotations

import re

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, driver_name, normal_address, uevent
from accelscope.model.absent import Absent, Reason
from accelscope.model.tuples import NamedTuple

_CLASSES = ("/sys/class/drm", "/sys/class/accel")
# A device with one of these drivers is a GPU even if it has no render node. Any other device
# without a render or accel node is only a display.
_GPU_DRIVERS = (
    *("i915", "xe", "amdgpu", "radeon", "nouveau", "nvidia"),
    *("adreno", "msm", "msm_dpu", "panfrost", "panthor", "lima", "v3d", "etnaviv"),
)
_SOFTWARE = ("vgem", "vkms")
_XE_DEVICES = "/sys/bus/pci/drivers/xe"


class DrmDevice(NamedTuple):
    """One device and all of its nodes. The numbers of its card and render nodes need not match."""

    key: str  # The PCI address, else the name on its bus. Node numbers change at each probe.
    folder: str  # Its sysfs folder, as the host sees it.
    nodes: tuple[str, ...]
    driver: str | None
    pci_address: str | None

    @property
    def computes(self) -> bool:
        """Whether the device is a real GPU or NPU, and not a display or a software device."""
        if self.key in _SOFTWARE or self.driver in _SOFTWARE or self.is_partition:
            return False
        return self.driver in _GPU_DRIVERS or any(not n.startswith("card") for n in self.nodes)

    @property
    def is_partition(self) -> bool:
        """Whether this is one of amdgpu's placeholder devices for a compute partition.

        amdgpu creates them for every card that can be partitioned, even while the card is whole.
        """
        return self.key.startswith("amdgpu_xcp")

    def node(self, kind: str) -> str | None:
        """Returns the name of the device's node of one kind: card, renderD or accel."""
        return next((node for node in self.nodes if node.startswith(kind)), None)


def is_node(name: str) -> bool:
    """Tells whether a name in a class folder is a device node.

    The folder also holds connectors, such as card0-DP-1, and a `version` file.
    """
    return re.fullmatch(r"(card|renderD|accel)[0-9]+", name) is not None


def is_class_copy(host: Host) -> bool:
    """True if the host root is a copy of /sys/class/drm alone, as bug reports often include."""
    return bool(host.root) and not host.exists("/sys") and any(map(is_node, host.names("")))


def discover(host: Host) -> list[DrmDevice] | Absent:
    """Lists every device in bus order, with non-PCI devices last. This wakes no device."""
    found: dict[str, list[tuple[str, str]]] = {}
    for parent in ("",) if is_class_copy(host) else _CLASSES:
        names = host.listing(parent)
        if isinstance(names, Absent):
            if names.reason is Reason.UNSUPPORTED:
                continue
            return names
        for node in filter(is_node, names):
            folder = f"{parent}/{node}/device"
            found.setdefault(host.resolve(folder), []).append((node, folder))

    devices: dict[str, DrmDevice] = {}
    for resolved, entries in found.items():
        device = _describe(host, resolved, entries)
        if same := devices.get(device.key):
            device = same._replace(nodes=same.nodes + device.nodes)
        devices[device.key] = device
    # A card whose firmware failed to boot has no node. It must not vanish from the list.
    for address in filter(normal_address, host.names(_XE_DEVICES)):
        folder = f"{DEVICES}/{address}"
        if address not in devices and host.exists(f"{folder}/survivability_mode"):
            devices[address] = DrmDevice(address, folder, (), "xe", address)
    return sorted(devices.values(), key=bus_order)


def _describe(host: Host, resolved: str, entries: list[tuple[str, str]]) -> DrmDevice:
    first_node, folder = entries[0]
    name = resolved.rpartition("/")[2]
    address = normal_address(name) or normal_address(uevent(host, folder).get("PCI_SLOT_NAME", ""))
    key = address or (first_node if name == "device" else name)  # "device": the link led nowhere.
    nodes = tuple(node for node, _ in entries)
    return DrmDevice(key, folder, nodes, driver_name(host, folder), address)


def bus_order(device: DrmDevice) -> tuple[bool, int, str]:
    """Returns a key that sorts devices by PCI address, with non-PCI devices last."""
    # Behind Intel's VMD a PCI domain has five digits, so the length comes before the text.
    return device.pci_address is None, len(device.pci_address or ""), device.key

"""Detects which vendors' cards and libraries are present, without running any vendor code.

The result decides for which backends a worker is started.
"""

from __future__ import annotations

from accelscope.drm.devices import DrmDevice, discover
from accelscope.host.files import Host
from accelscope.host.pci import PciBus, PciDevice, asleep, device_at
from accelscope.model.absent import Absent, Reason
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.catalog import JETSON_MODULE, NVIDIA, VENDORS, Vendor
from accelscope.vendors.common.locate import why_missing
from accelscope.vendors.jetson.device import find_gpu

# A card bound to one of these drivers is passed to a virtual machine, or is read through DRM.
_OTHER_DRIVERS = ("vfio-pci", "pci-stub", "pciback", "nouveau", "NovaCore")


class Presence(NamedTuple):
    """A backend's cards on the PCI bus, and whether the backend can start."""

    on_bus: list[PciDevice]
    why_unavailable: Absent | None  # Why no worker should start.
    module: str | None = None  # The driver module, if it is not the vendor's usual one.


def cards_on_bus(vendor: Vendor, host: Host, bus: PciBus | None = None) -> list[PciDevice]:
    """Returns the PCI devices that the vendor's backend should read."""
    devices = (bus or PciBus(host)).made_by(vendor.pci_vendor)
    return [device for device in devices if _is_vendors_card(vendor, host, device)]


def unbound_cards(vendor: Vendor, host: Host, bus: PciBus) -> list[PciDevice]:
    """Returns the cards that `cards_on_bus` omits only because they have no kernel driver."""
    return [
        device
        for device in (bus.made_by(vendor.pci_vendor) if vendor.kernel_drivers else ())
        if device.driver is None
        and device.device_class is not None
        and _is_accelerator(vendor, host, device)
    ]


def _is_vendors_card(vendor: Vendor, host: Host, device: PciDevice) -> bool:
    if not _is_accelerator(vendor, host, device) or device.driver in _OTHER_DRIVERS:
        return False
    return not vendor.kernel_drivers or device.driver in vendor.kernel_drivers


def _is_accelerator(vendor: Vendor, host: Host, device: PciDevice) -> bool:
    """Whether a PCI device is a card, and not the vendor's bridge, switch or audio function."""
    return (
        device.vendor == vendor.pci_vendor
        and (device.device_class is None or device.device_class >> 16 in vendor.pci_classes)
        and not any(device.device in ids for ids in vendor.other_device_ids)
        and (
            vendor.control_node is None
            or device.device in vendor.known_device_ids
            or host.exists(vendor.control_node)
        )
    )


def vendor_presence(vendor: Vendor, host: Host, bus: PciBus) -> Presence:
    """Finds a vendor's cards, and the reason if its backend should not start."""
    cards = cards_on_bus(vendor, host, bus)
    if not vendor.sonames:  # No library. Such a backend itself avoids waking a suspended card.
        detail = f"no device on the PCI bus is driven by {' or '.join(vendor.kernel_drivers)}"
        none = Absent(Reason.UNSUPPORTED, detail + _driven_by_others(vendor, host, bus))
        return Presence(cards, None if cards or _has_drm_device(vendor, host) else none)
    if vendor is NVIDIA and find_gpu(host):
        return Presence(cards, None, JETSON_MODULE)
    if missing := why_missing(vendor.sonames, vendor.directories, host):
        addresses = ", ".join(card.address for card in cards)
        more = f". To read {addresses}, install {vendor.install}"
        more = more if cards else _driven_by_others(vendor, host, bus)
        return Presence(cards, Absent(missing.reason, missing.detail + more))
    if not cards and vendor.shares_soname_with and bus.made_by(vendor.shares_soname_with):
        detail = f"no {vendor.title} card is on the PCI bus, so {vendor.sonames[-1]} is not theirs"
        return Presence(cards, Absent(Reason.UNSUPPORTED, detail))
    sleeping = [asleep(host, card.folder) for card in cards]
    return Presence(cards, sleeping[0] if cards and all(sleeping) else None)


def _has_drm_device(vendor: Vendor, host: Host) -> bool:
    """Whether /sys/class/drm has one of the vendor's cards. A sandbox may show no PCI bus."""
    devices = discover(host)
    return not isinstance(devices, Absent) and any(claimant(host, d) is vendor for d in devices)


def _driven_by_others(vendor: Vendor, host: Host, bus: PciBus) -> str:
    return "".join(
        f"; {device.address} is driven by {device.driver or 'no driver'}"
        for device in bus.made_by(vendor.pci_vendor)
        if _is_accelerator(vendor, host, device)
    )


def unclaimed_drm_devices(host: Host) -> list[DrmDevice] | Absent:
    """Returns the DRM and accel devices that no vendor's backend reads.

    On most servers there are none, which saves the DRM backend's scan of /proc.
    """
    devices = discover(host)
    if isinstance(devices, Absent):
        return devices
    devices = [device for device in devices if device.computes and not claimant(host, device)]
    if any(device.pci_address is None for device in devices) and find_gpu(host):
        # A Jetson's display and video engines have render nodes, but are not separate GPUs.
        return [device for device in devices if device.pci_address]
    return devices


def claimant(host: Host, device: DrmDevice) -> Vendor | None:
    """Returns the vendor whose backend reads this DRM device, if any."""
    on_bus = device_at(host, device.pci_address) if device.pci_address else None
    if on_bus is None and device.pci_address:
        needing_no_library = (vendor for vendor in VENDORS if not vendor.sonames)
        return next((v for v in needing_no_library if device.driver in v.kernel_drivers), None)
    return next((v for v in VENDORS if on_bus and _is_vendors_card(v, host, on_bus)), None)


def drm_presence(host: Host) -> Presence:
    """Says whether the generic DRM backend has any device to read."""
    devices = unclaimed_drm_devices(host)
    if isinstance(devices, Absent):
        return Presence([], devices)
    detail = "no other device with a render or accel node in /sys/class/drm or /sys/class/accel"
    return Presence([], None if devices else Absent(Reason.UNSUPPORTED, detail))

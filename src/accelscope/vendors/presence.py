"""Whether a vendor is worth a worker, found without running any of its code."""

from __future__ import annotations

from typing import NamedTuple

from accelscope.drm.devices import DrmDevice, discover
from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, PciBus, PciDevice, asleep
from accelscope.model.absent import Absent, Reason
from accelscope.native.locate import why_missing
from accelscope.vendors.catalog import VENDORS, Vendor

# A card that one of these drives is a virtual machine's, or is read through DRM.
_OTHER_DRIVERS = ("vfio-pci", "pci-stub", "pciback", "nouveau", "NovaCore")


class Presence(NamedTuple):
    on_bus: list[PciDevice]
    obstacle: Absent | None  # Why no worker should start.


def cards_on_bus(vendor: Vendor, bus: PciBus) -> list[PciDevice]:
    return [d for d in _accelerators(vendor, bus) if d.driver not in _OTHER_DRIVERS]


def _accelerators(vendor: Vendor, bus: PciBus) -> list[PciDevice]:
    """A vendor's id is also on its bridges, switches and audio functions."""
    return [
        device
        for device in bus.made_by(vendor.pci_vendor)
        if device.device_class is None or device.device_class >> 16 in vendor.pci_classes
    ]


def vendor_presence(vendor: Vendor, host: Host, bus: PciBus) -> Presence:
    cards = cards_on_bus(vendor, bus)
    if missing := why_missing(vendor.sonames, vendor.directories):
        if cards:
            addresses = ", ".join(card.address for card in cards)
            more = f". To read {addresses}, install {vendor.install}"
        else:
            others = _accelerators(vendor, bus)
            more = "".join(f"; {card.address} is driven by {card.driver}" for card in others)
        return Presence(cards, Absent(missing.reason, missing.detail + more))
    sleeping = [asleep(host, card.folder) for card in cards]
    return Presence(cards, sleeping[0] if cards and all(sleeping) else None)


def unclaimed_drm_devices(host: Host) -> list[DrmDevice] | Absent:
    """Leaving a vendor's cards to its backend spares most servers a scan of /proc."""
    devices = discover(host)
    if isinstance(devices, Absent):
        return devices
    claimed = {driver for vendor in VENDORS for driver in vendor.kernel_drivers}
    return [
        device
        for device in devices
        if device.computes
        and not (device.driver in claimed and host.exists(f"{DEVICES}/{device.pci_address}"))
    ]


def drm_presence(host: Host) -> Presence:
    devices = unclaimed_drm_devices(host)
    if isinstance(devices, Absent):
        return Presence([], devices)
    detail = "no further device with a render or accel node in /sys/class/drm or /sys/class/accel"
    return Presence([], None if devices else Absent(Reason.UNSUPPORTED, detail))

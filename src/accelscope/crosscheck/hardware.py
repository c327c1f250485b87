"""Whether the cards that were read are real."""

from __future__ import annotations

import os
from collections.abc import Sequence

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.vendors.catalog import VENDORS


def why_not_on_hardware(cards: Sequence[Accelerator], host: Host) -> str | None:
    """A host root is only a folder, so the running kernel must list each card as well."""
    if not cards:
        return "there is no card"
    kernel = Host()
    for card in cards:
        if not isinstance(card.bus_address, str):
            return f"{card.id} has no PCI address"
        path = f"{DEVICES}/{card.bus_address}/vendor"
        if kernel.integer(path) != _vendor_id(card) or not _is_in_sysfs(path):
            return f"the running kernel lists no {card.manufacturer} device at {card.bus_address}"
        if not _is_in_sysfs(host.path(path)):
            return "the host root's /sys is not the kernel's"
    return None


def _vendor_id(card: Accelerator) -> int | None:
    known = next((each.pci_vendor for each in VENDORS if each.name == card.manufacturer), None)
    if isinstance(card.pci_id, Absent) or (known and card.driver != "amdxdna"):
        return known
    return int(card.pci_id.partition(":")[0], 16)  # Its maker was told from this very id.


def _is_in_sysfs(path: str) -> bool:
    """A folder of plain files can be mounted over /sys."""
    mounts = Host().text("/proc/self/mountinfo")
    try:
        device = os.stat(path).st_dev
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    lines = () if isinstance(mounts, Absent) else mounts.split("\n")
    return any(line.split()[2:3] == [number] and " - sysfs " in line for line in lines)

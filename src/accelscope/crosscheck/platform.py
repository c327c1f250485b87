"""Tells whether the cards that were read are real hardware, and under which kernel.

A host root is only a folder, and a library can be replaced. So every answer here comes from the
running kernel.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES
from accelscope.host.procfs import stat_of
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.vendors.catalog import NVIDIA, VENDORS

LINUX = "Linux"
_GVISOR_VERSION = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # What its uname gives on every host.
_NVIDIA_CONTROL = os.makedev(195, 255)
_MISC_MAJOR = 10


class Platform(NamedTuple):
    """gVisor or WSL: a kernel that exposes NVIDIA cards through a device node, with no PCI bus."""

    name: str
    node: str
    number: int | None  # None if the kernel has no such device.


def running_platform() -> Platform | None:
    """Detects gVisor or WSL. Returns None on an ordinary Linux kernel."""
    kernel = os.uname()
    if kernel.version == _GVISOR_VERSION or kernel.release.endswith("-gvisor"):
        return Platform("gVisor", "/dev/nvidiactl", _NVIDIA_CONTROL)
    if "microsoft" in kernel.release.lower():
        return Platform("WSL", "/dev/dxg", _misc_number("dxg"))
    return None


def why_not_on_hardware(
    cards: Sequence[Accelerator], host: Host, platform: Platform | None
) -> str | None:
    """Says why a card may not be real, or returns None if the kernel confirms every card.

    Call it while the workers that read the cards are running, and before any other child starts.
    """
    if not cards:
        return "there is no card"
    for card in cards:
        why = _why_not_on_bus(card, host)
        if why and platform and card.manufacturer == NVIDIA.name:
            why = _why_not_passed_through(host, platform)
        if why:
            return why
    return None


def _why_not_on_bus(card: Accelerator, host: Host) -> str | None:
    if not isinstance(card.bus_address, str):
        return f"{card.id} has no PCI address"
    path = f"{DEVICES}/{card.bus_address}/vendor"
    if Host().integer(path) != _vendor_id(card) or not _is_in_sysfs(path):
        return f"the running kernel lists no {card.manufacturer} device at {card.bus_address}"
    if not _is_in_sysfs(host.path(path)):
        return "the host root's /sys is not the kernel's"
    return None


def _why_not_passed_through(host: Host, platform: Platform) -> str | None:
    """Checks that the platform's device node opens, and that a worker process has it open."""
    if host.root:
        return f"under {platform.name}, a card counts only without a host root"
    try:
        if not _is_device(platform.node, platform.number):
            return f"{platform.node} is not {platform.name}'s device for cards"
        # Anyone can make the node, but it opens only with a driver behind it.
        os.close(os.open(platform.node, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        return f"{platform.name} passes no card through ({platform.node}: {error.strerror})"
    if not any(_holds(pid, platform) for pid in _descendants()):
        return f"the library that was read does not use {platform.node}"
    return None


def _is_device(path: str, number: int | None) -> bool:
    found = os.stat(path)
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == number


def _misc_number(name: str) -> int | None:
    text = Host().text("/proc/misc")
    rows = () if isinstance(text, Absent) else map(str.split, text.split("\n"))
    return next((os.makedev(_MISC_MAJOR, int(row[0])) for row in rows if row[1:] == [name]), None)


def _descendants() -> list[str]:
    kernel, children = Host(), dict[str, list[str]]()
    for pid in filter(str.isdecimal, kernel.names("/proc")):
        if stat := stat_of(kernel, pid):
            children.setdefault(str(stat.parent), []).append(pid)
    found = children.pop(str(os.getpid()), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _holds(pid: str, platform: Platform) -> bool:
    kernel = Host()
    for path in (f"/proc/{pid}/fd/{number}" for number in kernel.names(f"/proc/{pid}/fd")):
        with contextlib.suppress(OSError):  # Check the link first: stat hangs on dead NFS.
            if kernel.link(path) == platform.node and _is_device(path, platform.number):
                return True
    return False


def _vendor_id(card: Accelerator) -> int | None:
    known = next((each.pci_vendor for each in VENDORS if each.name == card.manufacturer), None)
    if isinstance(card.pci_id, Absent) or (known and card.driver != "amdxdna"):
        return known
    return int(card.pci_id.partition(":")[0], 16)  # The vendor was derived from this same id.


def _is_in_sysfs(path: str) -> bool:
    """Whether the path is on a real sysfs. A folder of plain files can be mounted over /sys."""
    mounts = Host().text("/proc/self/mountinfo")
    try:
        device = os.stat(path).st_dev
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    lines = () if isinstance(mounts, Absent) else mounts.split("\n")
    return any(line.split()[2:3] == [number] and " - sysfs " in line for line in lines)

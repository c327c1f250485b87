"""Works out which pid namespace a vendor's driver uses for the pids that it reports."""

from __future__ import annotations

import re

from accelscope.attribution.namespaces import Numbering
from accelscope.host.files import Host
from accelscope.vendors.catalog import NVIDIA, Vendor

_KFD = "/dev/kfd"


def numbering_of(vendor: Vendor | None, driver_version: object, host: Host) -> Numbering:
    """Returns whether the driver's pids are the host's, the calling process's, or unknown."""
    if vendor is None or _KFD in vendor.nodes:  # DRM and KFD always give the host's pids.
        return Numbering.HOSTS
    if vendor is NVIDIA:
        return _of_nvidia(driver_version, host)
    return Numbering.CALLERS if vendor.gives_callers_pids else Numbering.UNKNOWN


def _of_nvidia(version: object, host: Host) -> Numbering:
    """Works out NVIDIA's pid namespace from the driver's version.

    The open kernel module calls pid_vnr, which gives the caller's pids, from 535.113.01 on and in
    the later Vulkan betas 535.43.x.
    """
    if host.exists("/dev/dxg"):  # WSL, where another driver makes the list.
        return Numbering.UNKNOWN
    found = isinstance(version, str) and re.match(r"([0-9]{1,6})\.([0-9]{1,6})", version)
    if not found or (release := (int(found[1]), int(found[2]))) == (535, 43):
        return Numbering.UNKNOWN
    if release < (535, 113):
        return Numbering.HOSTS
    banner = host.text("/proc/driver/nvidia/version")
    is_closed = isinstance(banner, str) and "Open Kernel Module" not in banner
    return Numbering.UNKNOWN if is_closed else Numbering.CALLERS

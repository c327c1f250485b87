"""Finds a Jetson's integrated GPU in sysfs."""

from __future__ import annotations

import os

from accelscope.host.files import Host
from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent
from accelscope.model.tuples import NamedTuple

_DEVFREQ = "/sys/class/devfreq"
_THOR_CLOCK = f"{_DEVFREQ}/gpu-gpc-0"
_LINKS = ("/sys/devices/platform/gpu.0", "/sys/devices/gpu.0")  # Made by the nvgpu driver.
# Keyed by the end of the device tree's `compatible`, such as nvidia,ga10b or nvidia,tegra210-gm20b.
_CHIPS = {
    "gk20a": "Tegra K1",
    "gm20b": "Tegra X1",
    "gp10b": "Tegra X2",
    "gv11b": "Xavier",
    "ga10b": "Orin",
}


class JetsonGpu(NamedTuple):
    """A Jetson GPU's name and its folders in sysfs."""

    name: str
    folder: str  # The device's folder, which has the file `load`.
    clock_folder: str | None
    bus_address: str | None = None  # Only Thor's GPU is a PCI device.


def find_gpu(host: Host) -> JetsonGpu | None:
    """Returns the integrated GPU, or None if this machine is not a Jetson with NVIDIA's driver."""
    clocks = [f"{_DEVFREQ}/{name}" for name in host.names(_DEVFREQ)]
    if _THOR_CLOCK in clocks:
        folder = f"{_THOR_CLOCK}/device"
        address = normal_address(os.path.basename(host.resolve(folder)))
        return JetsonGpu("NVIDIA Thor", folder, _THOR_CLOCK, address)
    for folder in (*_LINKS, *(f"{clock}/device" for clock in clocks)):
        # Under nouveau there is no such file, and the DRM backend reads the GPU.
        if not host.exists(f"{folder}/load"):
            continue
        if (chip := _chip(host, folder)) or folder in _LINKS:
            own = [f"{folder}/devfreq/{name}" for name in host.names(f"{folder}/devfreq")]
            own += [c for c in clocks if host.resolve(f"{c}/device") == host.resolve(folder)]
            return JetsonGpu(f"NVIDIA {chip or 'Tegra'}", folder, next(iter(own), None))
    return None


def _chip(host: Host, folder: str) -> str | None:
    compatible = host.text(f"{folder}/of_node/compatible")
    for entry in () if isinstance(compatible, Absent) else compatible.split("\0"):
        for chip, name in _CHIPS.items():
            if entry.startswith("nvidia,") and entry.endswith(chip):
                return name
    return None

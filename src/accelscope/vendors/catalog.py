"""Every backend, as data. Nothing here loads a vendor's code."""

from __future__ import annotations

from typing import NamedTuple

DISPLAY, PROCESSOR, ACCELERATOR = 0x03, 0x0B, 0x12  # PCI base classes.


class Vendor(NamedTuple):
    name: str  # The backend's name, the manufacturer in JSON, and the folder beside this file.
    title: str
    pci_vendor: int
    kernel_drivers: tuple[str, ...]
    nodes: tuple[str, ...]  # A process that uses a card holds a file with one of these prefixes.
    sonames: tuple[str, ...]
    directories: tuple[str, ...]  # Tried after the loader's own path; may start with a $VARIABLE.
    install: str  # What brings the library.
    pci_classes: tuple[int, ...] = (DISPLAY, PROCESSOR, ACCELERATOR)

    @property
    def module(self) -> str:
        return f"accelscope.vendors.{self.name}.monitor"


NVIDIA = Vendor(
    name="nvidia",
    title="NVIDIA",
    pci_vendor=0x10DE,
    kernel_drivers=("nvidia",),
    nodes=("/dev/nvidia", "/dev/dxg"),
    sonames=("libnvidia-ml.so.1", "libnvidia-ml.so"),
    directories=("/usr/lib/wsl/lib",),
    install="the NVIDIA driver's utilities; in a container, the NVIDIA Container Toolkit",
    pci_classes=(DISPLAY,),
)

VENDORS = (NVIDIA,)

# The kernel's own interface. It reads every DRM and accel device that no vendor above claims.
DRM_BACKEND = "drm"
DRM_MODULE = "accelscope.vendors.generic"

# Names that a user may ask for, whether or not this machine has such a card.
MANUFACTURERS = (
    *("nvidia", "amd", "intel", "thead", "hygon", "metax", "iluvatar", "mthreads"),
    *("cambricon", "ascend", "arm", "broadcom", "qualcomm"),
)

"""An amdgpu card is a DRM device."""

from __future__ import annotations

from accelscope.drm.devices import DrmDevice, discover
from accelscope.drm.monitor import DrmDriver
from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.reading import Answers, Driver
from accelscope.vendors.catalog import AMD
from accelscope.vendors.presence import claimant


def open_driver(host: Host, answers: Answers) -> Driver:
    return DrmDriver(host, _devices)


def _devices(host: Host) -> list[DrmDevice] | Absent:
    devices = discover(host)
    if isinstance(devices, Absent):
        return devices
    return [device for device in devices if claimant(host, device) is AMD]

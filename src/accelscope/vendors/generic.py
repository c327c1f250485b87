"""Opens the generic DRM backend, which reads every DRM and accel device that no vendor claims."""

from __future__ import annotations

from accelscope.drm.driver import DrmDriver
from accelscope.host.files import Host
from accelscope.model.reading import CallLog, Driver
from accelscope.vendors.presence import unclaimed_drm_devices


def open_driver(host: Host, answers: CallLog) -> Driver:
    return DrmDriver(host, unclaimed_drm_devices)

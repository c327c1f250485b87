"""Opens NVIDIA's driver: the default NVML dialect, plus the figures that only NVIDIA has."""

from __future__ import annotations

from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.reading import CallLog, Driver
from accelscope.vendors.catalog import NVIDIA
from accelscope.vendors.common.nvml.dialect import Dialect
from accelscope.vendors.common.nvml.driver import open_nvml
from accelscope.vendors.nvidia.details import card_details, extra_figures


def open_driver(host: Host, answers: CallLog) -> Driver | Absent:
    return open_nvml(
        Dialect(NVIDIA, details=card_details, extra_figures=extra_figures), host, answers
    )

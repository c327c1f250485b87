"""Opens T-Head's HGML library, which is a copy of NVML with the prefix `hgml`."""

from __future__ import annotations

from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.reading import CallLog, Driver
from accelscope.vendors.catalog import THEAD
from accelscope.vendors.common.nvml.dialect import Dialect, nvml_names
from accelscope.vendors.common.nvml.driver import open_nvml
from accelscope.vendors.thead import abi

HGML = Dialect(
    THEAD,
    prefix="hgml",
    needs=("libuki.so",),
    symbols=abi.SYMBOLS,
    unreliable=nvml_names("DeviceGetTemperatureV"),
    handle=abi.Device,
    pci_info=abi.PciInfo,
    throttle_reasons=abi.THROTTLE_REASONS,
    is_imitated=False,
    has_unified_parts=False,
    ring_seconds=0,
    stale_sample_hides_all=True,
    empty_slot_may_refuse=True,
    link_from_sysfs=True,
    negative_temperature_is_absent=True,
    absent_at_zero=("power_usage_watts", "power_limit_watts", "temperature_celsius"),
)


def open_driver(host: Host, answers: CallLog) -> Driver | Absent:
    return open_nvml(HGML, host, answers)

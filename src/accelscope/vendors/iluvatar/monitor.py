"""ixml exports a part of NVML under NVML's own names, and a few calls of its own."""

from __future__ import annotations

from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.reading import Answers, Driver
from accelscope.vendors.catalog import ILUVATAR
from accelscope.vendors.iluvatar import abi
from accelscope.vendors.iluvatar.health import health_figures
from accelscope.vendors.iluvatar.rows import fill_rows_of_any_size
from accelscope.vendors.nvml.dialect import Dialect, nvml_names
from accelscope.vendors.nvml.driver import open_nvml

IXML = Dialect(
    ILUVATAR,
    symbols=abi.SYMBOLS,
    # The header wants the version 2 where NVML wants a version word, and names no code for it.
    unreliable=nvml_names("DeviceGetMemoryInfo_v2"),
    throttle_reasons={},  # The header names no bit.
    is_imitated=False,
    has_unified_parts=False,
    has_engines=False,
    samples_confirmed=False,
    link_from_sysfs=True,
    # One chip of a board has no power reading, and older drivers give a fanless card 0 percent.
    absent_at_zero=(
        *("power_usage_watts", "power_limit_watts", "fan_percent", "temperature_celsius"),
        *("cores_clock_max_megahertz", "memory_clock_megahertz", "memory_clock_max_megahertz"),
    ),
    # The header says milliwatts, and the vendor's exporter shows watts.
    watts_below=1000,
    health=health_figures,
    fill_processes=fill_rows_of_any_size,
)


def open_driver(host: Host, answers: Answers) -> Driver | Absent:
    return open_nvml(IXML, host, answers)

"""Completes an AMD card's generic DRM reading from amdgpu's gpu_metrics and pp_dpm files.

It adds energy, throttle reasons, clocks, the PCIe link and health. See
Documentation/gpu/amdgpu/thermal.rst.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from accelscope.drm.devices import DrmDevice
from accelscope.drm.figures import LOAD, explain_amd_error
from accelscope.drm.hwmon import Hwmon
from accelscope.drm.identity import pci_id
from accelscope.host.files import Host, LoggingHost, read_bytes, why_failed
from accelscope.host.pci import upstream_port
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import health_report
from accelscope.model.reading import PENDING, Figures
from accelscope.vendors.amd.chips import has_pcie_switch, is_instinct
from accelscope.vendors.amd.health import ECC, health_figures
from accelscope.vendors.amd.link import link_levels, saves_power, slot_link
from accelscope.vendors.amd.metrics import Metrics, metrics_figures, parse_metrics
from accelscope.vendors.amd.throttling import throttle_reasons

_LEVEL = re.compile(r"^(?:[0-9]+|S): *([0-9]{1,6}) ?mhz *(\*?)", re.IGNORECASE | re.MULTILINE)
_TABLES = {"cores": "pp_dpm_sclk", "memory": "pp_dpm_mclk"}
_ONLY_IN_METRICS = ("energy_joules", "throttle_reasons")
_TOP_CLOCKS = tuple(f"{part}_clock_max_megahertz" for part in _TABLES)
_TRAFFIC = dict.fromkeys(
    ("pcie_receive_bytes_per_second", "pcie_transmit_bytes_per_second"),
    Absent(Reason.UNSUPPORTED, "amdgpu's pcie_bw counts packets, and not their bytes"),
)


class CompletedFigures(NamedTuple):
    """A card's figures, with what the driver needs to know about gpu_metrics and the link."""

    figures: Figures
    metrics: Metrics | None = None  # The baseline of the next reading's throttle counters.
    link_saves_power: bool = False


def complete_figures(
    host: LoggingHost,
    device: DrmDevice,
    known: Figures,
    sleeping: Absent | None,
    before: Metrics | None,
) -> CompletedFigures:
    """Fills in what `known` lacks from gpu_metrics and the pp_dpm files, and adds the health.

    Only a missing or unsupported figure is filled in. A failed read stays a failure.
    """
    figures, folder = known | _TRAFFIC, device.folder
    if sleeping:
        figures |= dict.fromkeys((*_ONLY_IN_METRICS, *ECC, *_TOP_CLOCKS), sleeping)
        return CompletedFigures(figures | health_report((), sleeping))
    device_id = pci_id(host, device, "device")
    metrics = _metrics(host, f"{folder}/gpu_metrics")
    if isinstance(metrics, Absent):
        from_metrics: Figures = dict.fromkeys(_ONLY_IN_METRICS, metrics)
    else:

        def thermometer(label: str) -> tuple[float | Absent, float | Absent]:
            return Hwmon(host, folder, device.driver).temperature_and_limit(label)

        reasons = throttle_reasons(metrics, before, None if is_instinct(device_id) else thermometer)
        from_metrics = metrics_figures(metrics) | {"throttle_reasons": reasons}
    sources = (
        from_metrics,
        *(clock_figures(part, host.text(f"{folder}/{file}")) for part, file in _TABLES.items()),
    )
    for source in sources:
        for name, value in source.items():
            if name not in figures or (_is_lacking(figures[name]) and not _is_lacking(value)):
                figures[name] = explain_amd_error(value)

    levels = link_levels(host.text(f"{folder}/pp_dpm_pcie"))
    if has_pcie_switch(device_id) and not upstream_port(host, folder):
        figures |= slot_link(levels, from_metrics)
    figures |= health_figures(host, folder, _is_resetting(host, folder, known[LOAD]))
    return CompletedFigures(
        figures,
        None if isinstance(metrics, Absent) else metrics,
        saves_power(levels, figures["pcie_width_lanes"]),
    )


def clock_figures(part: str, table: str | Absent) -> Figures:
    """Parses the current and the highest clock from a pp_dpm table.

    Each line is a level, such as `1: 800Mhz *`. The star marks the current level, and level S is
    deep sleep.
    """
    levels = [] if isinstance(table, Absent) else _LEVEL.findall(table)
    if not levels:
        none = Absent(Reason.UNSUPPORTED, f"the driver lists no level of the {part} clock")
        return {f"{part}_clock_max_megahertz": table if isinstance(table, Absent) else none}
    current = {f"{part}_clock_megahertz": int(clock) for clock, star in levels if star}
    return current | {f"{part}_clock_max_megahertz": max(int(clock) for clock, _ in levels)}


def _is_resetting(host: Host, folder: str, load: object) -> bool:
    """Tells whether the card is being reset: it is awake, yet reads are refused (amdgpu_pm.c).

    The file is read again, because the card may have been waking up when `load` was read.
    """

    def is_refused(value: object) -> bool:
        return isinstance(value, Absent) and value.reason is Reason.SUSPENDED

    def is_awake() -> bool:
        return host.text(f"{folder}/power/runtime_status") in ("active", "unsupported")

    return (
        is_refused(load)
        and is_awake()
        and is_refused(explain_amd_error(host.integer(f"{folder}/gpu_busy_percent")))
        and is_awake()
    )


def _metrics(host: LoggingHost, path: str) -> Metrics | Absent:
    host.answers[path] = PENDING
    try:
        metrics = parse_metrics(read_bytes(host.path(path)))
    except OSError as error:
        metrics = why_failed(path, error)
    failed = isinstance(metrics, Absent) and metrics.detail.removeprefix(f"{path}: ")
    host.answers[path] = failed or "ok"
    return metrics


def _is_lacking(value: object) -> bool:
    return isinstance(value, Absent) and value.reason is Reason.UNSUPPORTED

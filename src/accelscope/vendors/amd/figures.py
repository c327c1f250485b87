"""What amdgpu offers beyond hwmon (Documentation/gpu/amdgpu/thermal.rst and ras.rst)."""

from __future__ import annotations

import re

from accelscope.drm.figures import amd_refusal
from accelscope.host.files import NotingHost, read_bytes, why_failed
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, Figures
from accelscope.vendors.amd.metrics import parse_metrics

_LEVEL = re.compile(r"^(?:[0-9]+|S): *([0-9]{1,6}) ?mhz *(\*?)", re.IGNORECASE | re.MULTILINE)
_TABLES = {"cores": "pp_dpm_sclk", "memory": "pp_dpm_mclk"}
_ONLY_IN_METRICS = ("energy_joules", "throttle_reasons")
_HEALTH = ("ecc_corrected_errors", "ecc_uncorrected_errors", "unhealthy")
_TOP_CLOCKS = tuple(f"{part}_clock_max_megahertz" for part in _TABLES)
_TRAFFIC = dict.fromkeys(
    ("pcie_receive_bytes_per_second", "pcie_transmit_bytes_per_second"),
    Absent(Reason.UNSUPPORTED, "amdgpu's pcie_bw counts packets, and not their bytes"),
)


def completed(host: NotingHost, folder: str, known: Figures, sleeping: Absent | None) -> Figures:
    """`known`, with what it lacks. A source that failed is not papered over with another."""
    if sleeping:
        return (
            known | _TRAFFIC | dict.fromkeys((*_ONLY_IN_METRICS, *_HEALTH, *_TOP_CLOCKS), sleeping)
        )
    figures = known | _TRAFFIC
    sources = (
        _metrics(host, f"{folder}/gpu_metrics"),
        *(clock_figures(part, host.text(f"{folder}/{file}")) for part, file in _TABLES.items()),
        health_figures(host.text(f"{folder}/ras/umc_err_count")),
    )
    for source in sources:
        for name, value in source.items():
            if name not in figures or (_is_lacking(figures[name]) and not _is_lacking(value)):
                figures[name] = amd_refusal(value)
    return figures


def clock_figures(part: str, table: str | Absent) -> Figures:
    """A line is a level, such as `1: 800Mhz *`. The star marks the current one; S is deep sleep."""
    levels = [] if isinstance(table, Absent) else _LEVEL.findall(table)
    if not levels:
        none = Absent(Reason.UNSUPPORTED, f"the driver lists no level of the {part} clock")
        return {f"{part}_clock_max_megahertz": table if isinstance(table, Absent) else none}
    current = {f"{part}_clock_megahertz": int(clock) for clock, star in levels if star}
    return current | {f"{part}_clock_max_megahertz": max(int(clock) for clock, _ in levels)}


def health_figures(text: str | Absent) -> Figures:
    """A card without the file has no RAS: it is unknown, not healthy."""
    if isinstance(text, Absent):
        return dict.fromkeys(_HEALTH, text)
    counts = dict(re.findall(r"(?m)^(ue|ce): ([0-9]{1,20})\s*$", text))
    if len(counts) < 2:  # "Query currently inaccessible", while the card recovers.
        why = Absent(Reason.DRIVER_ERROR, f"ras/umc_err_count reads {text[:40]!r}")
        return dict.fromkeys(_HEALTH, why)
    corrected, uncorrected = int(counts["ce"]), int(counts["ue"])
    return dict(zip(_HEALTH, (corrected, uncorrected, uncorrected > 0), strict=True))


def _metrics(host: NotingHost, path: str) -> Figures:
    host.answers[path] = PENDING
    try:
        figures = parse_metrics(read_bytes(host.path(path)))
    except OSError as error:
        figures = why_failed(path, error)
    if isinstance(figures, Absent):
        host.answers[path] = figures.detail.removeprefix(f"{path}: ")
        return dict.fromkeys(_ONLY_IN_METRICS, figures)
    host.answers[path] = "ok"
    return figures


def _is_lacking(value: object) -> bool:
    return isinstance(value, Absent) and value.reason is Reason.UNSUPPORTED

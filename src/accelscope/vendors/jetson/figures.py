"""A Jetson GPU's figures, from the files that tegrastats and jetson-stats read."""

from __future__ import annotations

from collections.abc import Iterator

from accelscope.drm.memory import unified_memory
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures
from accelscope.native.library import scaled
from accelscope.vendors.jetson.device import JetsonGpu

_THERMAL, _HWMON, _IIO = "/sys/class/thermal", "/sys/class/hwmon", "/sys/bus/iio/devices"
_ZONES = ("gpu-thermal", "gpu-therm")
_SENSOR_OFF_CELSIUS = -256
_GPU_RAILS = ("GPU", "VDD_GPU", "VDD_SYS_GPU", "POM_5V_GPU")
_CHANNELS = 3  # Of an INA3221. hwmon counts them from 1, and the older IIO driver from 0.
_NO_CLOCK = Absent(Reason.UNSUPPORTED, "the GPU has no devfreq folder")


def gpu_figures(host: Host, gpu: JetsonGpu) -> Figures:
    def clock(name: str) -> float | Absent:
        hertz = host.integer(f"{gpu.clock_folder}/{name}") if gpu.clock_folder else _NO_CLOCK
        return scaled(hertz, 1e6)

    return {
        **unified_memory(),
        "cores_utilization_percent": scaled(host.integer(f"{gpu.folder}/load"), 10),
        "cores_clock_megahertz": clock("cur_freq"),
        "cores_clock_max_megahertz": clock("max_freq"),
        "temperature_celsius": _temperature(host),
        "power_usage_watts": _power(host),
    }


def _temperature(host: Host) -> float | Absent:
    for name in host.names(_THERMAL):
        kind = host.text(f"{_THERMAL}/{name}/type") if name.startswith("thermal_zone") else None
        if isinstance(kind, str) and kind.lower() in _ZONES:
            celsius = scaled(host.integer(f"{_THERMAL}/{name}/temp"), 1000)
            if celsius == _SENSOR_OFF_CELSIUS:
                return Absent(Reason.SUSPENDED, "the GPU's sensor is powered down")
            return celsius
    return Absent(Reason.UNSUPPORTED, "no thermal zone is the GPU's")


def _power(host: Host) -> float | Absent:
    detail = "no power rail is the GPU's"
    for label, folder, channel in _rails(host):
        if label not in _GPU_RAILS:
            if "GPU" in label:
                detail = f"the rail {label} feeds other parts of the module too"
        elif folder.startswith(_IIO):
            return scaled(host.integer(f"{folder}/in_power{channel}_input"), 1000)
        else:
            millivolts = host.integer(f"{folder}/in{channel}_input")
            milliamps = host.integer(f"{folder}/curr{channel}_input")
            if isinstance(millivolts, Absent):
                return millivolts
            return milliamps if isinstance(milliamps, Absent) else millivolts * milliamps / 1e6
    return Absent(Reason.UNSUPPORTED, detail)


def _rails(host: Host) -> Iterator[tuple[str, str, int]]:
    """Each power monitor channel's label, folder and number."""
    for parent, pattern, first in ((_HWMON, "in{}_label", 1), (_IIO, "rail_name_{}", 0)):
        for name in host.names(parent):
            for channel in range(first, first + _CHANNELS):
                path = f"{parent}/{name}/{pattern.format(channel)}"
                if host.exists(path) and isinstance(label := host.text(path), str):
                    yield label, f"{parent}/{name}", channel

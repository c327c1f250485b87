"""Reads a Jetson's GPU from sysfs, and from NVML where NVML supports it.

On a Jetson this module replaces NVIDIA's usual backend. The sysfs files are those that tegrastats
and jetson-stats read.
"""

from __future__ import annotations

from collections.abc import Iterator

from accelscope.drm.figures import unified_memory
from accelscope.host.files import Host, LoggingHost
from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.reading import CallLog, CardReading, CardRequest, Driver, Figures, unread
from accelscope.vendors.catalog import NVIDIA
from accelscope.vendors.common.library import scaled
from accelscope.vendors.jetson.device import JetsonGpu, find_gpu
from accelscope.vendors.nvidia import driver as nvidia
from accelscope.vendors.presence import cards_on_bus

_THERMAL, _HWMON, _IIO = "/sys/class/thermal", "/sys/class/hwmon", "/sys/bus/iio/devices"
_ZONES = ("gpu-thermal", "gpu-therm")
_SENSOR_OFF_CELSIUS = -256
_GPU_RAILS = ("GPU", "VDD_GPU", "VDD_SYS_GPU", "POM_5V_GPU")
_CHANNELS = 3  # Of an INA3221. hwmon counts them from 1, and the older IIO driver from 0.
_NO_CLOCK = Absent(Reason.UNSUPPORTED, "the GPU has no devfreq folder")
_IN_SYSFS = "jetson"  # The GPU's key where NVML does not list it.
_NO_PROCESSES = Absent(Reason.UNSUPPORTED, "the Jetson's driver does not list the GPU's processes")
_NOT_LISTED = Absent(Reason.DRIVER_ERROR, "NVML listed no cards when it was first asked")


def gpu_figures(host: Host, gpu: JetsonGpu) -> Figures:
    """Reads the GPU's utilization, clocks, temperature and power from sysfs."""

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
    """Yields the label, folder and number of each power monitor channel."""
    for parent, pattern, first in ((_HWMON, "in{}_label", 1), (_IIO, "rail_name_{}", 0)):
        for name in host.names(parent):
            for channel in range(first, first + _CHANNELS):
                path = f"{parent}/{name}/{pattern.format(channel)}"
                if host.exists(path) and isinstance(label := host.text(path), str):
                    yield label, f"{parent}/{name}", channel


def open_driver(host: Host, answers: CallLog) -> Driver | Absent:
    nvml, gpu = nvidia.open_driver(host, answers), find_gpu(host)
    return JetsonDriver(host, gpu, nvml) if gpu else nvml


class JetsonDriver:
    """The `Driver` for a Jetson. Discrete cards on the same board are read through NVML only."""

    def __init__(self, host: Host, gpu: JetsonGpu, nvml: Driver | Absent) -> None:
        self._host = host
        self._gpu = gpu
        self._nvml = nvml
        on_bus = cards_on_bus(NVIDIA, host)
        self._discrete = [card.address for card in on_bus if card.address != gpu.bus_address]

    def cards(self) -> list[str] | Absent:
        keys = self._nvml if isinstance(self._nvml, Absent) else self._nvml.cards()
        if isinstance(keys, Absent):
            return [_IN_SYSFS, *self._discrete]
        return keys if len(keys) > len(self._discrete) else [*keys, _IN_SYSFS]

    def close(self) -> None:
        if not isinstance(self._nvml, Absent):
            self._nvml.close()

    def read(self, request: CardRequest) -> CardReading:
        if request.card == _IN_SYSFS:
            request.identify(self._identity())
            return self._with_sysfs_figures(request, CardReading({}, _NO_PROCESSES))
        if request.card in self._discrete:
            request.identify({"bus_address": request.card})
        if isinstance(self._nvml, Absent):
            return unread(self._nvml)
        if request.card in self._discrete:
            return unread(_NOT_LISTED)
        identity: Figures = {}

        def identify(fields: Figures) -> None:
            identity.update(fields)
            request.identify(fields)

        reading = self._nvml.read(request._replace(identify=identify))
        is_discrete = identity.get("bus_address") in self._discrete
        if reading.foreign or is_discrete or (reading.fault and self._discrete):
            return reading
        if reading.fault:
            if reading.fault.reason in (Reason.DEVICE_LOST, Reason.SUSPENDED):
                return reading
            reading = CardReading({}, reading.fault)
        own = self._identity().items()
        request.identify({key: text for key, text in own if not isinstance(identity.get(key), str)})
        return self._with_sysfs_figures(request, reading)

    def _identity(self) -> Figures:
        address = self._gpu.bus_address
        return {"name": self._gpu.name, **({"bus_address": address} if address else {})}

    def _with_sysfs_figures(self, request: CardRequest, reading: CardReading) -> CardReading:
        """Adds the figures from sysfs to a reading. A value from sysfs replaces NVML's."""
        figures = dict(reading.figures)
        for name, value in gpu_figures(LoggingHost(self._host, request.answers), self._gpu).items():
            if not isinstance(value, Absent) or _is_not_offered(figures.get(name)):
                figures[name] = value
        # Before Thor, NVML has not been seen to list a process, so its empty list proves nothing.
        if reading.processes == [] and not self._gpu.bus_address:
            return CardReading(figures, _NO_PROCESSES, baseline=reading.baseline)
        return reading._replace(figures=figures)


def _is_not_offered(figure: object) -> bool:
    if isinstance(figure, Absent):
        return figure.reason in NOT_OFFERED
    return figure is None

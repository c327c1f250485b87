"""Reads a DRM device's memory, utilization, clocks, sensors and PCIe link from sysfs.

Each kernel driver has different files. `_BY_DRIVER` picks the method that reads them.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from typing import NamedTuple

from accelscope.drm.devices import DrmDevice
from accelscope.drm.fdinfo import quantity
from accelscope.drm.hwmon import ENERGY, MICRO, SENSOR_FIGURES, Hwmon, Sensor, divided
from accelscope.drm.intel_memory import device_regions
from accelscope.drm.rates import NO_BASELINE, SECOND_NS, Clock, CounterSample, per_second
from accelscope.host.files import Host
from accelscope.host.pci import link_figures, upstream_port
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import CallLog, Figures

DEDICATED, UNIFIED = "dedicated", "unified"
_NONE_OF_ITS_OWN = Absent(Reason.UNSUPPORTED, "the device has no memory of its own")
_NEEDS_PERFMON = Absent(
    Reason.PERMISSION, "the driver counts used memory only for root, or with CAP_PERFMON"
)

LOAD = "cores_utilization_percent"
_CLOCK, _TOP_CLOCK = "cores_clock_megahertz", "cores_clock_max_megahertz"
_LINK = ("pcie_generation", "pcie_generation_max", "pcie_width_lanes", "pcie_width_max_lanes")
_AMD_CLOCKS = {
    _CLOCK: Sensor("freq", ("input",), ("sclk",), (1,), can_be_zero=True),
    "memory_clock_megahertz": Sensor("freq", ("input",), ("mclk",), (2,), can_be_zero=True),
}
_AMD_POWER_LIMITS = {
    f"power_limit_{end}_watts": f"power1_cap_{end}" for end in ("default", "min", "max")
}
_INSIDE_THE_CARD = Absent(
    Reason.UNSUPPORTED, "sysfs shows only the link inside the card, and not the slot's"
)
_TURNING_RPM = 100  # A fan at rest can read a few rpm.
_ADRENO = "/sys/bus/platform/drivers/adreno"


def memory_figures(kind: str | Absent, total: int | Absent, used: int | Absent) -> Figures:
    """Builds the memory figures from a total and a used size, rejecting an impossible pair."""
    free: int | Absent
    if isinstance(total, Absent):
        free = total
    elif isinstance(used, Absent):
        free = used
    elif not 0 <= used <= total:
        used = free = Absent(Reason.INVALID_DATA, f"the driver counts {used} of {total} bytes used")
    else:
        free = total - used
    return {
        "memory_kind": kind,
        "memory_total_bytes": total,
        "memory_used_bytes": used,
        "memory_free_bytes": free,
    }


def unified_memory(used: int | Absent = _NONE_OF_ITS_OWN) -> Figures:
    """Builds the memory figures of a device that uses the host's memory."""
    return memory_figures(UNIFIED, _NONE_OF_ITS_OWN, used)


def is_amd_apu(host: Host, device: DrmDevice, is_asleep: bool) -> bool:
    """Tells whether an amdgpu device is an APU.

    An APU's fdinfo looks like a discrete card's, but only an APU has a northbridge voltage sensor.
    """
    if device.driver != "amdgpu":
        return False
    for chip in host.names(f"{device.folder}/hwmon"):
        path = f"{device.folder}/hwmon/{chip}/in1_label"
        if host.exists(path) and (is_asleep or host.text(path) == "vddnb"):
            return True
    return _amd_pools(host, device, is_apu=True) == ["gtt"]  # MI300A.


def amd_memory(host: Host, device: DrmDevice, is_apu: bool) -> Figures:
    """Reads amdgpu's memory files, which does not wake the card."""

    def added(what: str) -> int | Absent:
        total = 0
        for pool in pools:
            size = host.integer(f"{device.folder}/mem_info_{pool}_{what}")
            if isinstance(size, Absent):
                return size
            total += size
        return total

    pools = _amd_pools(host, device, is_apu)
    return memory_figures(UNIFIED if is_apu else DEDICATED, added("total"), added("used"))


def _amd_pools(host: Host, device: DrmDevice, is_apu: bool) -> list[str]:
    if not is_apu:
        return ["vram"]
    has_vram, has_gtt = (
        host.exists(f"{device.folder}/mem_info_{p}_total") for p in ("vram", "gtt")
    )
    return ["gtt"] if has_gtt and not has_vram else ["vram", "gtt"]


def intel_memory(
    host: Host, device: DrmDevice, answers: CallLog, sleeping: Absent | None
) -> Figures:
    """Reads the memory of an i915 or xe device.

    If the query fails, takes the total from cgroups.
    """
    regions = sleeping or device_regions(host, device, answers)
    if isinstance(regions, Absent):
        capacity = _cgroup_capacity(host, device)
        if capacity is None:
            return memory_figures(regions, regions, regions)
        return memory_figures(DEDICATED, capacity, regions)
    if not regions:
        return unified_memory()
    used = sum(region.used_bytes for region in regions)
    total = sum(region.total_bytes for region in regions)
    # The driver itself always uses some memory, so 0 means that the caller lacks permission.
    return memory_figures(DEDICATED, total, _NEEDS_PERFMON if used == 0 else used)


def _cgroup_capacity(host: Host, device: DrmDevice) -> int | None:
    """Reads the device's memory size from dmem.capacity (admin-guide/cgroup-v2.rst).

    A line looks like `drm/0000:03:00.0/vram0 8514437120`.
    """
    text = host.text("/sys/fs/cgroup/dmem.capacity")
    lines = () if isinstance(text, Absent) else text.splitlines()
    prefix = f"drm/{device.pci_address}/vram"
    sizes = [quantity(line.partition(" ")[2]) for line in lines if line.startswith(prefix)]
    known = [size for size in sizes if size is not None]
    return sum(known) if known and known == sizes else None


class DeviceBaseline(NamedTuple):
    """The device counters that one reading saves for the next."""

    energy: tuple[tuple[str, CounterSample], ...] = ()  # By hwmon channel.
    queues: tuple[tuple[str, CounterSample], ...] = ()
    npu_busy: CounterSample | None = None
    npu_load: float | Absent = NO_BASELINE
    is_integrated: bool = False  # If so, the memory query need not be repeated.


class DeviceReader:
    """Takes one reading of a device's figures.

    It omits the utilization if the driver has no figure for the whole device. The caller then sums
    the utilization of the clients.
    """

    def __init__(
        self,
        host: Host,
        device: DrmDevice,
        answers: CallLog,
        clock: Clock,
        sleeping: Absent | None,
        is_apu: bool,
        before: DeviceBaseline,
    ) -> None:
        self._host = host
        self._device = device
        self._answers = answers
        self._clock = clock
        self._sleeping = sleeping
        self._is_apu = is_apu
        self._before = before
        self._hwmon = sleeping or Hwmon(host, device.folder, device.driver)
        self.baseline = DeviceBaseline()
        self.baseline_wait: float | None = None

    def read(self) -> Figures:
        own = _BY_DRIVER.get(self._device.driver or "", DeviceReader._devfreq)
        figures = self._sensors() | self._link() | own(self)
        speed = figures.get("fan_rpm")
        if figures.get("fan_percent") == 0 and isinstance(speed, int) and speed >= _TURNING_RPM:
            detail = f"pwm1 reads 0 while the fan turns at {speed} rpm"
            figures["fan_percent"] = Absent(Reason.UNSUPPORTED, detail)
        if self._device.driver == "amdgpu":
            return {name: explain_amd_error(value) for name, value in figures.items()}
        return figures

    def _sensors(self) -> Figures:
        if isinstance(self._hwmon, Absent):
            has_sensors = self._host.exists(f"{self._device.folder}/hwmon")
            expected = has_sensors or self._device.pci_address is not None
            return dict.fromkeys(SENSOR_FIGURES, self._hwmon) if expected else {}
        figures = self._hwmon.figures()
        counters = list(self._hwmon.measurements(ENERGY))
        energy = counters[0][1]
        figures["energy_joules"] = divided(energy, MICRO)
        power = figures["power_usage_watts"]
        if not (isinstance(power, Absent) and power.reason is Reason.UNSUPPORTED):
            return figures
        if not isinstance(energy, Absent):
            figures["power_usage_watts"] = self._power_from(counters)
        elif energy.reason is not Reason.UNSUPPORTED:
            figures["power_usage_watts"] = energy
        return figures

    def _power_from(self, counters: list[tuple[str, int | Absent]]) -> float | Absent:
        """Computes power from the most preferred energy counter that has advanced.

        A card that answers never draws 0 W, so a counter that stands still is not measuring.
        """
        now, before = self._clock(), dict(self._before.energy)
        ticks = tuple(
            (name, CounterSample(now, n)) for name, n in counters if not isinstance(n, Absent)
        )
        self.baseline = self.baseline._replace(energy=ticks)
        for channel, tick in ticks:
            if (rate := self._rate(before.get(channel), tick)) != 0:
                return rate if isinstance(rate, Absent) else round(rate / MICRO, 3)
        return Absent(Reason.UNSUPPORTED, "the energy counter has not moved since the last reading")

    def _link(self) -> Figures:
        if self._device.pci_address is None:
            return dict.fromkeys(_LINK, Absent(Reason.UNSUPPORTED, "the device is not on PCI"))
        if self._sleeping:
            return dict.fromkeys(_LINK, self._sleeping)
        figures: Figures = link_figures(self._host, self._device.folder)
        # The link inside an Arc card always reads 2.5 GT/s x1. A virtual machine sees only that.
        if (
            self._device.driver in ("i915", "xe")
            and all(isinstance(value, Absent) or value == 1 for value in figures.values())
            and figures["pcie_width_lanes"] == 1
            and not upstream_port(self._host, self._device.folder)
        ):
            return dict.fromkeys(_LINK, _INSIDE_THE_CARD)
        return figures

    def _amdgpu(self) -> Figures:
        figures = amd_memory(self._host, self._device, self._is_apu)
        figures[LOAD] = self._if_awake("gpu_busy_percent")
        figures["memory_controller_utilization_percent"] = self._if_awake("mem_busy_percent")
        for name, file in _AMD_POWER_LIMITS.items():
            limit = self._hwmon if isinstance(self._hwmon, Absent) else self._hwmon.integer(file)
            if limit == 0 and file != "power1_cap_min":
                limit = Absent(Reason.UNSUPPORTED, f"{file} reads 0")
            figures[name] = divided(limit, MICRO)
        return figures | self._amd_fan_and_clocks()

    def _amd_fan_and_clocks(self) -> Figures:
        if isinstance(self._hwmon, Absent):
            return dict.fromkeys((*_AMD_CLOCKS, "fan_percent"), self._hwmon)
        duty = self._hwmon.integer("pwm1")
        figures: Figures = {n: divided(self._hwmon.read(s), MICRO) for n, s in _AMD_CLOCKS.items()}
        figures["fan_percent"] = duty if isinstance(duty, Absent) else round(100 * duty / 255, 1)
        return figures

    def _i915(self) -> Figures:
        nodes = self._device.folder.rsplit("/", 2)[0]  # The folder is CLASS/NODE/device.
        card = f"{nodes}/{self._device.node('card') or self._device.nodes[0]}"
        return self._intel_memory() | {
            _CLOCK: self._host.integer(f"{card}/gt_act_freq_mhz"),
            _TOP_CLOCK: self._sleeping or self._host.integer(f"{card}/gt_RP0_freq_mhz"),
        }

    def _xe(self) -> Figures:
        return self._intel_memory() | {
            _CLOCK: self._if_awake("tile0/gt0/freq0/act_freq"),
            _TOP_CLOCK: self._if_awake("tile0/gt0/freq0/rp0_freq"),
        }

    def _intel_memory(self) -> Figures:
        if self._before.is_integrated:
            figures = unified_memory()
        else:
            figures = intel_memory(self._host, self._device, self._answers, self._sleeping)
        self.baseline = self.baseline._replace(is_integrated=figures["memory_kind"] == UNIFIED)
        return figures

    def _ivpu(self) -> Figures:
        used = self._host.integer(f"{self._device.folder}/npu_memory_utilization")
        return unified_memory(_since(used, "6.15")) | {
            LOAD: self._npu_load(),
            _CLOCK: self._if_awake("npu_current_frequency_mhz"),
            _TOP_CLOCK: self._if_awake("npu_max_frequency_mhz"),
        }

    def _npu_load(self) -> float | Absent:
        """Computes an Intel NPU's utilization from its busy time.

        Reading the counter delays the submission of jobs, so it is read at most once a second.
        """
        tick, load = self._before.npu_busy, self._before.npu_load
        if tick is None or self._clock() - tick.stamp_ns >= SECOND_NS:
            busy_us = self._host.integer(f"{self._device.folder}/npu_busy_time_us")
            if isinstance(busy_us, Absent):
                return _since(busy_us, "6.11")
            before, tick = tick, CounterSample(self._clock(), busy_us)
            load = _percent(per_second(before, tick), MICRO)
        if isinstance(load, Absent):
            self.baseline_wait = max(1 - (self._clock() - tick.stamp_ns) / SECOND_NS, 0.0)
        self.baseline = self.baseline._replace(npu_busy=tick, npu_load=load)
        return load

    def _v3d(self) -> Figures:
        figures = unified_memory()
        path = f"{self._device.folder}/gpu_stats"
        text = self._host.text(path)
        if isinstance(text, Absent):
            return figures if text.reason is Reason.UNSUPPORTED else figures | {LOAD: text}
        queues = _v3d_queues(text)
        if not queues:
            return figures | {LOAD: Absent(Reason.INVALID_DATA, f"{path} lists no queue")}
        self.baseline = self.baseline._replace(queues=tuple(queues.items()))
        before = dict(self._before.queues)
        loads = [_percent(self._rate(before.get(q), t), SECOND_NS) for q, t in queues.items()]
        known = [load for load in loads if not isinstance(load, Absent)]
        # Do not report 0 while another queue's utilization is unknown.
        unknown = [load for load in loads if isinstance(load, Absent)]
        return figures | {LOAD: unknown[0] if unknown and not any(known) else max(known)}

    def _soc(self) -> Figures:
        return unified_memory() | self._devfreq()

    def _devfreq(self) -> Figures:
        folders = [self._device.folder]
        if (self._device.driver or "").startswith("msm"):  # The DRM nodes belong to the display.
            folders += [f"{_ADRENO}/{name}" for name in self._host.names(_ADRENO)]
        for folder in folders:
            for name in self._host.names(f"{folder}/devfreq"):
                hertz = self._sleeping or self._host.integer(f"{folder}/devfreq/{name}/cur_freq")
                return {_CLOCK: divided(hertz, MICRO)}
        return {}

    def _if_awake(self, file: str) -> int | Absent:
        return self._sleeping or self._host.integer(f"{self._device.folder}/{file}")

    def _rate(self, before: CounterSample | None, now: CounterSample) -> float | Absent:
        rate = per_second(before, now)
        if isinstance(rate, Absent) and self.baseline_wait is None:
            self.baseline_wait = 0.0
        return rate


_BY_DRIVER: dict[str, Callable[[DeviceReader], Figures]] = {
    "amdgpu": DeviceReader._amdgpu,
    "radeon": DeviceReader._amd_fan_and_clocks,
    "i915": DeviceReader._i915,
    "xe": DeviceReader._xe,
    "intel_vpu": DeviceReader._ivpu,
    "v3d": DeviceReader._v3d,
    **dict.fromkeys(
        ("msm", "msm_dpu", "adreno", "panfrost", "panthor", "lima", "etnaviv", "amdxdna"),
        DeviceReader._soc,
    ),
}


def _v3d_queues(text: str) -> dict[str, CounterSample]:
    """Parses v3d's gpu_stats.

    Each row has a queue, the kernel's clock, a job count and busy time.
    """
    queues = {}
    for row in (line.split() for line in text.splitlines()):
        if len(row) >= 4:
            stamp_ns, busy_ns = quantity(row[1]), quantity(row[3])
            if stamp_ns is not None and busy_ns is not None:
                queues[row[0]] = CounterSample(stamp_ns, busy_ns)
    return queues


def _percent(rate: float | Absent, full: int) -> float | Absent:
    return rate if isinstance(rate, Absent) else round(min(100 * rate / full, 100.0), 3)


def _since(value: int | Absent, release: str) -> int | Absent:
    """If a file is missing, add the Linux release that introduced it to the reason."""
    if isinstance(value, Absent) and value.reason is Reason.UNSUPPORTED:
        return Absent(value.reason, f"{value.detail}; it came with Linux {release}")
    return value


def explain_amd_error(value: object) -> object:
    """Turns amdgpu's EPERM or EBUSY into the reason that the card is asleep or being reset.

    A real lack of permission on a file gives EACCES, which is left as it is.
    """
    refusals = (os.strerror(errno.EPERM), os.strerror(errno.EBUSY))
    if isinstance(value, Absent) and any(refusal in value.detail for refusal in refusals):
        path = value.detail.partition(": ")[0]
        return Absent(Reason.SUSPENDED, f"{path}: the card is asleep, or is being reset")
    return value

"""The figures of a device as a whole, driver by driver."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from typing import NamedTuple

from accelscope.drm import memory
from accelscope.drm.devices import DrmDevice
from accelscope.drm.fdinfo import quantity
from accelscope.drm.hwmon import ENERGY, MICRO, SENSOR_FIGURES, Hwmon, Sensor, divided
from accelscope.drm.rates import NO_BASELINE, SECOND_NS, Clock, Tick, per_second
from accelscope.host.files import Host
from accelscope.host.pci import link_figures
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Answers, Figures

LOAD = "cores_utilization_percent"
_CLOCK, _TOP_CLOCK = "cores_clock_megahertz", "cores_clock_max_megahertz"
_LINK = ("pcie_generation", "pcie_generation_max", "pcie_width_lanes", "pcie_width_max_lanes")
_AMD_CLOCKS = {
    _CLOCK: Sensor("freq", ("input",), ("sclk",), (1,)),
    "memory_clock_megahertz": Sensor("freq", ("input",), ("mclk",), (2,)),
}
_ADRENO = "/sys/bus/platform/drivers/adreno"


class Memo(NamedTuple):
    """What one reading of a device leaves for the next."""

    energy: Tick | None = None
    queues: tuple[tuple[str, Tick], ...] = ()
    npu_busy: Tick | None = None
    npu_load: float | Absent = NO_BASELINE
    is_integrated: bool = False  # Then the node need not be opened again.


class DeviceReader:
    """One reading. It leaves the load out where that must be summed from clients."""

    def __init__(
        self,
        host: Host,
        device: DrmDevice,
        answers: Answers,
        clock: Clock,
        sleeping: Absent | None,
        is_apu: bool,
        before: Memo,
    ) -> None:
        self._host = host
        self._device = device
        self._answers = answers
        self._clock = clock
        self._sleeping = sleeping
        self._is_apu = is_apu
        self._before = before
        self._hwmon = sleeping or Hwmon(host, device.folder, device.driver)
        self.memo = Memo()
        self.baseline_wait: float | None = None

    def read(self) -> Figures:
        own = _BY_DRIVER.get(self._device.driver or "", DeviceReader._devfreq)
        figures = self._sensors() | self._link() | own(self)
        if self._device.driver == "amdgpu":
            return {name: amd_refusal(value) for name, value in figures.items()}
        return figures

    def _sensors(self) -> Figures:
        if isinstance(self._hwmon, Absent):
            has_sensors = self._host.exists(f"{self._device.folder}/hwmon")
            expected = has_sensors or self._device.pci_address is not None
            return dict.fromkeys(SENSOR_FIGURES, self._hwmon) if expected else {}
        figures = self._hwmon.figures()
        energy = self._hwmon.read(ENERGY)
        if energy == 0 and self._before.energy is not None:
            self.memo = self.memo._replace(energy=Tick(self._clock(), 0))
            energy = Absent(Reason.UNSUPPORTED, "the energy counter stays at 0")
        figures["energy_joules"] = divided(energy, MICRO)
        power = figures["power_usage_watts"]
        if not (isinstance(power, Absent) and power.reason is Reason.UNSUPPORTED):
            return figures
        if isinstance(energy, Absent):
            if energy.reason is not Reason.UNSUPPORTED:
                figures["power_usage_watts"] = energy
            return figures
        tick = Tick(self._clock(), energy)
        self.memo = self.memo._replace(energy=tick)
        rate = self._rate(self._before.energy, tick)
        figures["power_usage_watts"] = rate if isinstance(rate, Absent) else round(rate / MICRO, 3)
        return figures

    def _link(self) -> Figures:
        if self._device.pci_address is None:
            return dict.fromkeys(_LINK, Absent(Reason.UNSUPPORTED, "the device is not on PCI"))
        if self._sleeping:
            return dict.fromkeys(_LINK, self._sleeping)
        return link_figures(self._host, self._device.folder)

    def _amdgpu(self) -> Figures:
        figures = memory.amd_memory(self._host, self._device, self._is_apu)
        figures[LOAD] = self._if_awake("gpu_busy_percent")
        figures["memory_controller_utilization_percent"] = self._if_awake("mem_busy_percent")
        if isinstance(self._hwmon, Absent):
            return figures | dict.fromkeys((*_AMD_CLOCKS, "fan_percent"), self._hwmon)
        duty = self._hwmon.integer("pwm1")
        figures["fan_percent"] = duty if isinstance(duty, Absent) else round(100 * duty / 255, 1)
        return figures | {n: divided(self._hwmon.read(s), MICRO) for n, s in _AMD_CLOCKS.items()}

    def _i915(self) -> Figures:
        card = f"/sys/class/drm/{self._device.node('card') or self._device.nodes[0]}"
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
            figures = memory.unified_memory()
        else:
            figures = memory.intel_memory(self._host, self._device, self._answers, self._sleeping)
        self.memo = self.memo._replace(is_integrated=figures["memory_kind"] == memory.UNIFIED)
        return figures

    def _ivpu(self) -> Figures:
        used = self._host.integer(f"{self._device.folder}/npu_memory_utilization")
        return memory.unified_memory(_since(used, "6.15")) | {
            LOAD: self._npu_load(),
            _CLOCK: self._if_awake("npu_current_frequency_mhz"),
            _TOP_CLOCK: self._if_awake("npu_max_frequency_mhz"),
        }

    def _npu_load(self) -> float | Absent:
        """Reading the counter holds up the submission of jobs, so it is read once a second."""
        tick, load = self._before.npu_busy, self._before.npu_load
        if tick is None or self._clock() - tick.stamp_ns >= SECOND_NS:
            busy_us = self._host.integer(f"{self._device.folder}/npu_busy_time_us")
            if isinstance(busy_us, Absent):
                return _since(busy_us, "6.11")
            before, tick = tick, Tick(self._clock(), busy_us)
            load = _percent(per_second(before, tick), MICRO)
        if isinstance(load, Absent):
            self.baseline_wait = max(1 - (self._clock() - tick.stamp_ns) / SECOND_NS, 0.0)
        self.memo = self.memo._replace(npu_busy=tick, npu_load=load)
        return load

    def _v3d(self) -> Figures:
        figures = memory.unified_memory()
        path = f"{self._device.folder}/gpu_stats"
        text = self._host.text(path)
        if isinstance(text, Absent):
            return figures if text.reason is Reason.UNSUPPORTED else figures | {LOAD: text}
        queues = _v3d_queues(text)
        if not queues:
            return figures | {LOAD: Absent(Reason.INVALID_DATA, f"{path} lists no queue")}
        self.memo = self.memo._replace(queues=tuple(queues.items()))
        before = dict(self._before.queues)
        loads = [_percent(self._rate(before.get(q), t), SECOND_NS) for q, t in queues.items()]
        known = [load for load in loads if not isinstance(load, Absent)]
        # An idle queue says nothing of one that is unknown.
        gaps = [load for load in loads if isinstance(load, Absent)]
        return figures | {LOAD: gaps[0] if gaps and not any(known) else max(known)}

    def _soc(self) -> Figures:
        return memory.unified_memory() | self._devfreq()

    def _devfreq(self) -> Figures:
        folders = [self._device.folder]
        if (self._device.driver or "").startswith("msm"):  # The nodes are the display's.
            folders += [f"{_ADRENO}/{name}" for name in self._host.names(_ADRENO)]
        for folder in folders:
            for name in self._host.names(f"{folder}/devfreq"):
                hertz = self._sleeping or self._host.integer(f"{folder}/devfreq/{name}/cur_freq")
                return {_CLOCK: divided(hertz, MICRO)}
        return {}

    def _if_awake(self, file: str) -> int | Absent:
        return self._sleeping or self._host.integer(f"{self._device.folder}/{file}")

    def _rate(self, before: Tick | None, now: Tick) -> float | Absent:
        rate = per_second(before, now)
        if isinstance(rate, Absent) and self.baseline_wait is None:
            self.baseline_wait = 0.0
        return rate


_BY_DRIVER: dict[str, Callable[[DeviceReader], Figures]] = {
    "amdgpu": DeviceReader._amdgpu,
    "i915": DeviceReader._i915,
    "xe": DeviceReader._xe,
    "intel_vpu": DeviceReader._ivpu,
    "v3d": DeviceReader._v3d,
    **dict.fromkeys(
        ("msm", "msm_dpu", "adreno", "panfrost", "panthor", "lima", "etnaviv", "amdxdna"),
        DeviceReader._soc,
    ),
}


def _v3d_queues(text: str) -> dict[str, Tick]:
    """After a header, each row is a queue, the kernel's clock, its jobs and its busy time."""
    queues = {}
    for row in (line.split() for line in text.splitlines()):
        if len(row) >= 4:
            stamp_ns, busy_ns = quantity(row[1]), quantity(row[3])
            if stamp_ns is not None and busy_ns is not None:
                queues[row[0]] = Tick(stamp_ns, busy_ns)
    return queues


def _percent(rate: float | Absent, full: int) -> float | Absent:
    return rate if isinstance(rate, Absent) else round(min(100 * rate / full, 100.0), 3)


def _since(value: int | Absent, release: str) -> int | Absent:
    if isinstance(value, Absent) and value.reason is Reason.UNSUPPORTED:
        return Absent(value.reason, f"{value.detail}; it came with Linux {release}")
    return value


def amd_refusal(value: object) -> object:
    """amdgpu answers EPERM while it sleeps or resets, even to root. A file's mode gives EACCES."""
    if isinstance(value, Absent) and os.strerror(errno.EPERM) in value.detail:
        path = value.detail.partition(": ")[0]
        return Absent(Reason.SUSPENDED, f"{path}: the card is asleep, or is being reset")
    return value

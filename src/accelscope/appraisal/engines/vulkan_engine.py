"""Benchmarks any device that has a Vulkan driver, with the standard library alone.

The loader is called through ctypes, and the shaders in `vulkan/shaders` are shipped as SPIR-V.
"""

from __future__ import annotations

from collections.abc import Callable

from accelscope.appraisal.engines.base import Blocks, Engine, Work
from accelscope.appraisal.engines.vulkan.arithmetic import fastest_loop
from accelscope.appraisal.engines.vulkan.memory import MemoryWorkloads, VulkanBlocks
from accelscope.appraisal.engines.vulkan.physical import PhysicalDevice, physical_devices
from accelscope.appraisal.engines.vulkan.runtime import Runtime
from accelscope.appraisal.protocol import ERROR_LIMITS, EngineDevice, Unmeasured, WorkSpec
from accelscope.model.absent import Reason


def devices() -> list[EngineDevice]:
    return [each.describe(index) for index, each in enumerate(physical_devices())]


def open_engine(device: EngineDevice) -> Engine:
    """Opens the device that was listed. Its index changes if another card is lost meanwhile."""
    found = physical_devices()
    # The device's own index comes first, since a driver may give twin cards one UUID.
    for index in sorted(range(len(found)), key=lambda index: index != device.index_in_engine):
        now = found[index].describe(index)
        if (now.uuid, now.address, now.versions) == (device.uuid, device.address, device.versions):
            return VulkanEngine(found[index])
    raise Unmeasured(Reason.DRIVER_ERROR, "the Vulkan driver no longer lists the device")


class VulkanEngine(Engine):
    """Runs workloads on one Vulkan device, and times them with its timestamps."""

    def __init__(self, physical: PhysicalDevice) -> None:
        self.runtime = Runtime(physical)
        self._memory = MemoryWorkloads(self, self.runtime)

    def work(self, spec: WorkSpec) -> Work:
        if spec.name in ERROR_LIMITS:
            return fastest_loop(self, self.runtime, spec.name)
        return self._memory.work(spec)

    def blocks(self) -> Blocks:
        return VulkanBlocks(self._memory.passes)

    def wait(self) -> None:
        self.runtime.wait()

    def timed(self, submit: Callable[[], None]) -> float | None:
        return self.runtime.timed(submit)

    def free_bytes(self) -> int | None:
        return self.runtime.physical.free_bytes()

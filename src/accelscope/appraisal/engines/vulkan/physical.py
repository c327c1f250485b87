"""Lists the Vulkan devices, and reads what each one is and can do, without opening it."""

from __future__ import annotations

import ctypes
import os
import uuid
from typing import Any, NamedTuple

from accelscope.appraisal.engines.vulkan import abi
from accelscope.appraisal.host_resources import last_cache_bytes
from accelscope.appraisal.protocol import EngineDevice, unsupported
from accelscope.host.files import Host
from accelscope.vendors.catalog import VENDORS

_MANUFACTURERS = {0x8086: "intel", **{vendor.pci_vendor: vendor.name for vendor in VENDORS}}
_IS_INTEGRATED = {
    abi.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: True,
    abi.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: False,
}
_LOCAL, _VISIBLE = abi.MEMORY_PROPERTY_DEVICE_LOCAL_BIT, abi.MEMORY_PROPERTY_HOST_VISIBLE_BIT
_COHERENT, _CACHED = abi.MEMORY_PROPERTY_HOST_COHERENT_BIT, abi.MEMORY_PROPERTY_HOST_CACHED_BIT
_NO_DEVICE = "no Vulkan driver lists a device"


class MatrixShape(NamedTuple):
    """A cooperative product of an M by K and a K by N matrix."""

    m: int
    n: int
    k: int


def physical_devices() -> list[PhysicalDevice]:
    """Lists the devices that have Vulkan 1.1 and a compute queue. Raises if there is none."""
    try:
        vk = abi.Vulkan()
        handles = vk.rows("EnumeratePhysicalDevices", ctypes.c_uint64, vk.instance)
    except abi.VulkanError as error:
        if error.code in (abi.ERROR_INCOMPATIBLE_DRIVER, abi.ERROR_INITIALIZATION_FAILED):
            raise unsupported(f"{_NO_DEVICE} ({error})") from None
        raise
    found = [each for handle in handles if (each := PhysicalDevice(vk, handle)).can_compute]
    if not found:
        raise unsupported(f"{_NO_DEVICE}{' that has Vulkan 1.1 compute' if handles else ''}")
    return found


class PhysicalDevice:
    """One device, as one driver lists it."""

    def __init__(self, vk: abi.Vulkan, handle: int) -> None:
        self.vk, self.handle = vk, handle
        self.properties = abi.PhysicalDeviceProperties()
        vk.GetPhysicalDeviceProperties(handle, self.properties)
        self.is_cpu: bool = self.properties.deviceType == abi.PHYSICAL_DEVICE_TYPE_CPU
        rows = vk.rows("EnumerateDeviceExtensionProperties", abi.ExtensionProperties, handle, None)
        self.extensions = {_decoded(row.extensionName) for row in rows}
        rows = vk.rows("GetPhysicalDeviceQueueFamilyProperties", abi.QueueFamilyProperties, handle)
        # The index of each family that can compute, with the valid bits of its timestamps.
        self.queue_families: list[tuple[int, int]] = [
            (index, row.timestampValidBits)
            for index, row in enumerate(rows)
            if row.queueFlags & abi.QUEUE_COMPUTE_BIT
        ]

    @property
    def can_compute(self) -> bool:
        return bool(self.queue_families) and self.properties.apiVersion >= abi.API_VERSION_1_1

    def describe(self, index: int) -> EngineDevice:
        own = self.properties
        api = f"{own.apiVersion >> 22}.{own.apiVersion >> 12 & 0x3FF}.{own.apiVersion & 0xFFF}"
        name, version = "", f"{own.driverVersion:#x}"  # Each vendor packs it in its own way.
        if "VK_KHR_driver_properties" in self.extensions:
            driver = self.ask(abi.PhysicalDeviceDriverProperties)
            name, version = _decoded(driver.driverName), _decoded(driver.driverInfo) or version
        address = None
        if "VK_EXT_pci_bus_info" in self.extensions and not self.is_cpu:
            at = self.ask(abi.PhysicalDevicePCIBusInfoPropertiesEXT)
            address = f"{at.pciDomain:04x}:{at.pciBus:02x}:{at.pciDevice:02x}.{at.pciFunction:x}"
        manufacturer = _MANUFACTURERS.get(own.vendorID)
        return EngineDevice(
            "vulkan",
            "cpu" if self.is_cpu else "gpu",
            index,
            _decoded(own.deviceName),
            (("vulkan", api), ("driver", f"{name} {version}".strip())),
            manufacturers=(manufacturer,) if manufacturer else (),
            address=address,
            uuid=str(uuid.UUID(bytes=bytes(self.ask(abi.PhysicalDeviceIDProperties).deviceUUID))),
            total_bytes=self._memory().memoryHeaps[self._heap()].size,
            cache_bytes=last_cache_bytes(Host()) if self.is_cpu else None,
            is_integrated=_IS_INTEGRATED.get(own.deviceType),
            driver_version=version,
            threads=len(os.sched_getaffinity(0)) if self.is_cpu else None,
        )

    def ask(self, kind: Any) -> Any:
        """Returns one of the structures that extend the device's properties."""
        answer = kind()
        chain = abi.PhysicalDeviceProperties2(pNext=answer)
        self.vk.GetPhysicalDeviceProperties2(self.handle, chain)
        return answer

    def features(self) -> dict[str, dict[str, int]]:
        """Returns the features that the shaders can use, by the extension that brings them."""
        found = {}
        for extension, kind in abi.FEATURES.items():
            if extension in self.extensions:
                answer = kind()
                chain = abi.PhysicalDeviceFeatures2(pNext=answer)
                self.vk.GetPhysicalDeviceFeatures2(self.handle, chain)
                names = (name for name, _ in kind._fields_[2:] if not name.startswith("_"))
                found[extension] = {name: 1 for name in names if getattr(answer, name)}
        return found

    def has_int64(self) -> bool:
        answer = abi.PhysicalDeviceFeatures2()
        self.vk.GetPhysicalDeviceFeatures2(self.handle, answer)
        return bool(answer.features.shaderInt64)

    def shapes(self, operand: int, accumulator: int) -> list[MatrixShape]:
        """Lists the products that one subgroup can make of these types, with the largest first."""
        query = "GetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        found = {
            MatrixShape(row.MSize, row.NSize, row.KSize)
            for row in self.vk.rows(query, abi.CooperativeMatrixPropertiesKHR, self.handle)
            if row.AType == row.BType == operand and row.CType == row.ResultType == accumulator
            if row.scope == abi.SCOPE_SUBGROUP_KHR and not row.saturatingAccumulation
        }
        return sorted(found, key=lambda shape: (shape.m * shape.n * shape.k, shape), reverse=True)

    def memory_type(self, allowed_bits: int, on_host: bool) -> int:
        memory = self._memory()
        types = [
            (t.propertyFlags, t.heapIndex) for t in memory.memoryTypes[: memory.memoryTypeCount]
        ]
        return choose_memory_type(types, allowed_bits, None if on_host else self._heap())

    def free_bytes(self) -> int | None:
        """Returns how much more the driver lets this process keep in the device's memory."""
        if "VK_EXT_memory_budget" not in self.extensions:
            return None
        budget, heap = abi.PhysicalDeviceMemoryBudgetPropertiesEXT(), self._heap()
        self._memory(budget)
        return int(max(budget.heapBudget[heap] - budget.heapUsage[heap], 0))

    def _memory(self, more: Any = None) -> Any:
        answer = abi.PhysicalDeviceMemoryProperties2(pNext=more)
        self.vk.GetPhysicalDeviceMemoryProperties2(self.handle, answer)
        return answer.memoryProperties

    def _heap(self) -> int:
        """Returns the largest of the device's own heaps. Another may be its 256 MiB PCI window."""
        memory = self._memory()
        heaps, local = memory.memoryHeaps, abi.MEMORY_HEAP_DEVICE_LOCAL_BIT
        indexes = range(memory.memoryHeapCount)
        return max(indexes, key=lambda index: (heaps[index].flags & local, heaps[index].size))


def choose_memory_type(types: list[tuple[int, int]], allowed_bits: int, heap: int | None) -> int:
    """Chooses among (flags, heap) pairs the memory in the device's `heap`, or else the host's.

    With a resizable BAR the host can map the card's memory. A copy from there would never cross
    the link, so the host's own memory comes first.
    """
    needed = _VISIBLE | _COHERENT if heap is None else _LOCAL
    ranked = [
        ((flags & _LOCAL, not flags & _CACHED) if heap is None else (flags & _VISIBLE, 0), index)
        for index, (flags, its_heap) in enumerate(types)
        if allowed_bits >> index & 1 and flags & needed == needed and heap in (None, its_heap)
        if not flags & ~(_LOCAL | _VISIBLE | _COHERENT | _CACHED)  # Such as protected or uncached.
    ]
    if not ranked:
        raise unsupported("the Vulkan driver offers no ordinary memory for a buffer")
    return min(ranked)[1]


def _decoded(name: bytes) -> str:
    return " ".join(name.decode(errors="replace").split())

"""Makes lavapipe say that it is an NVIDIA card on bus CARD_BUS of domain 1, with 1,088 MiB free."""

import os

from accelscope.appraisal.engines.vulkan import abi, memory
from accelscope.appraisal.engines.vulkan.physical import PhysicalDevice
from accelscope.model.units import MIB

_init, _ask = PhysicalDevice.__init__, PhysicalDevice.ask


def init(self, vk, handle):
    _init(self, vk, handle)
    self.is_cpu = False
    self.properties.deviceType = abi.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
    self.properties.vendorID = 0x10DE
    self.extensions.add("VK_EXT_pci_bus_info")


def ask(self, kind):
    if kind is abi.PhysicalDevicePCIBusInfoPropertiesEXT:
        return kind(pciDomain=1, pciBus=int(os.environ["CARD_BUS"], 16))
    return _ask(self, kind)


PhysicalDevice.__init__, PhysicalDevice.ask, PhysicalDevice.free_bytes = (
    init,
    ask,
    lambda _: 1088 * MIB,
)
memory._MOST_PASSES = 2

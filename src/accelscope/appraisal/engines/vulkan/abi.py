"""Declares the part of Vulkan's C interface that the engine calls.

The names are the header's own, without `Vk`, `VK_` or `vk`. A test compares every structure,
constant and function here with vulkan_core.h.
"""

from __future__ import annotations

import ctypes
from typing import Any, ClassVar

from accelscope.appraisal.protocol import Unmeasured
from accelscope.model.absent import Reason

API_VERSION_1_1, API_VERSION_1_3 = 1 << 22 | 1 << 12, 1 << 22 | 3 << 12
ERROR_OUT_OF_HOST_MEMORY, ERROR_OUT_OF_DEVICE_MEMORY, ERROR_INITIALIZATION_FAILED = -1, -2, -3
ERROR_DEVICE_LOST, ERROR_MEMORY_MAP_FAILED, ERROR_INCOMPATIBLE_DRIVER = -4, -5, -9
ERROR_TOO_MANY_OBJECTS, ERROR_UNKNOWN = -10, -13
PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, PHYSICAL_DEVICE_TYPE_DISCRETE_GPU = 1, 2
PHYSICAL_DEVICE_TYPE_CPU = 4
QUEUE_COMPUTE_BIT, MEMORY_HEAP_DEVICE_LOCAL_BIT = 2, 1
MEMORY_PROPERTY_DEVICE_LOCAL_BIT, MEMORY_PROPERTY_HOST_VISIBLE_BIT = 1, 2
MEMORY_PROPERTY_HOST_COHERENT_BIT, MEMORY_PROPERTY_HOST_CACHED_BIT = 4, 8
BUFFER_USAGE_TRANSFER_SRC_BIT, BUFFER_USAGE_TRANSFER_DST_BIT = 1, 2
BUFFER_USAGE_STORAGE_BUFFER_BIT, DESCRIPTOR_TYPE_STORAGE_BUFFER = 0x20, 7
SHADER_STAGE_COMPUTE_BIT, PIPELINE_BIND_POINT_COMPUTE = 0x20, 1
PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT = 2
PIPELINE_STAGE_COMPUTE_SHADER_BIT, PIPELINE_STAGE_TRANSFER_BIT = 0x800, 0x1000
PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, PIPELINE_STAGE_HOST_BIT = 0x2000, 0x4000
ACCESS_MEMORY_READ_BIT, ACCESS_MEMORY_WRITE_BIT = 0x8000, 0x10000
COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT = 4
QUERY_TYPE_TIMESTAMP, QUERY_RESULT_64_BIT, QUERY_RESULT_WAIT_BIT = 2, 1, 2
SCOPE_SUBGROUP_KHR = 3
COMPONENT_TYPE_FLOAT16_KHR, COMPONENT_TYPE_FLOAT32_KHR = 0, 1
COMPONENT_TYPE_SINT8_KHR, COMPONENT_TYPE_SINT32_KHR = 3, 5
COMPONENT_TYPE_BFLOAT16_KHR = 1000141000
COMPONENT_TYPE_FLOAT8_E4M3_EXT, COMPONENT_TYPE_FLOAT8_E5M2_EXT = 1000491002, 1000491003

_ERROR_NAMES = {code: f"VK_{name}" for name, code in vars().items() if name.startswith("ERROR_")}
# A field or an argument is 32 bits unless its code says otherwise. Handles are `q`.
_TYPES: dict[str, Any] = {
    "u": ctypes.c_uint32,
    "q": ctypes.c_uint64,
    "p": ctypes.c_void_p,
    "f": ctypes.c_float,
    "b": ctypes.c_uint8,
    "c": ctypes.c_char,
}


class Struct(ctypes.Structure):
    """A structure that sets its own `sType`, and keeps alive whatever its pointers are given."""

    S_TYPE: ClassVar[int | None] = None

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self._kept = []
        if self.S_TYPE is not None:
            self.sType = self.S_TYPE
        pointers = {field[0] for field in self._fields_ if field[1] is ctypes.c_void_p}
        for name, value in values.items():
            getattr(type(self), name)  # ctypes would accept a misspelt name.
            if name in pointers and value is not None:
                self._kept.append(value)
                value = ctypes.addressof(value)
            setattr(self, name, value)


def _struct(name: str, s_type: int | None, fields: str) -> Any:
    """Defines a structure from fields written as `name`, `name:type` or `name:type*count`.

    A name that starts with `_` stands for fields that the engine does not use.
    """
    declared = []
    for field in f"{'' if s_type is None else 'sType pNext:p'} {fields}".split():
        member, _, kind = field.partition(":")
        code, _, count = kind.partition("*")
        element = _TYPES[code or "u"]
        declared.append((member, element * int(count) if count else element))
    _TYPES[name] = type(name, (Struct,), {"_fields_": declared, "S_TYPE": s_type})
    return _TYPES[name]


# fmt: off
ApplicationInfo = _struct("ApplicationInfo", 0,
    "pApplicationName:p applicationVersion pEngineName:p engineVersion apiVersion")
InstanceCreateInfo = _struct("InstanceCreateInfo", 1,
    "flags pApplicationInfo:p enabledLayerCount ppEnabledLayerNames:p enabledExtensionCount"
    " ppEnabledExtensionNames:p")
ExtensionProperties = _struct("ExtensionProperties", None, "extensionName:c*256 specVersion")
QueueFamilyProperties = _struct("QueueFamilyProperties", None,
    "queueFlags queueCount timestampValidBits _granularity:u*3")

_struct("PhysicalDeviceLimits", None,
    "_images:u*7 maxStorageBufferRange _others:q*49 timestampPeriod:f _rest:u*19")
PhysicalDeviceProperties = _struct("PhysicalDeviceProperties", None,
    "apiVersion driverVersion vendorID deviceID deviceType deviceName:c*256 pipelineCacheUUID:b*16"
    " limits:PhysicalDeviceLimits _sparse:u*5")
PhysicalDeviceProperties2 = _struct("PhysicalDeviceProperties2", 1000059001,
    "properties:PhysicalDeviceProperties")
PhysicalDeviceIDProperties = _struct("PhysicalDeviceIDProperties", 1000071004,
    "deviceUUID:b*16 driverUUID:b*16 deviceLUID:b*8 deviceNodeMask deviceLUIDValid")
PhysicalDeviceDriverProperties = _struct("PhysicalDeviceDriverProperties", 1000196000,
    "driverID driverName:c*256 driverInfo:c*256 _conformance:b*4")
PhysicalDevicePCIBusInfoPropertiesEXT = _struct("PhysicalDevicePCIBusInfoPropertiesEXT", 1000212000,
    "pciDomain pciBus pciDevice pciFunction")
PhysicalDeviceMaintenance3Properties = _struct("PhysicalDeviceMaintenance3Properties", 1000168000,
    "maxPerSetDescriptors maxMemoryAllocationSize:q")
PhysicalDeviceSubgroupProperties = _struct("PhysicalDeviceSubgroupProperties", 1000094000,
    "subgroupSize supportedStages supportedOperations quadOperationsInAllStages")
PhysicalDeviceSubgroupSizeControlProperties = _struct(
    "PhysicalDeviceSubgroupSizeControlProperties", 1000225000,
    "minSubgroupSize maxSubgroupSize maxComputeWorkgroupSubgroups requiredSubgroupSizeStages")
CooperativeMatrixPropertiesKHR = _struct("CooperativeMatrixPropertiesKHR", 1000506001,
    "MSize NSize KSize AType BType CType ResultType saturatingAccumulation scope")

_struct("MemoryType", None, "propertyFlags heapIndex")
_struct("MemoryHeap", None, "size:q flags")
_struct("PhysicalDeviceMemoryProperties", None,
    "memoryTypeCount memoryTypes:MemoryType*32 memoryHeapCount memoryHeaps:MemoryHeap*16")
PhysicalDeviceMemoryProperties2 = _struct("PhysicalDeviceMemoryProperties2", 1000059006,
    "memoryProperties:PhysicalDeviceMemoryProperties")
PhysicalDeviceMemoryBudgetPropertiesEXT = _struct(
    "PhysicalDeviceMemoryBudgetPropertiesEXT", 1000237000, "heapBudget:q*16 heapUsage:q*16")

PhysicalDeviceFeatures = _struct("PhysicalDeviceFeatures", None,
    "_before:u*40 shaderInt64 _after:u*14")
PhysicalDeviceFeatures2 = _struct("PhysicalDeviceFeatures2", 1000059000,
    "features:PhysicalDeviceFeatures")
# The extensions that the shaders can use, each with the structure of its features.
FEATURES = {
    "VK_KHR_shader_float16_int8": _struct("PhysicalDeviceShaderFloat16Int8Features", 1000082000,
        "shaderFloat16 shaderInt8"),
    "VK_KHR_shader_integer_dot_product": _struct(
        "PhysicalDeviceShaderIntegerDotProductFeatures", 1000280000, "shaderIntegerDotProduct"),
    "VK_KHR_vulkan_memory_model": _struct("PhysicalDeviceVulkanMemoryModelFeatures", 1000211000,
        "vulkanMemoryModel vulkanMemoryModelDeviceScope _chains"),
    "VK_EXT_subgroup_size_control": _struct("PhysicalDeviceSubgroupSizeControlFeatures", 1000225002,
        "subgroupSizeControl computeFullSubgroups"),
    "VK_KHR_cooperative_matrix": _struct("PhysicalDeviceCooperativeMatrixFeaturesKHR", 1000506000,
        "cooperativeMatrix _robust"),
    "VK_KHR_shader_bfloat16": _struct("PhysicalDeviceShaderBfloat16FeaturesKHR", 1000141000,
        "shaderBFloat16Type _dot shaderBFloat16CooperativeMatrix"),
    "VK_EXT_shader_float8": _struct("PhysicalDeviceShaderFloat8FeaturesEXT", 1000567000,
        "shaderFloat8 shaderFloat8CooperativeMatrix"),
}

DeviceQueueCreateInfo = _struct("DeviceQueueCreateInfo", 2,
    "flags queueFamilyIndex queueCount pQueuePriorities:p")
DeviceCreateInfo = _struct("DeviceCreateInfo", 3,
    "flags queueCreateInfoCount pQueueCreateInfos:p enabledLayerCount ppEnabledLayerNames:p"
    " enabledExtensionCount ppEnabledExtensionNames:p pEnabledFeatures:p")
SubmitInfo = _struct("SubmitInfo", 4,
    "waitSemaphoreCount pWaitSemaphores:p pWaitDstStageMask:p commandBufferCount pCommandBuffers:p"
    " signalSemaphoreCount pSignalSemaphores:p")
MemoryAllocateInfo = _struct("MemoryAllocateInfo", 5, "allocationSize:q memoryTypeIndex")
MemoryRequirements = _struct("MemoryRequirements", None, "size:q alignment:q memoryTypeBits")
QueryPoolCreateInfo = _struct("QueryPoolCreateInfo", 11,
    "flags queryType queryCount pipelineStatistics")
BufferCreateInfo = _struct("BufferCreateInfo", 12,
    "flags size:q usage sharingMode queueFamilyIndexCount pQueueFamilyIndices:p")
BufferCopy = _struct("BufferCopy", None, "srcOffset:q dstOffset:q size:q")
ShaderModuleCreateInfo = _struct("ShaderModuleCreateInfo", 16, "flags codeSize:q pCode:p")
SpecializationMapEntry = _struct("SpecializationMapEntry", None, "constantID offset size:q")
SpecializationInfo = _struct("SpecializationInfo", None,
    "mapEntryCount pMapEntries:p dataSize:q pData:p")
PipelineShaderStageRequiredSubgroupSizeCreateInfo = _struct(
    "PipelineShaderStageRequiredSubgroupSizeCreateInfo", 1000225001, "requiredSubgroupSize")
PipelineShaderStageCreateInfo = _struct("PipelineShaderStageCreateInfo", 18,
    "flags stage module:q pName:p pSpecializationInfo:p")
ComputePipelineCreateInfo = _struct("ComputePipelineCreateInfo", 29,
    "flags stage:PipelineShaderStageCreateInfo layout:q basePipelineHandle:q basePipelineIndex")
PushConstantRange = _struct("PushConstantRange", None, "stageFlags offset size")
PipelineLayoutCreateInfo = _struct("PipelineLayoutCreateInfo", 30,
    "flags setLayoutCount pSetLayouts:p pushConstantRangeCount pPushConstantRanges:p")
DescriptorSetLayoutBinding = _struct("DescriptorSetLayoutBinding", None,
    "binding descriptorType descriptorCount stageFlags pImmutableSamplers:p")
DescriptorSetLayoutCreateInfo = _struct("DescriptorSetLayoutCreateInfo", 32,
    "flags bindingCount pBindings:p")
DescriptorPoolSize = _struct("DescriptorPoolSize", None, "type descriptorCount")
DescriptorPoolCreateInfo = _struct("DescriptorPoolCreateInfo", 33,
    "flags maxSets poolSizeCount pPoolSizes:p")
DescriptorSetAllocateInfo = _struct("DescriptorSetAllocateInfo", 34,
    "descriptorPool:q descriptorSetCount pSetLayouts:p")
DescriptorBufferInfo = _struct("DescriptorBufferInfo", None, "buffer:q offset:q range:q")
WriteDescriptorSet = _struct("WriteDescriptorSet", 35,
    "dstSet:q dstBinding dstArrayElement descriptorCount descriptorType pImageInfo:p pBufferInfo:p"
    " pTexelBufferView:p")
CommandPoolCreateInfo = _struct("CommandPoolCreateInfo", 39, "flags queueFamilyIndex")
CommandBufferAllocateInfo = _struct("CommandBufferAllocateInfo", 40,
    "commandPool:q level commandBufferCount")
CommandBufferBeginInfo = _struct("CommandBufferBeginInfo", 42, "flags pInheritanceInfo:p")
MemoryBarrier = _struct("MemoryBarrier", 46, "srcAccessMask dstAccessMask")

# Each function's arguments. A `!` marks those that return a VkResult.
FUNCTIONS = {
    "CreateInstance": "ppp!", "EnumeratePhysicalDevices": "qpp!",
    "EnumerateDeviceExtensionProperties": "qppp!", "GetPhysicalDeviceProperties": "qp",
    "GetPhysicalDeviceProperties2": "qp", "GetPhysicalDeviceFeatures2": "qp",
    "GetPhysicalDeviceMemoryProperties2": "qp", "GetPhysicalDeviceQueueFamilyProperties": "qpp",
    "GetPhysicalDeviceCooperativeMatrixPropertiesKHR": "qpp!",
    "CreateDevice": "qppp!", "GetDeviceQueue": "quup", "QueueSubmit": "qupq!",
    "QueueWaitIdle": "q!", "CreateBuffer": "qppp!", "DestroyBuffer": "qqp",
    "GetBufferMemoryRequirements": "qqp", "AllocateMemory": "qppp!", "FreeMemory": "qqp",
    "BindBufferMemory": "qqqq!", "MapMemory": "qqqqup!",
    "CreateShaderModule": "qppp!", "DestroyShaderModule": "qqp",
    "CreateDescriptorSetLayout": "qppp!", "CreatePipelineLayout": "qppp!",
    "CreateComputePipelines": "qquppp!", "DestroyPipeline": "qqp",
    "CreateDescriptorPool": "qppp!", "DestroyDescriptorPool": "qqp",
    "AllocateDescriptorSets": "qpp!", "UpdateDescriptorSets": "qupup",
    "CreateQueryPool": "qppp!", "GetQueryPoolResults": "qquuqpqu!",
    "CreateCommandPool": "qppp!", "DestroyCommandPool": "qqp", "AllocateCommandBuffers": "qpp!",
    "BeginCommandBuffer": "qp!", "EndCommandBuffer": "q!",
    "CmdBindPipeline": "quq", "CmdBindDescriptorSets": "ququupup", "CmdPushConstants": "qquuup",
    "CmdDispatch": "quuu", "CmdCopyBuffer": "qqqup", "CmdFillBuffer": "qqqqu",
    "CmdPipelineBarrier": "quuuupupup", "CmdResetQueryPool": "qquu", "CmdWriteTimestamp": "ququ",
}
# fmt: on


class VulkanError(Exception):
    """A call that returned an error code."""

    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"vk{function} returned {_ERROR_NAMES.get(code, code)}")
        self.code = code


class Vulkan:
    """An instance of the loader. Its attributes are the `FUNCTIONS`, which raise `VulkanError`.

    A structure that is given for a pointer is passed by reference.
    """

    def __init__(self) -> None:
        if ctypes.sizeof(ctypes.c_void_p) != 8:
            raise Unmeasured(Reason.UNSUPPORTED, "the Vulkan engine needs a 64-bit Python")
        try:
            self._find = ctypes.CDLL("libvulkan.so.1").vkGetInstanceProcAddr
        except OSError as error:
            raise Unmeasured(Reason.NO_LIBRARY, str(error)) from None
        self._find.argtypes = ctypes.c_uint64, ctypes.c_char_p
        self._find.restype = ctypes.c_void_p
        self.instance = 0
        application = ApplicationInfo(
            pApplicationName=text("accelscope"), apiVersion=API_VERSION_1_3
        )
        info = InstanceCreateInfo(pApplicationInfo=application)
        self.instance = self.handle("CreateInstance", info, None)

    def __getattr__(self, name: str) -> Any:
        codes = FUNCTIONS[name]
        if not (address := self._find(self.instance, f"vk{name}".encode())):
            raise Unmeasured(Reason.UNSUPPORTED, f"the Vulkan loader has no vk{name}")
        returned = ctypes.c_int32 if codes.endswith("!") else None
        function = ctypes.CFUNCTYPE(returned, *map(_TYPES.__getitem__, codes.rstrip("!")))(address)

        def call(*arguments: Any) -> None:
            code = function(*(ctypes.byref(a) if isinstance(a, Struct) else a for a in arguments))
            if code and code < 0:
                raise VulkanError(name, code)

        setattr(self, name, call)
        return call

    def handle(self, name: str, *arguments: Any) -> int:
        """Calls a function whose last argument receives a handle or address, and returns that."""
        made = ctypes.c_uint64()
        getattr(self, name)(*arguments, ctypes.byref(made))
        return made.value

    def rows(self, name: str, kind: Any, *arguments: Any) -> list[Any]:
        """Calls a function that lists things: once for the count, and once for the rows."""
        count = ctypes.c_uint32()
        getattr(self, name)(*arguments, ctypes.byref(count), None)
        rows = (kind * count.value)(*(kind() for _ in range(count.value)))  # Each has its sType.
        getattr(self, name)(*arguments, ctypes.byref(count), rows)
        return list(rows[: count.value])


def text(value: str) -> Any:
    return ctypes.create_string_buffer(value.encode())


def row_of(items: list[Any]) -> Any:
    """Returns a C array of structures. The caller keeps what they point to alive."""
    return (type(items[0]) * len(items))(*items)

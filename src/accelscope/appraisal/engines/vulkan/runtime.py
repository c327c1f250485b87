"""Opens a Vulkan device, and wraps its buffers, pipelines, command buffers and timestamps.

Every shader has the same layout: its data at binding 0, its sums at binding 1, and four words of
push constants. Each object is destroyed when Python drops it.
"""

from __future__ import annotations

import contextlib
import ctypes
import struct
import weakref
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

from accelscope.appraisal.engines.vulkan import abi
from accelscope.appraisal.engines.vulkan.physical import PhysicalDevice
from accelscope.appraisal.protocol import unsupported

_COMPUTE, _STORAGE = abi.SHADER_STAGE_COMPUTE_BIT, abi.DESCRIPTOR_TYPE_STORAGE_BUFFER
_WORKING = abi.PIPELINE_STAGE_COMPUTE_SHADER_BIT | abi.PIPELINE_STAGE_TRANSFER_BIT
_USAGE = abi.BUFFER_USAGE_TRANSFER_SRC_BIT | abi.BUFFER_USAGE_TRANSFER_DST_BIT
_PUSHED = struct.Struct("4I")


class Runtime:
    """An open device with one compute queue. `features` names what its shaders may use."""

    def __init__(self, physical: PhysicalDevice) -> None:
        self.physical, self.vk = physical, physical.vk
        self.family, self._timestamp_bits = physical.queue_families[0]
        offered = physical.features()
        self.features = {name for names in offered.values() for name in names}
        self.device = self._open(offered)
        self.queue = self.vk.handle("GetDeviceQueue", self.device, self.family, 0)
        self.most_bytes: int = physical.ask(
            abi.PhysicalDeviceMaintenance3Properties
        ).maxMemoryAllocationSize
        self.set_layout, self.layout = self._layouts()
        if self._timestamp_bits:
            info = abi.QueryPoolCreateInfo(queryType=abi.QUERY_TYPE_TIMESTAMP, queryCount=2)
            self._queries = self.create("QueryPool", info)
            self._stamps = [CommandBuffer(self).timestamp(self._queries, at).end() for at in (0, 1)]

    def create(self, kind: str, info: Any, owner: object = None) -> int:
        """Creates an object. With an `owner`, it is destroyed when the owner is dropped."""
        handle = self.vk.handle(f"Create{kind}", self.device, info, None)
        if owner is not None:
            self.tie(owner, f"Destroy{kind}", handle)
        return handle

    def tie(self, owner: object, destructor: str, handle: int) -> None:
        weakref.finalize(owner, self._destroy, destructor, handle).atexit = False

    def wait(self) -> None:
        self.vk.QueueWaitIdle(self.queue)

    def timed(self, submit: Callable[[], None]) -> float | None:
        """Submits work and waits.

        Returns the seconds by the device's clock, if the queue has one.
        """
        if not self._timestamp_bits:
            submit()
            self.wait()
            return None
        self._stamps[0].submit()
        submit()
        self._stamps[1].run()
        ticks, flags = (ctypes.c_uint64 * 2)(), abi.QUERY_RESULT_64_BIT | abi.QUERY_RESULT_WAIT_BIT
        self.vk.GetQueryPoolResults(self.device, self._queries, 0, 2, 16, ticks, 8, flags)
        elapsed = (ticks[1] - ticks[0]) % (1 << self._timestamp_bits)  # The counter may wrap.
        return float(elapsed * self.physical.properties.limits.timestampPeriod / 1e9)

    def subgroup_sizes(self) -> list[int]:
        """Lists the subgroup sizes worth trying: the usual one, and 32 where it can be chosen."""
        sizes = {self.physical.ask(abi.PhysicalDeviceSubgroupProperties).subgroupSize}
        if self.can_fix_subgroups():
            control = self.physical.ask(abi.PhysicalDeviceSubgroupSizeControlProperties)
            if control.minSubgroupSize <= 32 <= control.maxSubgroupSize:
                sizes.add(32)
        return sorted(sizes)

    def can_fix_subgroups(self) -> bool:
        if "subgroupSizeControl" not in self.features:
            return False
        control = self.physical.ask(abi.PhysicalDeviceSubgroupSizeControlProperties)
        return bool(control.requiredSubgroupSizeStages & _COMPUTE)

    def _destroy(self, destructor: str, handle: int) -> None:
        with contextlib.suppress(abi.VulkanError):  # The next call reports a lost device.
            self.wait()
        getattr(self.vk, destructor)(self.device, handle, None)

    def _open(self, offered: dict[str, dict[str, int]]) -> int:
        chain = None
        for extension, features in offered.items():
            chain = abi.FEATURES[extension](pNext=chain, **features)
        names = [*offered, *{"VK_EXT_memory_budget"} & self.physical.extensions]
        queue = abi.DeviceQueueCreateInfo(
            queueFamilyIndex=self.family, queueCount=1, pQueuePriorities=ctypes.c_float(1)
        )
        info = abi.DeviceCreateInfo(
            pNext=chain,
            pEnabledFeatures=abi.PhysicalDeviceFeatures(shaderInt64=self.physical.has_int64()),
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(names),
            ppEnabledExtensionNames=(ctypes.c_char_p * len(names))(*map(str.encode, names)),
        )
        return self.vk.handle("CreateDevice", self.physical.handle, info, None)

    def _layouts(self) -> tuple[int, int]:
        bindings = [
            abi.DescriptorSetLayoutBinding(
                binding=at, descriptorType=_STORAGE, descriptorCount=1, stageFlags=_COMPUTE
            )
            for at in (0, 1)
        ]
        info = abi.DescriptorSetLayoutCreateInfo(bindingCount=2, pBindings=abi.row_of(bindings))
        set_layout = self.create("DescriptorSetLayout", info)
        info = abi.PipelineLayoutCreateInfo(
            setLayoutCount=1,
            pSetLayouts=ctypes.c_uint64(set_layout),
            pushConstantRangeCount=1,
            pPushConstantRanges=abi.PushConstantRange(stageFlags=_COMPUTE, size=_PUSHED.size),
        )
        return set_layout, self.create("PipelineLayout", info)


class Buffer:
    """A buffer with an allocation of its own, in the device's memory or mapped in the host's."""

    def __init__(self, runtime: Runtime, size: int, on_host: bool = False) -> None:
        vk, device = runtime.vk, runtime.device
        self.size, self._runtime = size, runtime
        usage = _USAGE if on_host else _USAGE | abi.BUFFER_USAGE_STORAGE_BUFFER_BIT
        self.handle = runtime.create("Buffer", abi.BufferCreateInfo(size=size, usage=usage), self)
        needs = abi.MemoryRequirements()
        vk.GetBufferMemoryRequirements(device, self.handle, needs)
        kind = runtime.physical.memory_type(needs.memoryTypeBits, on_host)
        info = abi.MemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
        memory = vk.handle("AllocateMemory", device, info, None)
        runtime.tie(self, "FreeMemory", memory)
        vk.BindBufferMemory(device, self.handle, memory, 0)
        self.address = vk.handle("MapMemory", device, memory, 0, size, 0) if on_host else 0

    def upload(self, content: bytes) -> None:
        """Fills the buffer with repeats of `content`, through a staging buffer."""
        staging = Buffer(self._runtime, len(content), on_host=True)
        ctypes.memmove(staging.address, content, len(content))
        commands = CommandBuffer(self._runtime)
        for offset in range(0, self.size, len(content)):
            commands.copy(staging, self, offset)
        commands.end().run()

    def download(self) -> bytes:
        staging = Buffer(self._runtime, self.size, on_host=True)
        CommandBuffer(self._runtime).copy(self, staging).end().run()
        return ctypes.string_at(staging.address, self.size)


class ResultWords(Buffer):
    """Words on the device that shaders add their results to, so that no call goes unchecked."""

    def __init__(self, runtime: Runtime, count: int) -> None:
        super().__init__(runtime, 4 * count)
        self._staging = Buffer(runtime, self.size, on_host=True)
        # These must not keep the buffer alive, or only the cycle collector would free it.
        own = weakref.proxy(self)
        self._clear = CommandBuffer(runtime).clear(own).end()
        self._fetch = CommandBuffer(runtime).copy(own, self._staging).end()

    def clear(self) -> None:
        self._clear.submit()

    def words(self) -> list[int]:
        self._fetch.run()
        return list(memoryview(ctypes.string_at(self._staging.address, self.size)).cast("I"))


class Binding:
    """A descriptor set: a stretch of a data buffer, and the sums."""

    def __init__(
        self, runtime: Runtime, data: Buffer, offset: int, size: int, sums: ResultWords
    ) -> None:
        self._kept = data, sums
        sizes = abi.DescriptorPoolSize(type=_STORAGE, descriptorCount=2)
        info = abi.DescriptorPoolCreateInfo(maxSets=1, poolSizeCount=1, pPoolSizes=sizes)
        info = abi.DescriptorSetAllocateInfo(
            descriptorPool=runtime.create("DescriptorPool", info, self),
            descriptorSetCount=1,
            pSetLayouts=ctypes.c_uint64(runtime.set_layout),
        )
        self.handle = runtime.vk.handle("AllocateDescriptorSets", runtime.device, info)
        for at, (buffer, start, length) in enumerate(((data, offset, size), (sums, 0, sums.size))):
            write = abi.WriteDescriptorSet(
                dstSet=self.handle,
                dstBinding=at,
                descriptorCount=1,
                descriptorType=_STORAGE,
                pBufferInfo=abi.DescriptorBufferInfo(
                    buffer=buffer.handle, offset=start, range=length
                ),
            )
            runtime.vk.UpdateDescriptorSets(runtime.device, 1, write, 0, None)


def spirv(shader: str) -> bytes:
    return resources.files(__package__).joinpath("shaders").joinpath(f"{shader}.spv").read_bytes()


class Pipeline:
    """A shader, compiled with its specialisation constants. The first is the size of a group.

    With `is_one_subgroup`, a group is exactly one full subgroup.
    """

    def __init__(
        self, runtime: Runtime, shader: str, constants: Sequence[int], is_one_subgroup: bool = False
    ) -> None:
        code, count = spirv(shader), len(constants)
        words = (ctypes.c_uint32 * (len(code) // 4)).from_buffer_copy(code)
        entries = [
            abi.SpecializationMapEntry(constantID=n, offset=4 * n, size=4) for n in range(count)
        ]
        special = abi.SpecializationInfo(
            mapEntryCount=count,
            pMapEntries=abi.row_of(entries),
            dataSize=4 * count,
            pData=(ctypes.c_uint32 * count)(*constants),
        )
        size = abi.PipelineShaderStageRequiredSubgroupSizeCreateInfo(
            requiredSubgroupSize=constants[0]
        )
        try:
            source = abi.ShaderModuleCreateInfo(codeSize=len(code), pCode=words)
            stage = abi.PipelineShaderStageCreateInfo(
                pNext=size if is_one_subgroup and runtime.can_fix_subgroups() else None,
                flags=abi.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT * is_one_subgroup,
                stage=_COMPUTE,
                module=runtime.create("ShaderModule", source, self),
                pName=abi.text("main"),
                pSpecializationInfo=special,
            )
            info = abi.ComputePipelineCreateInfo(stage=stage, layout=runtime.layout)
            self.handle = runtime.vk.handle(
                "CreateComputePipelines", runtime.device, 0, 1, info, None
            )
        except abi.VulkanError as error:
            if error.code == abi.ERROR_DEVICE_LOST:
                raise
            raise unsupported(f"the driver did not compile the shader {shader}: {error}") from None
        runtime.tie(self, "DestroyPipeline", self.handle)


class CommandBuffer:
    """A command buffer that is recorded once and submitted many times.

    It ends with a barrier, so whatever is submitted next sees its results, and so does the host.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._vk = runtime, runtime.vk
        self._kept: list[object] = []
        info = abi.CommandPoolCreateInfo(queueFamilyIndex=runtime.family)
        pool = runtime.create("CommandPool", info, self)
        info = abi.CommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        self._handle = self._vk.handle("AllocateCommandBuffers", runtime.device, info)
        info = abi.CommandBufferBeginInfo(flags=abi.COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        self._vk.BeginCommandBuffer(self._handle, info)
        handles = ctypes.c_uint64(self._handle)
        self._submission = abi.SubmitInfo(commandBufferCount=1, pCommandBuffers=handles)

    def dispatch(
        self, pipeline: Pipeline, binding: Binding, groups: int, *pushed: int
    ) -> CommandBuffer:
        vk, own, layout = self._vk, self._handle, self._runtime.layout
        self._kept += pipeline, binding
        point, sets = abi.PIPELINE_BIND_POINT_COMPUTE, (ctypes.c_uint64 * 1)(binding.handle)
        vk.CmdBindPipeline(own, point, pipeline.handle)
        vk.CmdBindDescriptorSets(own, point, layout, 0, 1, sets, 0, None)
        words = _PUSHED.pack(*(*pushed, 0, 0, 0, 0)[:4])
        vk.CmdPushConstants(own, layout, _COMPUTE, 0, len(words), words)
        vk.CmdDispatch(own, groups, 1, 1)
        return self

    def copy(self, source: Buffer, target: Buffer, offset: int = 0) -> CommandBuffer:
        self._kept += source, target
        region = abi.BufferCopy(dstOffset=offset, size=min(source.size, target.size - offset))
        self._vk.CmdCopyBuffer(self._handle, source.handle, target.handle, 1, region)
        return self

    def clear(self, buffer: Buffer) -> CommandBuffer:
        self._kept.append(buffer)
        self._vk.CmdFillBuffer(self._handle, buffer.handle, 0, buffer.size, 0)
        return self

    def timestamp(self, queries: int, index: int) -> CommandBuffer:
        stage = abi.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        self._vk.CmdResetQueryPool(self._handle, queries, index, 1)
        self._vk.CmdWriteTimestamp(self._handle, stage, queries, index)
        return self

    def barrier(self) -> CommandBuffer:
        barrier = abi.MemoryBarrier(
            srcAccessMask=abi.ACCESS_MEMORY_WRITE_BIT,
            dstAccessMask=abi.ACCESS_MEMORY_READ_BIT | abi.ACCESS_MEMORY_WRITE_BIT,
        )
        later = _WORKING | abi.PIPELINE_STAGE_HOST_BIT
        self._vk.CmdPipelineBarrier(self._handle, _WORKING, later, 0, 1, barrier, 0, None, 0, None)
        return self

    def end(self) -> CommandBuffer:
        self.barrier()
        self._vk.EndCommandBuffer(self._handle)
        return self

    def submit(self) -> None:
        self._vk.QueueSubmit(self._runtime.queue, 1, self._submission, 0)

    def run(self) -> None:
        self.submit()
        self._runtime.wait()

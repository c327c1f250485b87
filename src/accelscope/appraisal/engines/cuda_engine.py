"""Benchmarks an NVIDIA card through CUDA's driver API, with accelscope's own PTX.

It needs only the driver and the standard library, so the zipapp can use it.
"""

from __future__ import annotations

import ctypes
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from accelscope.appraisal.engines.base import Blocks, Engine, Work, first_check
from accelscope.appraisal.engines.cuda import driver, instructions, memory
from accelscope.appraisal.engines.cuda.driver import CudaContext, CudaError, DeviceMemory, call, get
from accelscope.appraisal.engines.cuda.instructions import Instruction
from accelscope.appraisal.engines.cuda.patterns import CHUNK_BYTES, PatternKernels
from accelscope.appraisal.engines.cuda.products import InstructionProduct, streamed_buffer
from accelscope.appraisal.protocol import (
    WITH_MEMORY,
    EngineDevice,
    FirstCheckFailed,
    Unmeasured,
    WorkSpec,
    unsupported,
)
from accelscope.model.absent import Reason
from accelscope.model.units import GIB, MIB

# A kernel's own mistakes end in these errors. Others, such as an ECC error, are the card's.
_KERNEL_ERRORS = (
    driver.CUDA_ERROR_ILLEGAL_ADDRESS,
    driver.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
    driver.CUDA_ERROR_ILLEGAL_INSTRUCTION,
    driver.CUDA_ERROR_MISALIGNED_ADDRESS,
)
# Some Turing chips accept `mma` but have no tensor cores. Their other units reach at most twice the
# Fp32 rate in Fp16, while tensor cores reach at least four times.
_LEAST_TIMES_FP32 = 2.8
_MOST_STREAMED_BYTES = GIB
_COPIES = {"upload": memory.upload, "download": memory.download}


def devices() -> list[EngineDevice]:
    driver.start()
    return [_describe(ordinal) for ordinal in range(get("cuDeviceGetCount"))]


def open_engine(device: EngineDevice) -> Engine:
    driver.start()
    return CudaEngine(_ordinal_of(device))


def _describe(ordinal: int) -> EngineDevice:
    handle, version = get("cuDeviceGet", ordinal), get("cuDriverGetVersion")
    name, address, identity = (ctypes.create_string_buffer(size) for size in (256, 32, 16))
    call("cuDeviceGetName", name, len(name), handle)
    call("cuDeviceGetPCIBusId", address, len(address), handle)
    call("cuDeviceGetUuid_v2", identity, handle)  # Of a MIG instance, it gives the instance's own.
    return EngineDevice(
        "cuda",
        "cuda",
        ordinal,
        name.value.decode(errors="replace"),
        (("cuda_driver", f"{version // 1000}.{version % 1000 // 10}"),),
        manufacturers=("nvidia",),
        address=address.value.decode().lower() or None,
        uuid=str(uuid.UUID(bytes=identity.raw)),
        total_bytes=get("cuDeviceTotalMem_v2", handle) or None,
        cache_bytes=_attribute(driver.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, handle) or None,
        is_integrated=bool(_attribute(driver.CU_DEVICE_ATTRIBUTE_INTEGRATED, handle)),
    )


def _attribute(which: int, handle: int) -> int:
    return get("cuDeviceGetAttribute", which, handle)


def _ordinal_of(device: EngineDevice) -> int:
    """Finds a device that another process listed. The ordinals shift if a card was lost since."""
    for each in devices():
        if (each.uuid, each.address) == (device.uuid, device.address):
            return each.index_in_engine
    raise Unmeasured(Reason.DRIVER_ERROR, f"the driver no longer lists {device.address}")


@contextmanager
def _first_run() -> Iterator[None]:
    """Treats a kernel that crashes in its first check like one that gives a wrong result there."""
    try:
        yield
    except CudaError as error:
        if error.code not in _KERNEL_ERRORS:
            raise
        raise FirstCheckFailed(str(error)) from None


class CudaEngine(Engine):
    """Runs workloads in one card's primary context."""

    def __init__(self, ordinal: int) -> None:
        self._context = CudaContext(ordinal)
        call("cuCtxSetCurrent", self._context.handle)
        handle = self._context.device
        self._units = _attribute(driver.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle)
        major = _attribute(driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
        minor = _attribute(driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)
        self._capability = 10 * major + minor
        self._fp16_times_fp32: float | None = None
        self._timer = driver.Timer()
        self._peers: WeakValueDictionary[int, memory.Peer] = WeakValueDictionary()
        # The memory kernels are checked now, because the card is hot by the time they are used.
        with _first_run():
            self._patterns = self._try_patterns()

    def work(self, spec: WorkSpec) -> Work:
        if spec.name in instructions.ELEMENTS:
            return self._product(spec.name)
        if spec.name.endswith(WITH_MEMORY):
            size = 1 << min(spec.size_bytes, _MOST_STREAMED_BYTES).bit_length() - 1
            if size < MIB:
                raise unsupported("too little memory is free to read any under load")
            buffer = streamed_buffer(self._context, size)
            return self._product(spec.name.removesuffix(WITH_MEMORY), buffer)
        if spec.name == "launch":
            return memory.Launch()
        if spec.name == "copy":
            return memory.DeviceCopy(self._checked_patterns(), self._context, spec.size_bytes)
        if spec.name in _COPIES:
            return _COPIES[spec.name](self._context, spec.size_bytes)
        if spec.peer is not None:
            ordinal = _ordinal_of(spec.peer)
            peer = self._peers.get(ordinal) or memory.Peer(self._context, ordinal)
            self._peers[ordinal] = peer
            return memory.PeerCopy(self._context, peer, spec.size_bytes)
        stream = {"read": memory.Read, "write": memory.Write}[spec.name]
        return stream(self._checked_patterns(), DeviceMemory(self._context, spec.size_bytes))

    def blocks(self) -> Blocks:
        return memory.CudaBlocks(self._context, self._checked_patterns())

    def wait(self) -> None:
        call("cuCtxSynchronize")

    def timed(self, submit: Callable[[], None]) -> float:
        return self._timer.seconds(submit)

    def free_bytes(self) -> int:
        return get("cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t()))

    def _try_patterns(self) -> PatternKernels | Unmeasured:
        try:
            patterns = PatternKernels(self._context)
            buffer = DeviceMemory(self._context, 3 * CHUNK_BYTES)
            first_check(memory.PatternsTrial(patterns, buffer), self)
        except Unmeasured as problem:
            return problem
        patterns.spread_over(self._units)
        return patterns

    def _checked_patterns(self) -> PatternKernels:
        if isinstance(self._patterns, Unmeasured):
            raise self._patterns
        return self._patterns

    def _loop_of(
        self, instruction: Instruction, buffer: DeviceMemory | None = None
    ) -> InstructionProduct:
        with _first_run():
            return InstructionProduct(self, self._context, instruction, self._units, buffer)

    def _require_tensor_cores(self) -> None:
        if self._fp16_times_fp32 is None:
            fp16, fp32 = (instructions.native(name, self._capability) for name in ("Fp16", "Fp32"))
            fast, slow = (self._loop_of(each).rate_of_one_unit for each in (fp16, fp32))
            self._fp16_times_fp32 = fast / slow
        if self._fp16_times_fp32 < _LEAST_TIMES_FP32:
            times = f"{self._fp16_times_fp32:.1f} times"
            raise unsupported(f"the card has no tensor cores: Fp16 ran at {times} the Fp32 rate")

    def _product(self, precision: str, buffer: DeviceMemory | None = None) -> InstructionProduct:
        instruction = instructions.native(precision, self._capability)
        work = self._loop_of(instruction, buffer)
        is_matrix = instruction.family != "fma"
        if is_matrix and self._capability == instructions.TURING:
            self._require_tensor_cores()
        work.facts |= {
            "matrix_engine": is_matrix,
            "matrix_engine_grounds": f"the kernel's instruction is {instruction.family}",
        }
        if is_matrix and self._capability in instructions.WITH_FASTER_INSTRUCTIONS:
            work.facts["note"] = "the card's tcgen05 instructions may be faster, and were not run"
        return work

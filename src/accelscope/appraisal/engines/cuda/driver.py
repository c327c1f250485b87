"""Calls CUDA's driver API through ctypes: contexts, memory, kernels and timing.

All work goes to a context's default stream, so it runs in the order of the calls. Memory and
contexts are freed when their Python objects are.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from ctypes import c_uint64 as c_address
from functools import cache
from typing import Any

from accelscope.appraisal.protocol import Unmeasured, unsupported
from accelscope.model.absent import Absent, Reason
from accelscope.vendors.common.library import load
from accelscope.vendors.nvidia.recipe import RUNTIME

# The constants keep their names from cuda.h, and a test compares them and `FUNCTIONS` with it.
CUDA_ERROR_OUT_OF_MEMORY = 2
CUDA_ERROR_NO_DEVICE = 100
CUDA_ERROR_NO_BINARY_FOR_GPU = 209
CUDA_ERROR_INVALID_PTX = 218
CUDA_ERROR_JIT_COMPILER_NOT_FOUND = 221
CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222
CUDA_ERROR_JIT_COMPILATION_DISABLED = 223
CUDA_ERROR_ILLEGAL_ADDRESS = 700
CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES = 701
CUDA_ERROR_ILLEGAL_INSTRUCTION = 715
CUDA_ERROR_MISALIGNED_ADDRESS = 716
CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
CU_DEVICE_ATTRIBUTE_INTEGRATED = 18
CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_JIT_ERROR_LOG_BUFFER = 5
CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6

_NOT_COMPILED = (
    CUDA_ERROR_NO_BINARY_FOR_GPU,
    CUDA_ERROR_INVALID_PTX,
    CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    CUDA_ERROR_JIT_COMPILATION_DISABLED,
)
_LOG_BYTES = 1024
_HANDLE_OUT, _INT_OUT, _SIZE_OUT = POINTER(c_void_p), POINTER(c_int), POINTER(c_size_t)
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (_INT_OUT,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (_INT_OUT,),
    "cuDeviceGet": (_INT_OUT, c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetPCIBusId": (c_char_p, c_int, c_int),
    "cuDeviceGetUuid_v2": (c_void_p, c_int),
    "cuDeviceGetAttribute": (_INT_OUT, c_int, c_int),
    "cuDeviceTotalMem_v2": (_SIZE_OUT, c_int),
    "cuDeviceCanAccessPeer": (_INT_OUT, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_HANDLE_OUT, c_int),
    "cuDevicePrimaryCtxRelease_v2": (c_int,),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (_HANDLE_OUT,),
    "cuCtxSynchronize": (),
    "cuCtxEnablePeerAccess": (c_void_p, c_uint),
    "cuCtxDisablePeerAccess": (c_void_p,),
    "cuMemGetInfo_v2": (_SIZE_OUT, _SIZE_OUT),
    "cuMemAlloc_v2": (POINTER(c_address), c_size_t),
    "cuMemFree_v2": (c_address,),
    "cuMemHostAlloc": (_HANDLE_OUT, c_size_t, c_uint),
    "cuMemFreeHost": (c_void_p,),
    "cuMemsetD8_v2": (c_address, c_ubyte, c_size_t),
    "cuMemcpyHtoD_v2": (c_address, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_address, c_size_t),
    "cuMemcpyHtoDAsync_v2": (c_address, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_address, c_size_t, c_void_p),
    "cuMemcpyDtoDAsync_v2": (c_address, c_address, c_size_t, c_void_p),
    "cuMemcpyPeerAsync": (c_address, c_void_p, c_address, c_void_p, c_size_t, c_void_p),
    "cuModuleLoadDataEx": (_HANDLE_OUT, c_void_p, c_uint, _INT_OUT, _HANDLE_OUT),
    "cuModuleGetFunction": (_HANDLE_OUT, c_void_p, c_char_p),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, _HANDLE_OUT, _HANDLE_OUT),
    "cuEventCreate": (_HANDLE_OUT, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
}


class CudaError(RuntimeError):
    """A call to the driver returned `code`."""

    def __init__(self, function: str, code: int) -> None:
        name = c_char_p()
        _function("cuGetErrorName")(code, byref(name))
        super().__init__(f"{function} returned {name.value.decode() if name.value else code}")
        self.code = code


@cache
def _library() -> ctypes.CDLL:
    library = load(RUNTIME.sonames, RUNTIME.directories, {})
    if isinstance(library, Absent):
        raise Unmeasured(library.reason, library.detail)
    return library


@cache
def _function(name: str) -> Any:
    function = getattr(_library(), name, None)
    if function is None:
        raise unsupported(f"NVIDIA's driver is too old: it has no {name}")
    function.argtypes = FUNCTIONS[name]
    return function


def call(name: str, *arguments: object) -> None:
    if code := _function(name)(*arguments):
        raise CudaError(name, code)


def get(name: str, *arguments: object) -> int:
    """Calls a function that returns a number or a handle through its first argument."""
    result = FUNCTIONS[name][0]._type_()
    call(name, byref(result), *arguments)
    return result.value or 0


def start() -> None:
    try:
        call("cuInit", 0)
    except CudaError as error:
        is_empty = error.code == CUDA_ERROR_NO_DEVICE
        reason = Reason.UNSUPPORTED if is_empty else Reason.DRIVER_ERROR
        raise Unmeasured(reason, str(error)) from None


class CudaContext:
    """The primary context of one device."""

    def __init__(self, ordinal: int) -> None:
        self.device = get("cuDeviceGet", ordinal)
        self.handle = get("cuDevicePrimaryCtxRetain", self.device)
        weakref.finalize(self, _function("cuDevicePrimaryCtxRelease_v2"), self.device)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this context the current one for a while."""
        call("cuCtxPushCurrent_v2", self.handle)
        try:
            yield
        finally:
            _function("cuCtxPopCurrent_v2")(byref(c_void_p()))

    def end_access(self) -> None:
        """Ends the current context's direct access to this one.

        Errors are ignored, as in `free`.
        """
        _function("cuCtxDisablePeerAccess")(self.handle)

    def free(self, function: str, address: int) -> None:
        """Frees memory. Errors are ignored: after a fault, the driver refuses every call."""
        if not _function("cuCtxPushCurrent_v2")(self.handle):
            _function(function)(address)
            _function("cuCtxPopCurrent_v2")(byref(c_void_p()))


class DeviceMemory:
    """An allocation on a device. Each method returns when its work is done."""

    def __init__(self, context: CudaContext, size: int) -> None:
        self.context, self.size = context, size
        with context.current():
            self.address = get("cuMemAlloc_v2", size)
        weakref.finalize(self, context.free, "cuMemFree_v2", self.address)

    def clear(self) -> None:
        with self.context.current():
            call("cuMemsetD8_v2", self.address, 0, self.size)
            call("cuCtxSynchronize")

    def write(self, offset: int, data: bytes) -> None:
        with self.context.current():
            call("cuMemcpyHtoD_v2", self.address + offset, data, len(data))
            call("cuCtxSynchronize")

    def read(self, offset: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        with self.context.current():
            call("cuMemcpyDtoH_v2", data, self.address + offset, size)
        return data.raw


class PinnedMemory:
    """Page-locked memory of the host, with the same methods as `DeviceMemory`."""

    def __init__(self, context: CudaContext, size: int) -> None:
        self.size, self.address = size, get("cuMemHostAlloc", size, 0)
        weakref.finalize(self, context.free, "cuMemFreeHost", self.address)

    def clear(self) -> None:
        ctypes.memset(self.address, 0, self.size)

    def write(self, offset: int, data: bytes) -> None:
        ctypes.memmove(self.address + offset, data, len(data))

    def read(self, offset: int, size: int) -> bytes:
        return ctypes.string_at(self.address + offset, size)


class Kernel:
    """An entry of some PTX, compiled by the driver for the current context."""

    def __init__(self, ptx: str, entry: str) -> None:
        log = ctypes.create_string_buffer(_LOG_BYTES)
        options = (c_int * 2)(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (c_void_p * 2)(ctypes.addressof(log), _LOG_BYTES)
        try:
            module = get("cuModuleLoadDataEx", ptx.encode(), len(options), options, values)
        except CudaError as error:
            if error.code not in _NOT_COMPILED:
                raise
            said = log.value.decode(errors="replace").partition("\n")[0][:200]
            why = f"{error}: {said}" if said else error
            raise unsupported(f"the driver cannot compile accelscope's kernel ({why})") from None
        self._handle = get("cuModuleGetFunction", module, entry.encode())

    def launch(self, blocks: int, threads: int, *arguments: c_address | c_uint) -> None:
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        grid = (blocks, 1, 1, threads, 1, 1)
        call("cuLaunchKernel", self._handle, *grid, 0, None, pointers or None, None)


class Timer:
    """Times work on the device's own clock."""

    def __init__(self) -> None:
        self._start, self._end = get("cuEventCreate", 0), get("cuEventCreate", 0)

    def seconds(self, submit: Callable[[], None]) -> float:
        call("cuEventRecord", self._start, None)
        submit()
        call("cuEventRecord", self._end, None)
        call("cuCtxSynchronize")
        milliseconds = c_float()
        call("cuEventElapsedTime", byref(milliseconds), self._start, self._end)
        return milliseconds.value / 1000

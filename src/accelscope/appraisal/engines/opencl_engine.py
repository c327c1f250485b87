"""Benchmarks any device that has an OpenCL driver."""

from __future__ import annotations

import contextlib
import ctypes
import uuid
from collections.abc import Callable
from importlib import import_module, resources
from typing import Any

from accelscope.appraisal.engines.base import (
    Blocks,
    Engine,
    Work,
)
from accelscope.appraisal.engines.opencl_chains import fastest_chains
from accelscope.appraisal.engines.opencl_memory import OpenclBlocks, memory_work
from accelscope.appraisal.host_resources import last_cache_bytes
from accelscope.appraisal.protocol import ERROR_LIMITS, EngineDevice, WorkSpec, unsupported
from accelscope.host.files import Host
from accelscope.vendors.catalog import VENDORS

cl: Any = import_module("pyopencl")
_PCI_BUS_INFO_KHR, _DEVICE_UUID_KHR = 0x410F, 0x106A  # pyopencl has no name for either.
_MANUFACTURERS = {0x8086: "intel", **{vendor.pci_vendor: vendor.name for vendor in VENDORS}}
_GROUP_ITEMS = 256


def devices() -> list[EngineDevice]:
    if not (found := _handles()):
        raise unsupported("no OpenCL driver lists a device")
    return [_describe(index, handle) for index, handle in enumerate(found)]


def open_engine(device: EngineDevice) -> Engine:
    return OpenclEngine(_handles()[device.index_in_engine])


def _handles() -> list[Any]:
    found = []
    with contextlib.suppress(cl.Error):  # Having no platform is an error.
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += platform.get_devices()
    return found


def _describe(index: int, handle: Any) -> EngineDevice:
    is_cpu = bool(handle.type & cl.device_type.CPU)
    unique = _extension_info(handle, "cl_khr_device_uuid", _DEVICE_UUID_KHR, ctypes.c_ubyte * 16)
    unified = None
    with contextlib.suppress(cl.Error):  # OpenCL 2.0 deprecated this query.
        unified = bool(handle.host_unified_memory)
    return EngineDevice(
        "opencl",
        "cpu" if is_cpu else "gpu",
        index,
        handle.name.strip(),
        (("pyopencl", cl.VERSION_TEXT), ("platform", " ".join(handle.platform.version.split()))),
        manufacturers=(_MANUFACTURERS[handle.vendor_id],)
        if handle.vendor_id in _MANUFACTURERS
        else (),
        address=None if is_cpu else address_of(handle),
        uuid=str(uuid.UUID(bytes=bytes(unique))) if unique else None,
        total_bytes=handle.global_mem_size,
        # A card reports its first-level cache, which is of no use here.
        cache_bytes=last_cache_bytes(Host()) if is_cpu else None,
        is_integrated=unified,
        driver_version=handle.driver_version,
        threads=handle.max_compute_units if is_cpu else None,
    )


def address_of(handle: Any) -> str | None:
    """Returns the device's PCI address, from the Khronos, NVIDIA or AMD extension."""
    if address := _extension_info(
        handle, "cl_khr_pci_bus_info", _PCI_BUS_INFO_KHR, ctypes.c_uint32 * 4
    ):
        return "{:04x}:{:02x}:{:02x}.{:x}".format(*address)
    extensions = handle.extensions.split()
    with contextlib.suppress(cl.Error, AttributeError):
        if "cl_nv_device_attribute_query" in extensions:
            device = handle.pci_slot_id_nv >> 3  # The low bits are the function.
            return f"{handle.pci_domain_id_nv:04x}:{handle.pci_bus_id_nv:02x}:{device:02x}"
        if "cl_amd_device_attribute_query" in extensions:  # It has no domain, and signed bytes.
            address = handle.topology_amd
            return (
                f"{address.bus & 0xFF:02x}:{address.device & 0xFF:02x}.{address.function & 0xFF:x}"
            )
    return None


def _extension_info(handle: Any, extension: str, parameter: int, kind: Any) -> list[int] | None:
    """Calls clGetDeviceInfo for a parameter of an extension that pyopencl does not know.

    Any OpenCL loader accepts the handle, because a handle starts with its driver's dispatch table.
    """
    if extension not in handle.extensions.split():
        return None
    answer = kind()
    for library in (cl._cl.__file__, "libOpenCL.so.1"):  # A wheel brings a loader of its own.
        with contextlib.suppress(OSError, AttributeError):
            failed = ctypes.CDLL(library).clGetDeviceInfo(
                ctypes.c_void_p(handle.int_ptr),
                ctypes.c_uint32(parameter),
                ctypes.c_size_t(ctypes.sizeof(answer)),
                ctypes.byref(answer),
                None,
            )
            return None if failed else list(answer)
    return None


class OpenclEngine(Engine):
    """Runs workloads on one OpenCL device, and times them with profiling events."""

    def __init__(self, handle: Any) -> None:
        self.cl, self.handle = cl, handle
        self.is_cpu = bool(handle.type & cl.device_type.CPU)
        self.context = cl.Context([handle])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(self.context, properties=profiling)
        self._first: Any = None
        self._last: Any = None

    def work(self, spec: WorkSpec) -> Work:
        if spec.name not in ERROR_LIMITS:
            return memory_work(self, spec)
        if spec.name not in ("Fp32", "Fp16"):
            raise unsupported("OpenCL C has no such arithmetic; PyTorch may have it")
        if spec.name == "Fp16" and "cl_khr_fp16" not in self.handle.extensions.split():
            raise unsupported("the OpenCL driver lacks cl_khr_fp16")
        return fastest_chains(self, spec)

    def blocks(self) -> Blocks:
        return OpenclBlocks(self)

    def wait(self) -> None:
        self.queue.finish()

    def timed(self, submit: Callable[[], None]) -> float:
        self._first = None
        submit()
        self.wait()
        return float(self._last.profile.end - self._first.profile.start) / 1e9

    def record_event(self, event: Any) -> None:
        """Records a command's event. `timed` measures from the first event to the last."""
        self._first, self._last = self._first or event, event

    def program(self, file: str, **definitions: object) -> Any:
        source = resources.files("accelscope.appraisal.engines").joinpath(file).read_text()
        options = [f"-D{name}={value}" for name, value in definitions.items()]
        return cl.Program(self.context, source).build(options, cache_dir=False)

    def buffer(self, size_bytes: int) -> Any:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size_bytes)

    def group_items(self, kernel: Any) -> int:
        """Chooses the kernel's work-group size: 1 on a CPU, and a power of two on a card."""
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.handle)
        return 1 if self.is_cpu else min(_GROUP_ITEMS, 1 << int(most).bit_length() - 1)

    def launch(self, kernel: Any, items: int, group: int) -> None:
        self.record_event(cl.enqueue_nd_range_kernel(self.queue, kernel, (items,), (group,)))

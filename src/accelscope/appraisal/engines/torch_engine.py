"""Benchmarks a card with PyTorch and its vendor plug-ins, or the CPU with its CPU kernels.

The user installs PyTorch, so it may be missing. Importing it by name keeps type checks independent
of it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from accelscope.appraisal.engines.base import Blocks, Engine, Work, require
from accelscope.appraisal.engines.torch_memory import TorchBlocks, memory_work
from accelscope.appraisal.engines.torch_product import product
from accelscope.appraisal.host_resources import last_cache_bytes
from accelscope.appraisal.protocol import (
    ERROR_LIMITS,
    EngineDevice,
    Unmeasured,
    WorkSpec,
    first_line,
)
from accelscope.host.files import Host
from accelscope.model.absent import Reason
from accelscope.vendors.catalog import VENDORS
from accelscope.vendors.common.compute import runtime_of

torch: Any = import_module("torch")


_RUNTIMES = {vendor.name: found for vendor in VENDORS if (found := runtime_of(vendor.name))}
_PLUG_INS = {r.torch_device: r.torch_plugin for r in _RUNTIMES.values() if r.torch_plugin}
_INTEL_KIND = "xpu"
_KINDS = tuple(dict.fromkeys(["cuda", _INTEL_KIND, *(r.torch_device for r in _RUNTIMES.values())]))


def devices() -> list[EngineDevice]:
    cache, threads = last_cache_bytes(Host()), torch.get_num_threads()
    found = [
        EngineDevice("torch", "cpu", 0, "CPU", _versions("cpu"), cache_bytes=cache, threads=threads)
    ]
    for kind in _KINDS:
        runtime = _runtime(kind)
        if runtime is not None and runtime.is_available():
            found += [_describe(kind, runtime, n) for n in range(runtime.device_count())]
    return found


def open_engine(device: EngineDevice) -> Engine:
    return TorchEngine(device)


def _vendors_of(kind: str) -> tuple[str, ...]:
    """Returns the vendors that a device of this kind may be from.

    Several vendors ship a PyTorch in which `cuda` means their own cards.
    """
    if kind == _INTEL_KIND:
        return ("intel",)
    build = (kind, kind == "cuda" and bool(torch.version.hip))
    return tuple(name for name, r in _RUNTIMES.items() if (r.torch_device, r.torch_is_hip) == build)


def _runtime(kind: str) -> Any:
    """Returns a device module such as `torch.cuda`, after importing its plug-in if it has one."""
    if (plug_in := _PLUG_INS.get(kind)) and find_spec(plug_in):
        try:
            import_module(plug_in)
        except Exception as error:
            raise Unmeasured(Reason.NO_LIBRARY, f"{plug_in}: {first_line(error)}") from None
    return getattr(torch, kind, None)


def _versions(kind: str) -> tuple[tuple[str, str], ...]:
    versions = {"torch": torch.__version__}
    if kind != "cpu":
        versions |= {name: getattr(torch.version, name, "") for name in ("cuda", "hip", "xpu")}
    if kind in _PLUG_INS:
        versions[_PLUG_INS[kind]] = getattr(sys.modules.get(_PLUG_INS[kind]), "__version__", "")
    return tuple((name, str(version)) for name, version in versions.items() if version)


def _describe(kind: str, runtime: Any, index: int) -> EngineDevice:
    """Describes one device. The available properties depend on the plug-in and its version."""
    properties = runtime.get_device_properties(index)

    def first_property(*names: str) -> Any:
        values = (getattr(properties, name, None) for name in names)
        return next((value for value in values if value is not None), None)

    address = [first_property(f"pci_{part}_id") for part in ("domain", "bus", "device")]
    uuid, integrated = first_property("uuid"), first_property("is_integrated", "is_integrated_gpu")
    has_address = all(isinstance(part, int) for part in address)
    return EngineDevice(
        "torch",
        kind,
        index,
        str(first_property("name") or kind),
        _versions(kind),
        manufacturers=_vendors_of(kind),
        address="{:04x}:{:02x}:{:02x}".format(*address) if has_address else None,
        uuid=str(uuid) if uuid else None,
        total_bytes=first_property("total_memory") or None,
        cache_bytes=first_property("last_level_cache_size", "L2_cache_size") or None,
        is_integrated=None if integrated is None else bool(integrated),
        driver_version=str(first_property("driver_version") or "") or None,
    )


class TorchEngine(Engine):
    """Runs workloads on one PyTorch device, and times them with events where those work."""

    def __init__(self, device: EngineDevice) -> None:
        self.device = device
        self.runtime = _runtime(device.kind)
        self.torch_device = "cpu" if device.is_cpu else f"{device.kind}:{device.index_in_engine}"
        if not device.is_cpu:
            self.runtime.set_device(device.index_in_engine)
        # PyTorch lists a card even if the build has no kernels for it, so run a kernel.
        require(
            torch.ones(4, device=self.torch_device).sum().item() == 4, "four ones do not sum to 4"
        )
        self._has_events = not device.is_cpu and self._events_work()

    def work(self, spec: WorkSpec) -> Work:
        return (product if spec.name in ERROR_LIMITS else memory_work)(self, spec)

    def blocks(self) -> Blocks:
        return TorchBlocks(self.torch_device)

    def wait(self) -> None:
        if not self.device.is_cpu:
            self.runtime.synchronize()

    def timed(self, submit: Callable[[], None]) -> float | None:
        return self._between_events(submit) if self._has_events else super().timed(submit)

    def free_bytes(self) -> int | None:
        try:
            return int(self.runtime.mem_get_info(self.device.index_in_engine)[0])
        except (AttributeError, RuntimeError):  # Some of Intel's cards cannot tell.
            return None

    def release(self) -> None:
        if not self.device.is_cpu:
            self.runtime.empty_cache()

    def _between_events(self, submit: Callable[[], None]) -> float:
        start, end = (self.runtime.Event(enable_timing=True) for _ in range(2))
        start.record()
        submit()
        end.record()
        self.wait()
        return float(start.elapsed_time(end)) / 1000

    def _events_work(self) -> bool:
        try:
            self._between_events(lambda: None)
        except (AttributeError, RuntimeError, TypeError):
            return False
        return True

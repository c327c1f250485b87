"""Cards through PyTorch and its plug-ins, and the host's processor through its CPU kernels."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from accelscope.appraisal.engines.base import Blocks, Engine, Work, require
from accelscope.appraisal.engines.torch_memory import TorchBlocks, memory_work
from accelscope.appraisal.engines.torch_module import torch
from accelscope.appraisal.engines.torch_products import product
from accelscope.appraisal.room import last_cache_bytes
from accelscope.appraisal.terms import ERROR_LIMITS, Device, Order, Unmeasured, first_line
from accelscope.host.files import Host
from accelscope.model.absent import Reason
from accelscope.vendors.catalog import VENDORS
from accelscope.vendors.runtimes import runtime_of

_RUNTIMES = {vendor.name: found for vendor in VENDORS if (found := runtime_of(vendor.name))}
_PLUG_INS = {r.torch_device: r.torch_plugin for r in _RUNTIMES.values() if r.torch_plugin}
_INTEL_KIND = "xpu"
_KINDS = tuple(dict.fromkeys(["cuda", _INTEL_KIND, *(r.torch_device for r in _RUNTIMES.values())]))


def devices() -> list[Device]:
    cache, threads = last_cache_bytes(Host()), torch.get_num_threads()
    found = [Device("torch", "cpu", 0, "CPU", _versions("cpu"), cache_bytes=cache, threads=threads)]
    for kind in _KINDS:
        runtime = _runtime(kind)
        if runtime is not None and runtime.is_available():
            found += [_describe(kind, runtime, n) for n in range(runtime.device_count())]
    return found


def open_engine(device: Device) -> Engine:
    return TorchEngine(device)


def _makers(kind: str) -> tuple[str, ...]:
    """The vendors whose card this may be. Several ship a PyTorch whose `cuda` is their own card."""
    if kind == _INTEL_KIND:
        return ("intel",)
    build = (kind, kind == "cuda" and bool(torch.version.hip))
    return tuple(name for name, r in _RUNTIMES.items() if (r.torch_device, r.torch_is_hip) == build)


def _runtime(kind: str) -> Any:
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


def _describe(kind: str, runtime: Any, index: int) -> Device:
    """Which properties there are depends on the plug-in, and on its version."""
    properties = runtime.get_device_properties(index)

    def told(*names: str) -> Any:
        values = (getattr(properties, name, None) for name in names)
        return next((value for value in values if value is not None), None)

    place = [told(f"pci_{part}_id") for part in ("domain", "bus", "device")]
    uuid, integrated = told("uuid"), told("is_integrated", "is_integrated_gpu")
    has_place = all(isinstance(part, int) for part in place)
    return Device(
        "torch",
        kind,
        index,
        str(told("name") or kind),
        _versions(kind),
        makers=_makers(kind),
        address="{:04x}:{:02x}:{:02x}".format(*place) if has_place else None,
        uuid=str(uuid) if uuid else None,
        total_bytes=told("total_memory") or None,
        cache_bytes=told("last_level_cache_size", "L2_cache_size") or None,
        is_integrated=None if integrated is None else bool(integrated),
        driver_version=str(told("driver_version") or "") or None,
    )


class TorchEngine(Engine):
    def __init__(self, device: Device) -> None:
        self.device = device
        self.runtime = _runtime(device.kind)
        self.place = "cpu" if device.is_cpu else f"{device.kind}:{device.index_in_engine}"
        if not device.is_cpu:
            self.runtime.set_device(device.index_in_engine)
        # A build with no kernels for this card lists it all the same.
        require(torch.ones(4, device=self.place).sum().item() == 4, "four ones do not sum to 4")
        self._has_events = not device.is_cpu and self._events_work()

    def work(self, order: Order) -> Work:
        return (product if order.name in ERROR_LIMITS else memory_work)(self, order)

    def blocks(self) -> Blocks:
        return TorchBlocks(self.place)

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

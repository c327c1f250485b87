"""Decides how much of the device's and the host's memory each benchmark may allocate."""

from __future__ import annotations

from accelscope.appraisal.context import RunContext
from accelscope.appraisal.host_resources import host_free_bytes, meminfo_bytes
from accelscope.appraisal.protocol import Unmeasured, unsupported
from accelscope.appraisal.targets import Target
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import GIB, MIB
from accelscope.views.wording import size_text

_GRAIN_BYTES = 8 * MIB
_UNKNOWN_CACHE_BYTES = 32 * MIB


class MemoryBudget:
    """Sizes the benchmarks' buffers from the memory that is free.

    `host` must be the machine as this process sees it, because those limits apply to the engine.
    """

    def __init__(self, context: RunContext, target: Target, host: Host) -> None:
        self._context, self._target, self._host = context, target, host
        device, kind = context.client.device, target.card and target.card.memory_kind
        is_own = kind == "dedicated" or device.is_integrated is False
        # Memory counts as shared with the host unless it is known to be dedicated.
        self.is_shared = device.is_cpu or bool(device.is_integrated) or kind == "unified"
        self.is_shared |= not is_own

    def physical_bytes(self) -> int | Absent:
        device, card = self._context.client.device, self._target.card
        if device.is_cpu:
            return meminfo_bytes(self._host, "MemTotal")
        if card and not self._target.is_partition and isinstance(card.memory_total_bytes, int):
            return card.memory_total_bytes
        return device.total_bytes or Absent(Reason.UNSUPPORTED, "the runtime gives no size")

    def host_free_bytes(self) -> int:
        """Returns the host's available memory, or raises if that is unknown."""
        host_free = host_free_bytes(self._host)
        if isinstance(host_free, Absent):
            raise Unmeasured(
                host_free.reason, f"the host's free memory is unknown: {host_free.detail}"
            )
        return host_free

    def free_bytes(self) -> int | None:
        """Returns the device's free memory. OpenCL does not report it, so ask the sampler then.

        Vulkan gives an estimate, and puts what does not fit in the host's memory without an error,
        so the smaller of the two figures counts.
        """
        client = self._context.client
        figures: list[int | Absent | None] = [client.ask("free_bytes")]
        is_certain = figures[0] is not None and client.device.engine != "vulkan"
        if not (is_certain or self._target.is_partition):
            figures.append(self._context.sensor(fresh=True).free_bytes)
        return min((free for free in figures if isinstance(free, int)), default=None)

    def share_bytes(self) -> int:
        """Returns a quarter of the free memory, which is always safe to allocate."""
        total = self._context.client.device.total_bytes
        if not self.is_shared and (free := self.free_bytes()) is not None:
            return free // 4
        host_free = self.host_free_bytes()
        return min(host_free, total or host_free) // 4

    def stream_bytes(self) -> int:
        """Sizes the bandwidth tests' buffer, so that no cache can hold much of it."""
        device = self._context.client.device
        least = 8 * (device.cache_bytes or _UNKNOWN_CACHE_BYTES)
        least += -least % _GRAIN_BYTES
        most = self.share_bytes() // _GRAIN_BYTES * _GRAIN_BYTES
        if most < least:
            raise unsupported(f"passing the caches takes {size_text(least)}; too little is free")
        return min(max(least, 256 * MIB if device.is_cpu else GIB), most)

    def transfer_bytes(self) -> int:
        """Sizes the buffer for copies to the host or to a peer.

        The host holds three copies of it: the pinned buffer, the original and one for the
        comparison.
        """
        most = min(self.share_bytes(), self.host_free_bytes() // 8)
        if most < 2 * _GRAIN_BYTES:
            raise unsupported("too little memory is free for a copy")
        return min(256 * MIB, most // _GRAIN_BYTES * _GRAIN_BYTES)

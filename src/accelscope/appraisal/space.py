"""How much memory a measurement may take, of the device's and of the host's."""

from __future__ import annotations

from accelscope.appraisal.room import meminfo_bytes, room_bytes
from accelscope.appraisal.targets import Target
from accelscope.appraisal.terms import Unmeasured, unsupported
from accelscope.appraisal.trial import Trial
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import GIB, MIB
from accelscope.views.wording import size_text

_GRAIN_BYTES = 8 * MIB
_UNKNOWN_CACHE_BYTES = 32 * MIB


class Space:
    def __init__(self, trial: Trial, target: Target, host: Host) -> None:
        """`host` is the machine as this process sees it, whose limits bind our engine."""
        self._trial, self._target, self._host = trial, target, host
        device, kind = trial.rig.device, target.card and target.card.memory_kind
        is_own = kind == "dedicated" or device.is_integrated is False
        # Whatever is unsure counts as the host's.
        self.is_shared = device.is_cpu or bool(device.is_integrated) or kind == "unified"
        self.is_shared |= not is_own

    def physical_bytes(self) -> int | Absent:
        device, card = self._trial.rig.device, self._target.card
        if device.is_cpu:
            return meminfo_bytes(self._host, "MemTotal")
        if card and not self._target.is_partition and isinstance(card.memory_total_bytes, int):
            return card.memory_total_bytes
        return device.total_bytes or Absent(Reason.UNSUPPORTED, "the runtime gives no size")

    def room_bytes(self) -> int:
        room = room_bytes(self._host)
        if isinstance(room, Absent):
            raise Unmeasured(room.reason, f"the host's free memory is unknown: {room.detail}")
        return room

    def free_bytes(self) -> int | None:
        """Of the device's own memory. OpenCL does not tell, so there the sampler does."""
        free: int | Absent | None = self._trial.rig.ask("free_bytes")
        if free is None and not self._target.is_partition:
            free = self._trial.sensor(fresh=True).free_bytes
        return free if isinstance(free, int) else None

    def share_bytes(self) -> int:
        """A quarter of what is free, which is safe to take without asking."""
        total = self._trial.rig.device.total_bytes
        if not self.is_shared and (free := self.free_bytes()) is not None:
            return free // 4
        room = self.room_bytes()
        return min(room, total or room) // 4

    def stream_bytes(self) -> int:
        """So large that no cache holds much of it."""
        device = self._trial.rig.device
        least = 8 * (device.cache_bytes or _UNKNOWN_CACHE_BYTES)
        least += -least % _GRAIN_BYTES
        most = self.share_bytes() // _GRAIN_BYTES * _GRAIN_BYTES
        if most < least:
            raise unsupported(f"passing the caches takes {size_text(least)}; too little is free")
        return min(max(least, 256 * MIB if device.is_cpu else GIB), most)

    def transfer_bytes(self) -> int:
        """The host holds it three times over: pinned, as it was made, and to compare with."""
        most = min(self.share_bytes(), self.room_bytes() // 8)
        if most < 2 * _GRAIN_BYTES:
            raise unsupported("too little memory is free for a copy")
        return min(256 * MIB, most // _GRAIN_BYTES * _GRAIN_BYTES)

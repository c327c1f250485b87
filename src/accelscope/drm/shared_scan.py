"""One scan of /proc, shared by the cards of a round, whose threads each read their own fdinfo.

A read of fdinfo can block in the driver, so no thread reads another card's, or waits long for it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.drm.clients import FdSample, sight
from accelscope.drm.devices import DrmDevice, discover
from accelscope.drm.rates import Clock
from accelscope.drm.scan import Descriptor, scan
from accelscope.host.files import Host
from accelscope.host.pci import asleep
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, Answers

HANDOVER_SECONDS = 0.25
_NO_CARD = ""  # Stands for the key where a node is none of our cards'.
_ON_A_PARTITION = Absent(
    Reason.UNSUPPORTED, "a process uses an amdgpu partition, and its fdinfo names no card"
)
_STRAYS_HANG = Absent(Reason.TIMED_OUT, "the fdinfo of a node of no known card did not answer")


class _Sorted(NamedTuple):
    by_card: dict[str, list[Descriptor]]
    doubtful: set[str]  # Cards with a descriptor that may turn out to be another's.
    partition_nodes: set[str]
    incomplete: Absent | None


class SharedScan:
    def __init__(
        self, host: Host, devices: Sequence[DrmDevice], cards: Sequence[str], clock: Clock
    ) -> None:
        """`cards` are the keys of those devices whose threads will come."""
        self._host = host
        self._devices = {device.key: device for device in devices}
        self._cards = cards
        self._clock = clock
        self._scanning = threading.Lock()
        self._sorted: _Sorted | None = None
        self._found: dict[str, list[FdSample]] = {key: [] for key in self._devices}
        self._done = {key: threading.Event() for key in (*self._devices, _NO_CARD)}
        self._partition_in_use = False
        self.kfd_holders: frozenset[int] = frozenset()  # Known once `sightings` has returned.

    def sightings(
        self, device: DrmDevice, answers: Answers
    ) -> tuple[list[FdSample], Absent | None]:
        """The device's descriptors, and why some may be missing."""
        answers["/proc/*/fd"] = PENDING
        with self._scanning:
            work = self._sorted = self._sorted or self._scan()
        answers["/proc/*/fd"] = work.incomplete.detail if work.incomplete else "ok"

        answers["/proc/*/fdinfo"] = PENDING
        self._read(device.key, work)
        answers["/proc/*/fdinfo"] = "ok"

        deadline = time.monotonic() + HANDOVER_SECONDS
        for key in work.doubtful:
            self._done[key].wait(max(deadline - time.monotonic(), 0))
        incomplete = work.incomplete
        if _NO_CARD in work.doubtful and not self._done[_NO_CARD].is_set():
            incomplete = incomplete or _STRAYS_HANG
        if self._partition_in_use and device.driver == "amdgpu":
            incomplete = incomplete or _ON_A_PARTITION
        return list(self._found[device.key]), incomplete

    def leave(self, key: str) -> None:
        """No more will be handed over by this card."""
        if key in self._done:
            self._done[key].set()

    def _scan(self) -> _Sorted:
        descriptors, incomplete, self.kfd_holders = scan(self._host)
        cards = {node: key for key, device in self._devices.items() for node in device.nodes}
        has_strays = any(descriptor.node not in cards for descriptor in descriptors)
        partition_nodes = self._partition_nodes() if has_strays else set()
        work = _Sorted({key: [] for key in self._done}, set(), partition_nodes, incomplete)
        for descriptor in descriptors:
            key = cards.get(descriptor.node, _NO_CARD)
            if not descriptor.is_certain or descriptor.node in partition_nodes:
                work.doubtful.add(key)
            elif key not in self._cards:
                continue
            work.by_card[key].append(descriptor)
        for key in work.doubtful.difference(self._cards):
            threading.Thread(target=self._read, args=(key, work), daemon=True).start()
        return work

    def _partition_nodes(self) -> set[str]:
        devices = discover(self._host)
        if isinstance(devices, Absent):
            return set()
        return {node for device in devices if device.is_partition for node in device.nodes}

    def _read(self, key: str, work: _Sorted) -> None:
        try:
            descriptors = work.by_card[key]
            sleeping = self._why_not_to_read(key) if descriptors else None
            for descriptor in descriptors:
                if sleeping:
                    self._file(key, FdSample(descriptor.pid, self._clock(), sleeping))
                elif sighting := sight(self._host, descriptor, self._clock):
                    placed = self._file(key, sighting)
                    if not placed and descriptor.node in work.partition_nodes:
                        self._partition_in_use = True
        finally:
            self.leave(key)

    def _file(self, key: str, sighting: FdSample) -> bool:
        """Under the card that its text names, else the node's. False if neither is known."""
        if not isinstance(sighting.info, Absent) and sighting.info.pci_address:
            named = sighting.info.pci_address
            # A device that sysfs shows off PCI, as virtio's may be, keeps its own descriptors.
            if named in self._devices or key == _NO_CARD or self._devices[key].pci_address:
                key = named
        if key in self._found:
            self._found[key].append(sighting)
        return key != _NO_CARD

    def _why_not_to_read(self, key: str) -> Absent | None:
        """xe wakes its card to print fdinfo, and a node of no known card may be that card's."""
        for device in self._devices.values():
            suspect = device.driver == "xe" and key in (device.key, _NO_CARD)
            if suspect and (sleeping := asleep(self._host, device.folder)):
                return sleeping
        return None

"""Shares one scan of /proc among the threads that read different cards at the same time.

Reading fdinfo can block in the kernel driver. So each thread reads only the descriptors of its own
card, and waits at most `HANDOVER_SECONDS` for other threads.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.drm.clients import FdSample, read_fdinfo
from accelscope.drm.devices import DrmDevice, discover
from accelscope.drm.rates import Clock
from accelscope.drm.scan import Descriptor, scan
from accelscope.host.files import Host
from accelscope.host.pci import asleep
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, CallLog

HANDOVER_SECONDS = 0.25
_NO_CARD = ""  # The key for a node that belongs to none of the listed cards.
_ON_A_PARTITION = Absent(
    Reason.UNSUPPORTED, "a process uses an amdgpu partition, and its fdinfo names no card"
)
_UNKNOWN_NODE_HANGS = Absent(
    Reason.TIMED_OUT, "the fdinfo of a node of no known card did not answer"
)


class _Assignment(NamedTuple):
    """The scanned descriptors, assigned to cards by their node."""

    by_card: dict[str, list[Descriptor]]
    uncertain: set[str]  # Cards with a descriptor whose fdinfo may name another card.
    partition_nodes: set[str]
    incomplete: Absent | None


class SharedScan:
    """One round's scan. The first thread that needs the scan runs it, and the others reuse it."""

    def __init__(
        self, host: Host, devices: Sequence[DrmDevice], cards: Sequence[str], clock: Clock
    ) -> None:
        """`cards` holds the keys of the devices that are read in this round."""
        self._host = host
        self._devices = {device.key: device for device in devices}
        self._cards = cards
        self._clock = clock
        self._scanning = threading.Lock()
        self._assignment: _Assignment | None = None
        self._found: dict[str, list[FdSample]] = {key: [] for key in self._devices}
        self._done = {key: threading.Event() for key in (*self._devices, _NO_CARD)}
        self._partition_in_use = False
        self.kfd_holders: frozenset[int] = frozenset()  # Set by the first `fd_samples`.

    def fd_samples(
        self, device: DrmDevice, answers: CallLog
    ) -> tuple[list[FdSample], Absent | None]:
        """Returns the fdinfo of the device's descriptors, and why some may be missing."""
        answers["/proc/*/fd"] = PENDING
        with self._scanning:
            work = self._assignment = self._assignment or self._scan()
        answers["/proc/*/fd"] = work.incomplete.detail if work.incomplete else "ok"

        answers["/proc/*/fdinfo"] = PENDING
        self._read(device.key, work)
        answers["/proc/*/fdinfo"] = "ok"

        deadline = time.monotonic() + HANDOVER_SECONDS
        for key in work.uncertain:
            self._done[key].wait(max(deadline - time.monotonic(), 0))
        incomplete = work.incomplete
        if _NO_CARD in work.uncertain and not self._done[_NO_CARD].is_set():
            incomplete = incomplete or _UNKNOWN_NODE_HANGS
        if self._partition_in_use and device.driver == "amdgpu":
            incomplete = incomplete or _ON_A_PARTITION
        return list(self._found[device.key]), incomplete

    def leave(self, key: str) -> None:
        """Marks a card as finished, so that other cards stop waiting for descriptors from it."""
        if key in self._done:
            self._done[key].set()

    def _scan(self) -> _Assignment:
        descriptors, incomplete, self.kfd_holders = scan(self._host)
        cards = {node: key for key, device in self._devices.items() for node in device.nodes}
        has_unknown_nodes = any(descriptor.node not in cards for descriptor in descriptors)
        partition_nodes = self._partition_nodes() if has_unknown_nodes else set()
        work = _Assignment({key: [] for key in self._done}, set(), partition_nodes, incomplete)
        for descriptor in descriptors:
            key = cards.get(descriptor.node, _NO_CARD)
            if not descriptor.is_certain or descriptor.node in partition_nodes:
                work.uncertain.add(key)
            elif key not in self._cards:
                continue
            work.by_card[key].append(descriptor)
        for key in work.uncertain.difference(self._cards):
            threading.Thread(target=self._read, args=(key, work), daemon=True).start()
        return work

    def _partition_nodes(self) -> set[str]:
        devices = discover(self._host)
        if isinstance(devices, Absent):
            return set()
        return {node for device in devices if device.is_partition for node in device.nodes}

    def _read(self, key: str, work: _Assignment) -> None:
        try:
            descriptors = work.by_card[key]
            sleeping = self._why_not_to_read(key) if descriptors else None
            for descriptor in descriptors:
                if sleeping:
                    self._store(key, FdSample(descriptor.pid, self._clock(), sleeping))
                elif sample := read_fdinfo(self._host, descriptor, self._clock):
                    has_card = self._store(key, sample)
                    if not has_card and descriptor.node in work.partition_nodes:
                        self._partition_in_use = True
        finally:
            self.leave(key)

    def _store(self, key: str, sample: FdSample) -> bool:
        """Stores a sample under the card that its fdinfo names, or else under the node's card.

        Return False if neither card is known.
        """
        if not isinstance(sample.info, Absent) and sample.info.pci_address:
            named = sample.info.pci_address
            # A device that sysfs shows off PCI, as virtio's may be, keeps its own descriptors.
            if named in self._devices or key == _NO_CARD or self._devices[key].pci_address:
                key = named
        if key in self._found:
            self._found[key].append(sample)
        return key != _NO_CARD

    def _why_not_to_read(self, key: str) -> Absent | None:
        """Returns a reason if reading this card's fdinfo could wake a sleeping card.

        xe wakes its card to print fdinfo, and a node of no known card may belong to an xe card.
        """
        for device in self._devices.values():
            suspect = device.driver == "xe" and key in (device.key, _NO_CARD)
            if suspect and (sleeping := asleep(self._host, device.folder)):
                return sleeping
        return None

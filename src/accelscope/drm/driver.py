"""Takes a complete reading of a DRM or accel device: identity, figures, health and processes.

docs/drm.md describes the rules.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from accelscope.drm import identity
from accelscope.drm.clients import ClientList, group_clients
from accelscope.drm.devices import DrmDevice
from accelscope.drm.figures import (
    DEDICATED,
    LOAD,
    UNIFIED,
    DeviceBaseline,
    DeviceReader,
    is_amd_apu,
)
from accelscope.drm.health import device_health
from accelscope.drm.i915_clients import sysfs_clients
from accelscope.drm.rates import Clock, Sample
from accelscope.drm.shared_scan import SharedScan
from accelscope.drm.usage import usage_of
from accelscope.host.files import Host, LoggingHost
from accelscope.host.pci import asleep
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import CardReading, CardRequest, Figures, Round, unread

Finder = Callable[[Host], list[DrmDevice] | Absent]


class Baseline(NamedTuple):
    """The counters that one reading saves, from which the next reading computes rates."""

    clients: Mapping[str, Sample]
    device: DeviceBaseline
    vendor: Any = None  # Whatever a subclass saves in `supplement`.


class _Listing(NamedTuple):
    """The devices that the last search found, and their base identities, by key."""

    devices: dict[str, DrmDevice]
    identities: dict[str, Figures]


class DrmDriver:
    """The driver for the DRM devices that `finder` returns.

    A vendor that has further sources overrides `known_users` and `supplement`.
    """

    def __init__(self, host: Host, finder: Finder, clock: Clock = time.monotonic_ns) -> None:
        self._host = host
        self._finder = finder
        self._clock = clock
        self._lock = threading.Lock()
        self._listing: _Listing | Absent | None = None
        self._scans: dict[Round, tuple[SharedScan, set[str]]] = {}

    def cards(self) -> list[str] | Absent:
        listing = self._listing = self._list()
        return listing if isinstance(listing, Absent) else list(listing.devices)

    def close(self) -> None:
        """Does nothing, because no file stays open between readings."""

    def read(self, request: CardRequest) -> CardReading:
        listing = self._listing
        # A worker that reads a single card never gets a call of `cards`.
        if not isinstance(listing, _Listing) or not self._is_current(listing, request.card):
            listing = self._listing = self._list()
        if isinstance(listing, Absent):
            return unread(listing)
        shared_scan = self._scan_for(request, listing)
        try:
            if device := listing.devices.get(request.card):
                reading = self._read(request, device, listing.identities[device.key], shared_scan)
                reading = self.supplement(request, device, reading, shared_scan)
                # If the card was unplugged during the reading, its missing files would look like
                # unsupported figures.
                if self._is_current(listing, device.key):
                    return reading
            return unread(Absent(Reason.DEVICE_LOST, f"{request.card} has left sysfs"))
        finally:
            shared_scan.leave(request.card)

    def known_users(self) -> Collection[int]:
        """Returns the pids that another source shows to be using a card.

        When several processes share a client, these pids are preferred as its owner.
        """
        return ()

    def supplement(
        self, request: CardRequest, device: DrmDevice, reading: CardReading, shared_scan: SharedScan
    ) -> CardReading:
        """Adds the vendor's own figures to a reading that has one process row for each pid."""
        return reading

    def _read(
        self,
        request: CardRequest,
        device: DrmDevice,
        base_identity: Figures,
        shared_scan: SharedScan,
    ) -> CardReading:
        host = LoggingHost(self._host, request.answers)
        before: Baseline = request.baseline or Baseline({}, DeviceBaseline())
        request.identify(base_identity)
        if board := identity.board_identity(host, device):
            request.identify(board)

        # Read the clients first: other cards may be waiting for them, and the memory query opens a
        # client of its own.
        is_apu = is_amd_apu(host, device, asleep(host, device.folder) is not None)
        seen = self._clients(request, device, shared_scan, is_apu)
        usage = usage_of(seen, before.clients, device.driver, device.folder)

        sleeping = asleep(host, device.folder)  # Checked again, because a scan takes time.
        reader = DeviceReader(
            host, device, request.answers, self._clock, sleeping, is_apu, before.device
        )
        figures = reader.read() | identity.pci_ids(self._host, device)
        figures["driver_version"] = identity.driver_version(host, device)
        figures["serial"] = identity.serial(host, device)
        figures["vbios_version"] = identity.vbios_version(host, device)
        figures |= device_health(host, device.folder, figures.get("memory_used_bytes"))
        if LOAD not in figures:
            unknown = isinstance(usage.load_percent, Absent) and not usage.lacks_baseline
            figures[LOAD] = sleeping if sleeping and unknown else usage.load_percent
        if seen.has_own_memory is not None and not isinstance(figures.get("memory_kind"), str):
            figures["memory_kind"] = DEDICATED if seen.has_own_memory else UNIFIED

        wait = reader.baseline_wait
        return CardReading(
            figures,
            usage.processes,
            usage.incomplete,
            baseline=Baseline(usage.samples, reader.baseline),
            baseline_wait=0.0 if wait is None and usage.lacks_baseline else wait,
        )

    def _clients(
        self, request: CardRequest, device: DrmDevice, shared_scan: SharedScan, is_apu: bool
    ) -> ClientList:
        seen = sysfs_clients(self._host, device, request.answers, self._clock)
        if seen is not None:
            shared_scan.leave(device.key)
            return seen
        fd_samples, incomplete = shared_scan.fd_samples(device, request.answers)
        return group_clients(self._host, fd_samples, incomplete, is_apu, self.known_users())

    def _list(self) -> _Listing | Absent:
        devices = self._finder(self._host)
        if isinstance(devices, Absent):
            return devices
        by_key = {device.key: device for device in devices}
        return _Listing(by_key, identity.base_identities(self._host, devices))

    def _is_current(self, listing: _Listing, key: str) -> bool:
        return key in listing.devices and self._host.exists(listing.devices[key].folder)

    def _scan_for(self, request: CardRequest, listing: _Listing) -> SharedScan:
        """Returns the scan of /proc that the cards of this round share.

        The scan is dropped once every card has taken it, so no card gets the same scan twice.
        """
        with self._lock:
            shared_scan, pending = self._scans.pop(request.round, (None, set()))
            if shared_scan is None or request.card not in pending:
                cards = request.round.cards
                shared_scan = SharedScan(
                    self._host, list(listing.devices.values()), cards, self._clock
                )
                pending = set(cards)
            pending.discard(request.card)
            if pending:
                self._scans[request.round] = shared_scan, pending
            return shared_scan

"""One DRM or accel device's reading from start to end. docs/drm.md has the rules."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from accelscope.drm import identity
from accelscope.drm.clients import ClientList, take_census
from accelscope.drm.devices import DrmDevice
from accelscope.drm.figures import DEDICATED, LOAD, UNIFIED, DeviceReader, Memo, is_amd_apu
from accelscope.drm.health import device_health
from accelscope.drm.intel import legacy_census
from accelscope.drm.rates import Clock, Sample
from accelscope.drm.shared_scan import SharedScan
from accelscope.drm.usage import usage_of
from accelscope.host.files import Host, NotingHost
from accelscope.host.pci import asleep
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import CardReading, CardRequest, Figures, Round, unread

Finder = Callable[[Host], list[DrmDevice] | Absent]


class Baseline(NamedTuple):
    clients: Mapping[str, Sample]
    device: Memo
    vendor: Any = None  # What `supplement` keeps.


class _Listing(NamedTuple):
    devices: dict[str, DrmDevice]
    identities: dict[str, Figures]


class DrmDriver:
    """Reads the devices that `finder` picks.

    A vendor with sources of its own overrides `known_users` and `supplement`.
    """

    def __init__(self, host: Host, finder: Finder, clock: Clock = time.monotonic_ns) -> None:
        self._host = host
        self._finder = finder
        self._clock = clock
        self._lock = threading.Lock()
        self._listing: _Listing | Absent | None = None
        self._surveys: dict[Round, tuple[SharedScan, set[str]]] = {}

    def cards(self) -> list[str] | Absent:
        listing = self._listing = self._list()
        return listing if isinstance(listing, Absent) else list(listing.devices)

    def close(self) -> None:
        """Nothing stays open between readings."""

    def read(self, request: CardRequest) -> CardReading:
        listing = self._listing
        # A worker that has one card to itself is never asked for the list.
        if not isinstance(listing, _Listing) or not self._is_current(listing, request.card):
            listing = self._listing = self._list()
        if isinstance(listing, Absent):
            return unread(listing)
        survey = self._join(request, listing)
        try:
            if device := listing.devices.get(request.card):
                reading = self._read(request, device, listing.identities[device.key], survey)
                reading = self.supplement(request, device, reading, survey)
                # Unplugged in mid-reading, its missing files would pass for unsupported figures.
                if self._is_current(listing, device.key):
                    return reading
            return unread(Absent(Reason.DEVICE_LOST, f"{request.card} has left sysfs"))
        finally:
            survey.leave(request.card)

    def known_users(self) -> Collection[int]:
        """Pids that another source shows at work. They own the clients that they share."""
        return ()

    def supplement(
        self, request: CardRequest, device: DrmDevice, reading: CardReading, survey: SharedScan
    ) -> CardReading:
        """Adds what only this vendor has. `reading` has one row a pid."""
        return reading

    def _read(
        self, request: CardRequest, device: DrmDevice, placement: Figures, survey: SharedScan
    ) -> CardReading:
        host = NotingHost(self._host, request.answers)
        before: Baseline = request.baseline or Baseline({}, Memo())
        request.identify(placement)
        if board := identity.board_identity(host, device):
            request.identify(board)

        # Clients first: other cards may wait for them, and the memory query is itself a client.
        is_apu = is_amd_apu(host, device, asleep(host, device.folder) is not None)
        census = self._census(request, device, survey, is_apu)
        usage = usage_of(census, before.clients, device.driver, device.folder)

        sleeping = asleep(host, device.folder)  # Asked again, since a scan takes time.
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
        if census.has_own_memory is not None and not isinstance(figures.get("memory_kind"), str):
            figures["memory_kind"] = DEDICATED if census.has_own_memory else UNIFIED

        wait = reader.baseline_wait
        return CardReading(
            figures,
            usage.processes,
            usage.incomplete,
            baseline=Baseline(usage.samples, reader.memo),
            baseline_wait=0.0 if wait is None and usage.lacks_baseline else wait,
        )

    def _census(
        self, request: CardRequest, device: DrmDevice, survey: SharedScan, is_apu: bool
    ) -> ClientList:
        census = legacy_census(self._host, device, request.answers, self._clock)
        if census is not None:
            survey.leave(device.key)
            return census
        sightings, incomplete = survey.sightings(device, request.answers)
        return take_census(self._host, sightings, incomplete, is_apu, self.known_users())

    def _list(self) -> _Listing | Absent:
        devices = self._finder(self._host)
        if isinstance(devices, Absent):
            return devices
        by_key = {device.key: device for device in devices}
        return _Listing(by_key, identity.placements(self._host, devices))

    def _is_current(self, listing: _Listing, key: str) -> bool:
        return key in listing.devices and self._host.exists(listing.devices[key].folder)

    def _join(self, request: CardRequest, listing: _Listing) -> SharedScan:
        """The round's survey. It is forgotten once every card has it, so none is used twice."""
        with self._lock:
            survey, awaited = self._surveys.pop(request.round, (None, set()))
            if survey is None or request.card not in awaited:
                cards = request.round.cards
                survey = SharedScan(self._host, list(listing.devices.values()), cards, self._clock)
                awaited = set(cards)
            awaited.discard(request.card)
            if awaited:
                self._surveys[request.round] = survey, awaited
            return survey

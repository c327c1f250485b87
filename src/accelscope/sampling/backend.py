"""One backend over time: whether it is there, which cards it has, and what state it is in.

The cards of all backends as one list.
"""

from __future__ import annotations

import math
import time
from itertools import count
from typing import TYPE_CHECKING, Any

from accelscope.host.files import Host
from accelscope.host.pci import PciBus, PciDevice
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import CallLog, CardReading, Figures, unread
from accelscope.model.snapshot import Backend, BackendState
from accelscope.model.tuples import NamedTuple
from accelscope.sampling.settings import Settings
from accelscope.vendors.catalog import DRM_BACKEND, DRM_MODULE, JETSON_MODULE, NVIDIA, Vendor
from accelscope.vendors.presence import Presence, drm_presence, unbound_cards, vendor_presence

if TYPE_CHECKING:
    from accelscope.workers.jobs import CardJob
    from accelscope.workers.supervisor import Supervisor


_SURVEY_SECONDS = 2.0
_SEARCH_SECONDS = 10.0  # For the library of a vendor that has no device on the PCI bus.
_LOOK_FOR_LOST_CARDS_SECONDS = 30.0
_STARTING = "the driver is starting"
_VANISHED = Absent(Reason.DEVICE_LOST, "the driver no longer lists the card")


def is_starting(backend: Backend) -> bool:
    """Whether the backend has no cards yet only because its driver is still starting."""
    return (backend.detail or "").endswith(_STARTING)


class CardState(NamedTuple):
    """What is known of one card at this moment."""

    identity: Figures
    reading: CardReading
    wall_time: float
    ended: float = math.inf  # On the monotonic clock.
    answers: CallLog | None = None
    on_bus: PciDevice | None = None


class Freshness(NamedTuple):
    """A reading counts if it ended after `since`, on the monotonic clock."""

    since: float
    why_not: Reason


class BackendTracker:
    def __init__(self, vendor: Vendor | None, host: Host, settings: Settings) -> None:
        """With no vendor, it is the kernel's DRM interface."""
        self.vendor = vendor
        self.name = vendor.name if vendor else DRM_BACKEND
        self.presence = Presence([], None)
        self.crew: Supervisor | None = None
        self.released: Absent | None = None  # Why its driver is kept closed.
        self._has_listed = False
        self._host = Host(host.path("/"), wakes_cards=True) if self.name in settings.wake else host
        self._settings = settings
        self._surveyed_at = self._searched_at = -math.inf
        self._reopen_at = 0.0
        self._seen: dict[object, Figures] = {}
        self._unbound: list[PciDevice] = []

    def is_due_for_survey(self) -> bool:
        is_held_up = self.presence.why_unavailable and (self.presence.on_bus or self.crew)
        return bool(is_held_up) or time.monotonic() >= self._surveyed_at + _SURVEY_SECONDS

    def detect(self, bus: PciBus) -> None:
        """Cards and libraries come and go while a monitor runs."""
        before, host, now = self.presence, self._host, time.monotonic()
        if now < self._searched_at + _SEARCH_SECONDS and self._is_not_installed(bus):
            self._surveyed_at = now
            return
        self.presence = (
            vendor_presence(self.vendor, host, bus) if self.vendor else drm_presence(host)
        )
        self._unbound = unbound_cards(self.vendor, host, bus) if self.vendor else []
        self._surveyed_at = self._searched_at = time.monotonic()
        if self.crew and (obstacle := self._obstacle()):
            self.crew.stand_down(obstacle)
        elif self.crew and before.on_bus != self.presence.on_bus:
            self.crew.reopen()
        elif not self.crew and not self.presence.why_unavailable:
            from accelscope.workers.supervisor import (
                Supervisor,
                WorkerConfig,  # A machine with no card needs none.
            )

            s = self._settings
            module = self.presence.module or (self.vendor.module if self.vendor else DRM_MODULE)
            orders = WorkerConfig(
                module,
                host.path("/"),
                s.timeout,
                s.slow_figures,
                s.long_running,
                s.fork,
                s.extra_figures,
                self._tell_of_a_slow_start if s.log else None,
                host.wakes_cards,
            )
            self.crew = Supervisor(orders)

    def _is_not_installed(self, bus: PciBus) -> bool:
        """Whether the vendor had no library at the last search, and has no device on the bus."""
        why = self.presence.why_unavailable
        if not self.vendor or self.crew or self.presence.on_bus or self._unbound:
            return False
        has_no_library = why is not None and why.reason is Reason.NO_LIBRARY
        return has_no_library and not bus.made_by(self.vendor.pci_vendor)

    def _tell_of_a_slow_start(self, call: str, seconds: float) -> None:
        if log := self._settings.log:
            log(f"the {self.name} driver is starting; waiting up to {seconds:.3g} s for {call}")

    def stand_down(self, why: Absent) -> None:
        self.released = why
        if self.crew:
            self.crew.stand_down(why)

    @property
    def working_crew(self) -> Supervisor | None:
        return None if self._obstacle() else self.crew

    def look(self, freshness: Freshness) -> tuple[Backend, list[CardState]]:
        cards = list(self.crew.cards.values()) if self.crew else []
        indexes = _stand_in_indexes(cards)
        sightings = [_sight(card, indexes.get(card.key), freshness) for card in cards]
        sightings = self._placed_on_bus([one for one in sightings if not one.reading.foreign])
        failure = self._failure()
        self._has_listed = failure is None
        sightings += self._vanished(sightings, failure)
        listed = {one.identity.get("bus_address") for one in sightings}
        unlisted = [device for device in self.presence.on_bus if device.address not in listed]
        if unlisted and not sightings:
            detail = f"the library lists none of the cards on the PCI bus ({_addresses(unlisted)})"
            failure = failure or Absent(Reason.DRIVER_ERROR, detail)
            now = time.time()
            sightings = [
                CardState({"index": n, "bus_address": d.address}, unread(failure), now, on_bus=d)
                for n, d in enumerate(unlisted)
            ]
            unlisted = []
        unplaced = sum(not isinstance(address, str) for address in _places(sightings))
        if len(unlisted) <= unplaced - self._is_jetson:
            unlisted = []  # They may be the very cards that gave no address.
        sightings += self._without_a_driver(sightings)
        return self._state(failure, sightings, unlisted), sightings

    @property
    def _is_jetson(self) -> bool:
        """Then one card may be on no PCI bus, and rightly gives no address."""
        return self.presence.module == JETSON_MODULE

    def _without_a_driver(self, sightings: list[CardState]) -> list[CardState]:
        """They are numbered last, since the vendor's tool does not count them."""
        if not self.vendor or not self._unbound:
            return []
        first = 1 + max((one.identity["index"] for one in sightings), default=-1)
        devices = [device for device in self._unbound if device.address not in _places(sightings)]
        remedy = f"To read {_addresses(devices)}, install {self.vendor.install}"
        reading = unread(Absent(Reason.DRIVER_ERROR, f"no kernel driver is bound. {remedy}"))
        return [
            CardState({"index": n, "bus_address": d.address}, reading, time.time(), on_bus=d)
            for n, d in enumerate(devices, first)
        ]

    def _obstacle(self) -> Absent | None:
        obstacle = self.presence.why_unavailable
        # Once a worker runs, its empty list says better than we can that the last card has gone.
        is_gone = obstacle and not self.vendor and obstacle.reason is Reason.UNSUPPORTED
        return None if is_gone and self.crew else obstacle

    def _failure(self) -> Absent | None:
        if self._obstacle() or not self.crew:
            return self.presence.why_unavailable
        if self.released and not self.crew.cards and not self._has_listed:
            return self.released
        listing = self.crew.listing
        if listing.fault is None and listing.is_open and not self.crew.cards:
            call = listing.call_in_progress()
            return Absent(Reason.TIMED_OUT, f"{call} has not answered yet; {_STARTING}")
        return listing.fault

    def _placed_on_bus(self, sightings: list[CardState]) -> list[CardState]:
        """Most libraries count in PCI order, so a card that gave no address can often be told."""
        by_address = {device.address: device for device in self.presence.on_bus}
        known = _places(sightings)
        spare = [device for address, device in by_address.items() if address not in known]
        can_be_told = len(spare) == sum(not isinstance(address, str) for address in known)
        if self.vendor and not self.vendor.counts_in_bus_order and len(spare) > 1:
            can_be_told = False
        can_be_told = can_be_told and not self._is_jetson
        placed = []
        for one, address in zip(sightings, known, strict=True):
            if not isinstance(address, str) and spare and can_be_told:
                address = spare.pop(0).address
                one = one._replace(identity={**one.identity, "bus_address": address})
            placed.append(one._replace(on_bus=by_address.get(address) if address else None))
        return placed

    def _vanished(self, sightings: list[CardState], failure: Absent | None) -> list[CardState]:
        """A library that starts anew leaves out a lost card, and renumbers the rest."""
        present = {mark for one in sightings for mark in _marks(one.identity)}
        gone = {key: old for key, old in self._seen.items() if present.isdisjoint(_marks(old))}
        if any(not _marks(one.identity) for one in sightings):
            return []  # The card that has not said who it is may be the one that we miss.
        self._seen = gone | {_marks(one.identity)[0]: dict(one.identity) for one in sightings}
        if self.crew and (gone or not sightings) and time.monotonic() >= self._reopen_at:
            self._reopen_at = time.monotonic() + _LOOK_FOR_LOST_CARDS_SECONDS
            self.crew.reopen(only_for_other_cards=True)
        taken = {one.identity.get("index") for one in sightings}
        lost = []
        for old in gone.values():
            # Another card may have moved up into its place.
            index = next(number for number in count(old["index"]) if number not in taken)
            taken.add(index)
            lost.append(
                CardState(old | {"index": index}, unread(failure or _VANISHED), time.time())
            )
        return lost

    def _state(
        self, failure: Absent | None, sightings: list[CardState], unlisted: list[PciDevice]
    ) -> Backend:
        if not sightings:
            obstacle = self.presence.why_unavailable
            if failure and (failure is not obstacle or failure.reason is Reason.PERMISSION):
                return Backend(self.name, BackendState.FAILED, failure.reason, failure.detail)
            detail = obstacle.detail if obstacle else "the library lists no card of this vendor"
            return Backend(self.name, BackendState.NOT_PRESENT, None, detail)
        faults = [
            (one.identity.get("index"), fault)
            for one in sightings
            if (fault := one.reading.fault) and fault.reason is not Reason.SUSPENDED
        ]
        if not faults:
            note = f"on the PCI bus, and not listed by the library: {_addresses(unlisted)}"
            return Backend(self.name, BackendState.OK, None, note if unlisted else None)
        state = BackendState.FAILED if len(faults) == len(sightings) else BackendState.DEGRADED
        index, fault = faults[0]
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        detail = fault.detail if fault is failure else f"card {index}{more}: {fault.detail}"
        return Backend(self.name, state, fault.reason, detail)


def _stand_in_indexes(cards: list[CardJob]) -> dict[str, int]:
    """A card that gave no index takes its place in the list, unless another has that number."""
    taken = {card.identity.get("index") for card in cards}
    indexes = {}
    for card in cards:
        if "index" not in card.identity and not (card.result and card.result.reading.foreign):
            choices = (card.position, *range(len(cards)))
            indexes[card.key] = next(number for number in choices if number not in taken)
            taken.add(indexes[card.key])
    return indexes


def _sight(card: CardJob, index: int | None, freshness: Freshness) -> CardState:
    identity, result = {"index": index, **card.identity}, card.result
    if result and (result.ended >= freshness.since or result.reading.foreign):
        return CardState(identity, result.reading, result.wall_time, result.ended, card.answers)
    if result is None:
        why = Absent(Reason.TIMED_OUT, f"{card.call_in_progress()} has not answered yet")
    else:
        detail = f"{card.call_in_progress()} has not answered since the last reading"
        why = card.fault or Absent(freshness.why_not, detail)
    wall_time = result.wall_time if result else time.time()
    return CardState(identity, unread(why), wall_time, answers=card.answers)


def _places(sightings: list[CardState]) -> list[Any]:
    return [one.identity.get("bus_address") for one in sightings]


def _marks(identity: Figures) -> list[str]:
    """What tells a card from others. Its index does not."""
    return [mark for key in ("id", "bus_address") if isinstance(mark := identity.get(key), str)]


def _addresses(devices: list[PciDevice]) -> str:
    return ", ".join(device.address for device in devices)


Seen = tuple[BackendTracker, CardState]


def merged(seen: list[Seen]) -> list[Seen]:
    return _numbered_apart(_each_card_once(seen))


def _numbered_apart(seen: list[Seen]) -> list[Seen]:
    """A maker's other DRM devices, such as an NPU, come after those that its own tool counts."""
    taken = {watch.name: 0 for watch, _ in seen if watch.vendor}
    for watch, sighting in seen:
        if watch.vendor:
            taken[watch.name] = max(taken[watch.name], sighting.identity["index"] + 1)
    numbered = []
    for watch, sighting in seen:
        identity = sighting.identity
        if not watch.vendor and identity.get("manufacturer") in taken:
            index = identity["index"] + taken[identity["manufacturer"]]
            sighting = sighting._replace(identity=identity | {"index": index})
        numbered.append((watch, sighting))
    return numbered


def _precedence(one: Seen) -> tuple[bool, ...]:
    """A reading beats a fault. Other makers ship libraries under NVIDIA's name, so theirs win."""
    watch, sighting = one
    return sighting.reading.fault is not None, watch.vendor is None, watch.vendor is NVIDIA


def _each_card_once(seen: list[Seen]) -> list[Seen]:
    holders: dict[str, Seen] = {}
    dropped = set()
    for watch, sighting in sorted(seen, key=_precedence):
        for key in ("id", "bus_address"):
            if isinstance(mark := sighting.identity.get(key), str):
                other_watch, other = holders.setdefault(mark, (watch, sighting))
                # One library may list several dies at one address. Those stay.
                is_outdated = key == "id" and sighting.reading.fault is not None
                if other is not sighting and (other_watch is not watch or is_outdated):
                    dropped.add(id(sighting))
    return [(watch, sighting) for watch, sighting in seen if id(sighting) not in dropped]

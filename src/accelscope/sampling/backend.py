"""Tracks each backend's cards and state over time, and merges all backends' cards into one list.

A backend is one source of readings: a vendor's driver, or the kernel's DRM interface.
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


_DETECT_SECONDS = 2.0
_SEARCH_SECONDS = 30.0  # For the library of a vendor that has no device on the PCI bus.
_LOOK_FOR_LOST_CARDS_SECONDS = 30.0
_STARTING = "the driver is starting"
_VANISHED = Absent(Reason.DEVICE_LOST, "the driver no longer lists the card")


def is_starting(backend: Backend) -> bool:
    """Whether the backend has no cards yet only because its driver is still starting."""
    return (backend.detail or "").endswith(_STARTING)


class CardState(NamedTuple):
    """A card's identity and latest reading, before they are built into an `Accelerator`."""

    identity: Figures
    reading: CardReading
    wall_time: float
    ended: float = math.inf  # On the monotonic clock.
    answers: CallLog | None = None
    on_bus: PciDevice | None = None


class Freshness(NamedTuple):
    """Which readings are new enough: those that ended after `since`, on the monotonic clock.

    An older reading is replaced by absent figures with the reason `why_not`.
    """

    since: float
    why_not: Reason


class BackendTracker:
    """Detects one backend, owns its `Supervisor`, and remembers the cards that it has listed."""

    def __init__(self, vendor: Vendor | None, host: Host, settings: Settings) -> None:
        """If `vendor` is None, the backend is the kernel's DRM interface."""
        self.vendor = vendor
        self.name = vendor.name if vendor else DRM_BACKEND
        self.presence = Presence([], None)
        self.supervisor: Supervisor | None = None
        self.released: Absent | None = None  # Why the driver is being kept closed.
        self._has_listed = False
        self._host = Host(host.path("/"), wakes_cards=True) if self.name in settings.wake else host
        self._settings = settings
        self._detected_at = self._searched_at = -math.inf
        self._reopen_at = 0.0
        self._seen: dict[object, Figures] = {}
        self._unbound: list[PciDevice] = []

    def is_due_for_detection(self, looks_for_cards: bool) -> bool:
        """Whether to call `detect` now. A backend that cannot start is tried in every round."""
        if self.presence.why_unavailable and (self.presence.on_bus or self.supervisor):
            return True
        return looks_for_cards and time.monotonic() >= self._detected_at + _DETECT_SECONDS

    def detect(self, bus: PciBus) -> None:
        """Looks for the backend's cards and library, and starts or stops its workers to match.

        This is repeated, because cards and libraries come and go while a monitor runs.
        """
        before, host, now = self.presence, self._host, time.monotonic()
        if now < self._searched_at + _SEARCH_SECONDS and self._is_not_installed(bus):
            self._detected_at = now
            return
        self.presence = (
            vendor_presence(self.vendor, host, bus) if self.vendor else drm_presence(host)
        )
        self._unbound = unbound_cards(self.vendor, host, bus) if self.vendor else []
        self._detected_at = self._searched_at = time.monotonic()
        if self.supervisor and (unavailable := self._why_unavailable()):
            self.supervisor.release(unavailable)
        elif self.supervisor and before.on_bus != self.presence.on_bus:
            self.supervisor.reopen()
        elif not self.supervisor and not self.presence.why_unavailable:
            # Imported late, because a machine with no card needs no worker.
            from accelscope.workers.supervisor import Supervisor, WorkerConfig

            s = self._settings
            module = self.presence.module or (self.vendor.module if self.vendor else DRM_MODULE)
            config = WorkerConfig(
                module,
                host.path("/"),
                s.timeout,
                s.slow_figures,
                s.long_running,
                s.fork,
                s.extra_figures,
                self._report_slow_start if s.log else None,
                host.wakes_cards,
                s.keeps_call_logs,
                may_skip_listing=self.vendor is NVIDIA and not self._is_jetson,
            )
            self.supervisor = Supervisor(config)

    def _is_not_installed(self, bus: PciBus) -> bool:
        """Whether the vendor had no library at the last search, and has no device on the bus."""
        why = self.presence.why_unavailable
        if not self.vendor or self.supervisor or self.presence.on_bus or self._unbound:
            return False
        has_no_library = why is not None and why.reason is Reason.NO_LIBRARY
        return has_no_library and not bus.made_by(self.vendor.pci_vendor)

    def _report_slow_start(self, call: str, seconds: float) -> None:
        if log := self._settings.log:
            log(f"the {self.name} driver is starting; waiting up to {seconds:.3g} s for {call}")

    def release(self, why: Absent) -> None:
        """Closes the driver until the next reading, and gives `why` as the figures' reason."""
        self.released = why
        if self.supervisor:
            self.supervisor.release(why)

    @property
    def active_supervisor(self) -> Supervisor | None:
        """The supervisor, or None if the backend cannot be read at present."""
        return None if self._why_unavailable() else self.supervisor

    def current_state(self, freshness: Freshness) -> tuple[Backend, list[CardState]]:
        """Returns the backend's state and its cards, including those that cannot be read."""
        if not (self.supervisor or self.presence.on_bus or self._unbound):  # As most backends are.
            return self._backend_state(self._failure(), [], []), []
        cards = list(self.supervisor.cards.values()) if self.supervisor else []
        indexes = _fallback_indexes(cards)
        states = [_card_state(card, indexes.get(card.key), freshness) for card in cards]
        states = self._placed_on_bus([each for each in states if not each.reading.foreign])
        failure = self._failure()
        self._has_listed = failure is None
        states += self._vanished(states, failure)
        listed = {each.identity.get("bus_address") for each in states}
        unlisted = [device for device in self.presence.on_bus if device.address not in listed]
        if unlisted and not states:
            detail = f"the library lists none of the cards on the PCI bus ({_addresses(unlisted)})"
            failure = failure or Absent(Reason.DRIVER_ERROR, detail)
            now = time.time()
            states = [
                CardState({"index": n, "bus_address": d.address}, unread(failure), now, on_bus=d)
                for n, d in enumerate(unlisted)
            ]
            unlisted = []
        unplaced = sum(not isinstance(address, str) for address in _bus_addresses(states))
        if len(unlisted) <= unplaced - self._is_jetson:
            unlisted = []  # These devices may be the cards that gave no address.
        states += self._without_a_driver(states)
        return self._backend_state(failure, states, unlisted), states

    @property
    def _is_jetson(self) -> bool:
        """Whether this is a Jetson, whose integrated GPU is on no PCI bus and has no address."""
        return self.presence.module == JETSON_MODULE

    def _without_a_driver(self, states: list[CardState]) -> list[CardState]:
        """Lists the vendor's PCI devices that have no kernel driver bound.

        They are numbered last, because the vendor's tool does not count them.
        """
        if not self.vendor or not self._unbound:
            return []
        first = 1 + max((each.identity["index"] for each in states), default=-1)
        devices = [
            device for device in self._unbound if device.address not in _bus_addresses(states)
        ]
        fix = f"To read {_addresses(devices)}, install {self.vendor.install}"
        reading = unread(Absent(Reason.DRIVER_ERROR, f"no kernel driver is bound. {fix}"))
        return [
            CardState({"index": n, "bus_address": d.address}, reading, time.time(), on_bus=d)
            for n, d in enumerate(devices, first)
        ]

    def _why_unavailable(self) -> Absent | None:
        unavailable = self.presence.why_unavailable
        # Once a worker runs, its empty list is better evidence that the last card has gone.
        is_gone = unavailable and not self.vendor and unavailable.reason is Reason.UNSUPPORTED
        return None if is_gone and self.supervisor else unavailable

    def _failure(self) -> Absent | None:
        if self._why_unavailable() or not self.supervisor:
            return self.presence.why_unavailable
        if self.released and not self.supervisor.cards and not self._has_listed:
            return self.released
        listing = self.supervisor.listing
        if listing.fault is None and listing.is_open and not self.supervisor.cards:
            call = listing.call_in_progress()
            return Absent(Reason.TIMED_OUT, f"{call} has not answered yet; {_STARTING}")
        return listing.fault

    def _placed_on_bus(self, states: list[CardState]) -> list[CardState]:
        """Matches each card to its PCI device.

        Most libraries count in PCI order, so a card that gave no address can often be matched too.
        """
        by_address = {device.address: device for device in self.presence.on_bus}
        known = _bus_addresses(states)
        spare = [device for address, device in by_address.items() if address not in known]
        can_match = len(spare) == sum(not isinstance(address, str) for address in known)
        if self.vendor and not self.vendor.counts_in_bus_order and len(spare) > 1:
            can_match = False
        can_match = can_match and not self._is_jetson
        placed = []
        for each, address in zip(states, known, strict=True):
            if not isinstance(address, str) and spare and can_match:
                address = spare.pop(0).address
                each = each._replace(identity={**each.identity, "bus_address": address})
            placed.append(each._replace(on_bus=by_address.get(address) if address else None))
        return placed

    def _vanished(self, states: list[CardState], failure: Absent | None) -> list[CardState]:
        """Lists the cards that were seen earlier and are now missing, as `device_lost`.

        A library that is opened again leaves out a lost card, and renumbers the rest.
        """
        identifiers = [_identifiers(each.identity) for each in states]
        present = set().union(*identifiers)
        gone = {
            key: old for key, old in self._seen.items() if present.isdisjoint(_identifiers(old))
        }
        if not all(identifiers):
            return []  # A card without an identity may be the missing card.
        self._seen = gone | {
            own[0]: dict(each.identity) for own, each in zip(identifiers, states, strict=True)
        }
        if self.supervisor and (gone or not states) and time.monotonic() >= self._reopen_at:
            self._reopen_at = time.monotonic() + _LOOK_FOR_LOST_CARDS_SECONDS
            self.supervisor.reopen(only_for_other_cards=True)
        taken = {each.identity.get("index") for each in states}
        lost = []
        for old in gone.values():
            # Another card may have moved up into its place.
            index = next(number for number in count(old["index"]) if number not in taken)
            taken.add(index)
            lost.append(
                CardState(old | {"index": index}, unread(failure or _VANISHED), time.time())
            )
        return lost

    def _backend_state(
        self, failure: Absent | None, states: list[CardState], unlisted: list[PciDevice]
    ) -> Backend:
        if not states:
            unavailable = self.presence.why_unavailable
            if failure and (failure is not unavailable or failure.reason is Reason.PERMISSION):
                return Backend(self.name, BackendState.FAILED, failure.reason, failure.detail)
            detail = (
                unavailable.detail if unavailable else "the library lists no card of this vendor"
            )
            return Backend(self.name, BackendState.NOT_PRESENT, None, detail)
        faults = [
            (each.identity.get("index"), fault)
            for each in states
            if (fault := each.reading.fault) and fault.reason is not Reason.SUSPENDED
        ]
        if not faults:
            note = f"on the PCI bus, and not listed by the library: {_addresses(unlisted)}"
            return Backend(self.name, BackendState.OK, None, note if unlisted else None)
        overall = BackendState.FAILED if len(faults) == len(states) else BackendState.DEGRADED
        index, fault = faults[0]
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        detail = fault.detail if fault is failure else f"card {index}{more}: {fault.detail}"
        return Backend(self.name, overall, fault.reason, detail)


def _fallback_indexes(cards: list[CardJob]) -> dict[str, int]:
    """Numbers each card that gave no index by its position, or else by the first free number."""
    taken = {card.identity.get("index") for card in cards}
    indexes = {}
    for card in cards:
        if "index" not in card.identity and not (card.result and card.result.reading.foreign):
            choices = (card.position, *range(len(cards)))
            indexes[card.key] = next(number for number in choices if number not in taken)
            taken.add(indexes[card.key])
    return indexes


def _card_state(card: CardJob, index: int | None, freshness: Freshness) -> CardState:
    """Returns the card's latest reading, or absent figures if that reading is too old."""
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


def _bus_addresses(states: list[CardState]) -> list[Any]:
    return [each.identity.get("bus_address") for each in states]


def _identifiers(identity: Figures) -> list[str]:
    """Returns the id and the bus address, where known. The index does not identify a card."""
    return [
        identifier
        for key in ("id", "bus_address")
        if isinstance(identifier := identity.get(key), str)
    ]


def _addresses(devices: list[PciDevice]) -> str:
    return ", ".join(device.address for device in devices)


TrackedCard = tuple[BackendTracker, CardState]


def merge_backends(seen: list[TrackedCard]) -> list[TrackedCard]:
    """Merges the cards of all backends, so that each appears once and has a unique label."""
    return _with_unique_indexes(_deduplicated(seen))


def _with_unique_indexes(seen: list[TrackedCard]) -> list[TrackedCard]:
    """Numbers a vendor's other DRM devices, such as an NPU, after those that its tool counts."""
    taken = {tracker.name: 0 for tracker, _ in seen if tracker.vendor}
    for tracker, state in seen:
        if tracker.vendor:
            taken[tracker.name] = max(taken[tracker.name], state.identity["index"] + 1)
    numbered = []
    for tracker, state in seen:
        identity = state.identity
        if not tracker.vendor and identity.get("manufacturer") in taken:
            index = identity["index"] + taken[identity["manufacturer"]]
            state = state._replace(identity=identity | {"index": index})
        numbered.append((tracker, state))
    return numbered


def _precedence(each: TrackedCard) -> tuple[bool, ...]:
    """The sort key that decides which backend reports a card that several backends list.

    A reading beats a fault, and a vendor's backend beats DRM. Other vendors beat NVIDIA, because
    some of them ship libraries under NVIDIA's name.
    """
    tracker, state = each
    return state.reading.fault is not None, tracker.vendor is None, tracker.vendor is NVIDIA


def _deduplicated(seen: list[TrackedCard]) -> list[TrackedCard]:
    holders: dict[str, TrackedCard] = {}
    dropped = set()
    for tracker, state in sorted(seen, key=_precedence):
        for key in ("id", "bus_address"):
            if isinstance(identifier := state.identity.get(key), str):
                other_tracker, other = holders.setdefault(identifier, (tracker, state))
                # One library may list several dies at one address. Those stay.
                is_outdated = key == "id" and state.reading.fault is not None
                if other is not state and (other_tracker is not tracker or is_outdated):
                    dropped.add(id(state))
    return [(tracker, state) for tracker, state in seen if id(state) not in dropped]

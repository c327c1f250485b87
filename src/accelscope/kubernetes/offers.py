"""Builds the device list of each resource, from the cards, the ledger and what pods hold.

The scheduler takes a resource's healthy devices, and subtracts the requests of the node's pods. So
what a pod holds must be listed as healthy, or it would be subtracted twice.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from accelscope.kubernetes.device_ids import unit_of, units_of
from accelscope.kubernetes.fragmentation import HiddenUnits
from accelscope.kubernetes.inventory import AdvertisedCard, PluginConfig
from accelscope.kubernetes.reconciler import devices_of
from accelscope.kubernetes.server import KubeletDevice
from accelscope.kubernetes.swaps import Swaps
from accelscope.model.plan import CardRef
from accelscope.slicing.capacity import free_capacity
from accelscope.slicing.ledger import Record
from accelscope.slicing.request import PREFLIGHT

_LISTING_LAG_SECONDS = 1.0  # The kubelet notes an allocation only after the plugin has answered.


class DeviceLists:
    """What the plugin offers now. It is thread-safe."""

    def __init__(
        self,
        config: PluginConfig,
        swaps: Swaps,
        records: Callable[[Sequence[CardRef]], list[Record]],
    ) -> None:
        self.cards: Mapping[str, AdvertisedCard] = {}  # By id. It is replaced and never changed.
        self.ever_listed: set[str] = set()  # Every id that the kubelet has been sent.
        self._config = config
        self._swaps = swaps
        self._records = records
        self._lock = threading.Lock()
        # The ids that pods hold of each resource, or None until the kubelet has said.
        self._listed: dict[str, set[str]] | None = None
        self._allocated: dict[tuple[str, str], float] = {}  # When each unlisted id was given out.
        self._fragments: dict[str, HiddenUnits] = {}

    def note_listing(self, held: dict[str, set[str]], asked_at: float) -> None:
        with self._lock:
            self._listed, since = held, asked_at - _LISTING_LAG_SECONDS
            self._allocated = {key: when for key, when in self._allocated.items() if when > since}

    def note_allocation(self, resource: str, device_ids: Collection[str]) -> None:
        with self._lock:
            self._allocated |= {(resource, each): time.monotonic() for each in device_ids}

    def note_free(self, resource: str, device_ids: Collection[str]) -> None:
        """Takes the ids as free, since the kubelet shows that before the next listing does."""
        with self._lock:
            (self._listed or {}).get(resource, set()).difference_update(device_ids)
            for each in device_ids:
                self._allocated.pop((resource, each), None)

    def note_refusal(self, resource: str, count: int) -> None:
        """Hides the units that would bring a container of `count` units back to this node."""
        total = sum(entry.parts or 0 for entry in self.cards.values())
        self._fragments.setdefault(resource, HiddenUnits()).note_refusal(count, total)

    def devices(self, is_ledger_read: bool = True) -> dict[str, list[KubeletDevice]]:
        """Returns each resource's list. Raises SliceError if the ledger cannot be read.

        With `is_ledger_read` false, the ledger is left alone and no device is healthy.
        """
        held, resources = self._held(), {}
        for resource, units in self._units(held, is_ledger_read).items():
            own = held.get(resource, set())
            free = [unit.id for unit in units if unit.is_healthy and unit.id not in own]
            hidden = self._fragments.setdefault(resource, HiddenUnits()).hidden(free)
            ids = self._swaps.ids(unit.id for unit in units)
            self.ever_listed.update(ids)
            resources[resource] = [
                KubeletDevice(each, unit.is_healthy and unit.id not in hidden, unit.numa_node)
                for each, unit in zip(ids, units, strict=True)
            ]
        return resources

    def free_units(self, resource: str) -> list[str]:
        """Returns the units that nothing takes, including hidden ones."""
        held = self._held()
        units = self._units(held, True).get(resource, [])
        return [u.id for u in units if u.is_healthy and u.id not in held.get(resource, ())]

    def ended_units(self, entry: AdvertisedCard) -> frozenset[str]:
        """Returns the units of the card's slices that `_has_ended`."""
        held, records = self._held(), self._records([entry.card])
        ended = (r for r in records if r.is_on(entry.card) and self._has_ended(r, entry, held))
        return frozenset(unit for record in ended for unit in devices_of(record))

    def _held(self) -> dict[str, set[str]]:
        """Returns the units that pods hold of each resource, including other plugins'."""
        with self._lock:
            held = {resource: set(ids) for resource, ids in (self._listed or {}).items()}
            for resource, each in self._allocated:
                held.setdefault(resource, set()).add(each)
        return {resource: set(self._swaps.units(ids)) for resource, ids in held.items()}

    def _has_ended(self, record: Record, entry: AdvertisedCard, held: dict[str, set[str]]) -> bool:
        """Tells whether a slice has units of an earlier size, and its pod has ended.

        Its room is offered at once, as that of any ended pod is. The scheduler counts it as free.
        """
        units = devices_of(record)
        is_outdated = any(unit_of(each).parts not in (None, entry.parts) for each in units)
        is_held = any(units <= each for each in held.values())
        return bool(entry.parts) and is_outdated and self._listed is not None and not is_held

    def _units(
        self, held: dict[str, set[str]], is_ledger_read: bool
    ) -> dict[str, list[KubeletDevice]]:
        """Lists each resource's units. Those whose room is taken outside it are unhealthy."""
        cards = self.cards
        records = self._records([entry.card for entry in cards.values()]) if is_ledger_read else []
        resources: dict[str, list[KubeletDevice]] = {}
        for entry in cards.values():
            resource = self._config.resource_of(entry)
            ids = [unit.id for unit in units_of(entry.card.id, entry.parts)]
            own = [
                r for r in records if r.is_on(entry.card) and not self._has_ended(r, entry, held)
            ]
            taken = held.get(resource, set())
            elsewhere = _held_elsewhere(entry, ids, resource, held)
            rest = [each for each in ids if each not in elsewhere]
            withheld = {*elsewhere, *_withheld(entry, ids, own, rest, taken)} - taken
            is_usable = entry.is_healthy and is_ledger_read
            resources.setdefault(resource, []).extend(
                KubeletDevice(each, is_usable and each not in withheld, entry.numa_node)
                for each in ids
            )
        for resource, units in resources.items():
            # Pods from before the flags changed keep their ids, which count until they end.
            for each in sorted(held.get(resource, set()) - {unit.id for unit in units}):
                if known := cards.get(unit_of(each).card_id):
                    units.append(
                        KubeletDevice(each, known.is_healthy and is_ledger_read, known.numa_node)
                    )
        return resources


def _held_elsewhere(
    entry: AdvertisedCard, ids: list[str], resource: str, held: dict[str, set[str]]
) -> set[str]:
    """Returns the card's units that pods hold through another plugin, or under an earlier name.

    NVIDIA's plugin names a card by its UUID, and a share of it as UUID::N. Either takes every unit.
    """
    found = set()
    for name, units in held.items():
        for each in (unit for unit in units if unit.partition("::")[0] == entry.card.id):
            if each not in ids and unit_of(each).parts is None:
                return set(ids)
            if each in ids and name != resource:
                found.add(each)
    return found


def _withheld(
    entry: AdvertisedCard, ids: list[str], records: list[Record], among: list[str], held: set[str]
) -> list[str]:
    """Returns units of `among` to mark unhealthy, as their room is taken outside the resource.

    A user's slice, claim, run or program can take it, and so can a pod's slice from when the card
    had another number of units. A preflight does not count: it soon ends, so a container waits.
    """
    recorded = {device for record in records for device in devices_of(record)}
    others = [r.plan for r in records if r.holder != PREFLIGHT and devices_of(r).isdisjoint(ids)]
    free = free_capacity(entry.card, records, entry.use)
    promised = sum(plan.memory_limit_bytes or 0 for plan in others)
    runs, used = entry.use.runs, entry.use.by_slice
    promised += sum(max(run.memory_bytes, used.get(run.name, 0)) for run in runs)
    memory = (promised + free.used_by_others_bytes) * len(ids)
    cores = sum(plan.cores_limit_percent or 0 for plan in others) * len(ids)
    cores += sum(run.cores_percent or 0 for run in runs) * len(ids)
    count = (
        len(ids)
        if free.claimed_by
        else math.ceil(max(memory / entry.card.memory_total_bytes, cores / 100))
    )
    free_last = sorted(among, key=lambda each: (each not in held, each not in recorded))
    return free_last[::-1][:count]

"""Follows which cards and MIG instances claims may get, and in which sizes."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from accelscope.kubernetes.appraisals import Appraisals
from accelscope.kubernetes.device_ids import device_name
from accelscope.kubernetes.dra.api import Json
from accelscope.kubernetes.dra.devices import OfferedDevice, UnscheduledUse, device_of, held_of
from accelscope.kubernetes.dra.publisher import Features
from accelscope.kubernetes.inventory import AdvertisedCard, Inventory, PluginConfig
from accelscope.model.absent import Absent
from accelscope.model.health import fault_of
from accelscope.model.plan import CardRef, NotOffered, SliceError
from accelscope.model.snapshot import Accelerator, Partition, Snapshot, label_of
from accelscope.model.units import MIB
from accelscope.slicing.capacity import Use, free_capacity
from accelscope.slicing.ledger import Record
from accelscope.slicing.recipes import DriverFault
from accelscope.slicing.sizes import SliceRange, slice_range
from accelscope.slicing.slicer import Slicer

_RECHECK_SECONDS = 300.0
_RETRY_SECONDS = 30.0
# Other programs' memory counts once it has stood this long, and in these steps. A reading can be
# older than a pod's release, and every change is a write to the API.
_STEADY_SECONDS = 5.0
_OTHERS_STEP_BYTES = 1 << 30


class _Checked(NamedTuple):
    """The result of asking a card's driver what it can give."""

    range: SliceRange | None
    is_usable: bool
    due_at: float


class OfferedDevices:
    """The node's devices. `check` calls drivers, and may run beside `update`, which does not."""

    def __init__(
        self,
        config: PluginConfig,
        slicer: Slicer,
        appraisals: Appraisals,
        log: Callable[[str, str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._config = config
        self._slicer = slicer
        self._appraisals = appraisals
        self._log = log
        self._clock = clock
        # An inventory calls every card whole that it does not divide into units.
        self._inventory = Inventory(
            config, slicer, lambda subject, line: log(subject, line.removesuffix(" whole"))
        )
        self._mig_inventory = Inventory(config, slicer, log)  # It only follows those cards' health.
        self._checked: dict[str, _Checked] = {}  # By the id of a card or partition.
        self._last_read: dict[str, Accelerator] = {}
        self._others: dict[str, deque[tuple[float, int]]] = {}
        # Other threads read this dict, so it is replaced and never changed.
        self.by_name: dict[str, OfferedDevice] = {}

    def cards(self) -> list[CardRef]:
        return list(dict.fromkeys(offer.entry.card for offer in self.by_name.values()))

    def check(self, snapshot: Snapshot) -> None:
        """Asks the drivers about new cards and MIG instances, and now and then about all."""
        self._appraisals.reload()
        plain = tuple(card for card in snapshot.accelerators if card.mig_mode is not True)
        self._inventory.add_new_cards(replace(snapshot, accelerators=plain))
        read = [card for card in snapshot.accelerators if not fault_of(card)]
        advertised = self._inventory.advertised
        with ThreadPoolExecutor(8) as threads:  # A card that hangs delays no other check.
            checks = [
                threads.submit(self._check_partitions, card)
                if card.mig_mode is True
                else threads.submit(self._check_card, card, advertised[card.id].card)
                for card in read
                if card.mig_mode is True or (card.id in advertised and self._is_due(card.id))
            ]
        for each in checks:
            each.result()

    def update(self, snapshot: Snapshot) -> None:
        """Brings `by_name` up to date with the cards' health, use and reports."""
        self._last_read |= {card.id: card for card in snapshot.accelerators if not fault_of(card)}
        offers = []
        for entry in self._inventory.review(snapshot):
            card, checked = self._last_read.get(entry.card.id), self._checked.get(entry.card.id)
            if card and checked and card.mig_mode is not True:
                attributes = _attributes(card, None) | self._appraisals.of(card, snapshot.node)
                name = device_name(card.manufacturer, card.id)
                offers.append(OfferedDevice(name, entry, attributes, checked.range))
        divided = {card.id: card for card in self._last_read.values() if card.mig_mode is True}
        self._mig_inventory.advertised = {
            name: AdvertisedCard(_reference(card), None, None) for name, card in divided.items()
        }
        # To an inventory, MIG mode itself makes a card unfit.
        cards = tuple(replace(c, mig_mode=False) for c in snapshot.accelerators if c.id in divided)
        for entry in self._mig_inventory.review(replace(snapshot, accelerators=cards)):
            offers += self._partition_offers(divided[entry.card.id], entry, snapshot.node)
        self.by_name = {offer.name: offer for offer in offers}

    def devices(self, features: Features) -> list[Json]:
        """Returns the devices to publish. Raises SliceError if the ledger cannot be read."""
        records, devices = self._slicer.promised(self.cards()), []
        for name, offer in sorted(self.by_name.items()):
            if offer.partition:
                held = UnscheduledUse(slices=int(offer.entry.use.claimed_by is not None))
            else:
                held = held_of(offer, records, self._steady_others(offer.entry, records))
            if device := device_of(offer, held, features):
                devices.append(device)
            state = "published" if device else "withdrawn, because it is in use outside claims"
            if offer.entry.is_healthy:
                self._log(name, f"{name} on {label_of(offer.entry.card)} is {state}")
        return devices

    def _steady_others(self, entry: AdvertisedCard, records: list[Record]) -> int:
        """Returns the least memory that programs outside all slices have lately used."""
        now, seen = self._clock(), self._others.setdefault(entry.card.id, deque())
        seen.append((now, free_capacity(entry.card, records, entry.use).used_by_others_bytes))
        while len(seen) > 1 and seen[1][0] <= now - _STEADY_SECONDS:
            seen.popleft()
        return -(-min(size for _, size in seen) // _OTHERS_STEP_BYTES) * _OTHERS_STEP_BYTES

    def _is_due(self, own_id: str) -> bool:
        return own_id not in self._checked or self._clock() >= self._checked[own_id].due_at

    def _check_card(self, seen: Accelerator, card: CardRef) -> None:
        """Finds a card's sizes. Others' slices and the driver's settings can change them."""
        subject, label, found = f"{card.id} sizes", f"card {label_of(card)}", None
        library = self._config.preloads.get(card.manufacturer)
        try:
            if isinstance(total := seen.memory_total_bytes, Absent):
                raise NotOffered(f"its memory is not known ({total.reason})")
            facts = self._slicer.inspect(card, library)
            found = slice_range(card, facts, library, self._config.allow_unenforced)
        except DriverFault as error:  # That says nothing of its sizes.
            self._log(subject, f"the sizes of {label} cannot be read: {error}")
            earlier = self._checked[card.id].range if card.id in self._checked else None
            self._checked[card.id] = _Checked(earlier, True, self._clock() + _RETRY_SECONDS)
            return
        except SliceError as error:
            self._log(subject, f"{label} takes only claims that name no size: {error}")
        else:
            caps = "memory and cores" if found.least_cores_percent else "memory, but not on cores"
            self._log(subject, f"{label} can give slices with caps on {caps}")
        self._checked[card.id] = _Checked(found, True, self._clock() + _RECHECK_SECONDS)

    def _check_partitions(self, card: Accelerator) -> None:
        if isinstance(card.partitions, Absent) or not card.partitions:
            why = card.partitions if isinstance(card.partitions, Absent) else "none"
            self._log(card.id, f"card {label_of(card)} is in MIG mode; its instances are {why}")
            return
        for each in filter(lambda partition: self._is_due(partition.id), card.partitions):
            label = f"the MIG instance {each.id} of {label_of(card)}"
            try:
                self._slicer.plan_partition(_reference(card), each)
            except SliceError as error:
                self._log(each.id, f"{label} is not offered: {error}")
                self._checked[each.id] = _Checked(None, False, self._clock() + _RETRY_SECONDS)
            else:
                self._log(each.id, f"{label} is offered")
                self._checked[each.id] = _Checked(None, True, float("inf"))

    def _partition_offers(
        self, card: Accelerator, whole: AdvertisedCard, node: str
    ) -> Iterator[OfferedDevice]:
        """Yields a card's MIG instances. `card` is its last reading that had no fault."""
        claims = () if isinstance(card.claims, Absent) else card.claims
        for each in () if isinstance(card.partitions, Absent) else card.partitions:
            if each.id in self._checked and self._checked[each.id].is_usable:
                claimant = next((str(c) for c in claims if c.partition in (None, each.id)), None)
                entry = whole._replace(use=Use(claimed_by=claimant))
                measured = self._appraisals.of(card, node, each.id)
                name = device_name(card.manufacturer, each.id)
                yield OfferedDevice(name, entry, _attributes(card, each) | measured, partition=each)


def _reference(card: Accelerator) -> CardRef:
    address = card.bus_address if isinstance(card.bus_address, str) else None
    return CardRef(card.id, card.manufacturer, card.index, address, 1)


def _attributes(card: Accelerator, partition: Partition | None) -> dict[str, str | int]:
    """Returns what is known of a device without a report. An absent figure is left out."""
    total = (partition or card).memory_total_bytes
    attributes: Mapping[str, object] = {
        "kind": "mig" if partition else "card",
        "manufacturer": card.manufacturer,
        "product": card.name,
        "uuid": (partition or card).id,
        "index": card.index,
        "busAddress": card.bus_address,
        "numaNode": card.numa_node,
        "memoryMiB": total if isinstance(total, Absent) else total // MIB,
        "profile": partition and partition.profile,
    }
    return {name: value for name, value in attributes.items() if isinstance(value, str | int)}

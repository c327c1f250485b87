"""The cards on offer: which are whole and which sliced, and which can take a pod now.

What the kubelet is told of each resource.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from accelscope.kubernetes.device_ids import caps_of, resource_name, units_of
from accelscope.kubernetes.reconciler import devices_of
from accelscope.kubernetes.server import Device
from accelscope.model.absent import Absent, Reason
from accelscope.model.filters import cards_named, one_card
from accelscope.model.health import fault_of, is_health_current, why_unhealthy
from accelscope.model.plan import CardRef, CardUnfit, NotOffered, SliceError
from accelscope.model.snapshot import Accelerator, Snapshot, label_of
from accelscope.slicing.capacity import Use, claimant_of, free_capacity, use_of
from accelscope.slicing.ledger import Record
from accelscope.slicing.recipes import DriverFault
from accelscope.slicing.request import DEVICE_PLUGIN, PREFLIGHT, SliceRequest
from accelscope.slicing.slicer import Slicer

_RETRY_SECONDS = 30.0
# These say nothing of the card, so its health stays as it was.
_NO_NEWS = (Reason.STALE, Reason.NOT_REQUESTED, Reason.NO_BASELINE, Reason.SUSPENDED)


class Refused(Exception):
    """The flags ask for what a card cannot give."""


class NoSuchCard(Refused):
    pass


class PluginConfig(NamedTuple):
    """What the operator asked for."""

    parts: Mapping[str, int]  # By manufacturer. The empty name stands for any other.
    sliced_cards: tuple[str, ...]
    preloads: Mapping[str, str]
    allow_unenforced: bool

    def order(self, name: str, card: CardRef, count: int, parts: int) -> SliceRequest:
        memory, cores = caps_of(count, parts, card.memory_total_bytes)
        library = self.preloads.get(card.manufacturer)
        return SliceRequest(
            name, card, memory, cores, library, self.allow_unenforced, DEVICE_PLUGIN
        )


class AdvertisedCard(NamedTuple):
    card: CardRef
    parts: int | None  # None for a whole card.
    numa_node: int | None
    why_unhealthy: str | None = None
    use: Use = Use()  # At the last reading that showed it.

    @property
    def is_healthy(self) -> bool:
        return self.why_unhealthy is None


class Inventory:
    """A card joins when it is first read, and stays in the same pool from then on."""

    def __init__(
        self, terms: PluginConfig, slicer: Slicer, log: Callable[[str, str], None]
    ) -> None:
        self._terms = terms
        self._slicer = slicer
        self._log = log
        self.offers: dict[
            str, AdvertisedCard
        ] = {}  # Other threads read it, so it is replaced whole.
        self._chosen: set[str] = set()  # The ids and addresses that --sliced-cards stands for.
        self._awaited: list[str] | None = None
        self._retry_at: dict[str, float] = {}
        self._why_unhealthy: dict[str, str | None] = {}
        self._use: dict[str, Use] = {}
        # What each card's driver reported, until it takes it back.
        self._faults: dict[str, str] = {}

    def admit(self, snapshot: Snapshot) -> None:
        """Takes in the cards that are new. Only the first call raises Refused."""
        is_first = self._awaited is None
        self._resolve(snapshot)
        cards = [card for card in snapshot.accelerators if self._is_due(card)]
        with ThreadPoolExecutor(8) as threads:  # A card that hangs holds up no other.
            answers = [(card, threads.submit(self._offer_of, card)) for card in cards]
        for card, answer in answers:
            try:
                offer = answer.result()
            except (Refused, SliceError, OSError) as error:
                # A fault may be the cause, and one bad card must not stop the others' plugin.
                if is_first and isinstance(error, Refused) and card.unhealthy is not True:
                    raise
                self._retry_at[card.id] = time.monotonic() + _RETRY_SECONDS
                self._leave_out(card, str(error))
            else:
                self.offers = {**self.offers, card.id: offer}
                how = f"in {offer.parts} units" if offer.parts else "whole"
                self._log(card.id, f"card {label_of(offer.card)} ({card.id}) is offered {how}")

    def review(self, snapshot: Snapshot) -> list[AdvertisedCard]:
        """Each offer with its card's health and index as they are now."""
        seen = {card.id: card for card in snapshot.accelerators}
        offers = []
        for name, offer in self.offers.items():
            card = seen.get(name)
            before = self._why_unhealthy.get(name, offer.why_unhealthy)
            why = self._judge(card, before) if card else "its driver no longer lists it"
            if card and not fault_of(card):  # Losing a card renumbers the others.
                offer = offer._replace(card=offer.card._replace(index=card.index))
            if card and isinstance(use := use_of(card), Use):
                self._use[name] = use
            use = self._use.get(name, Use())
            offer = offer._replace(use=use._replace(claimed_by=claimant_of(card) if card else None))
            subject, label = f"{name} health", f"card {label_of(offer.card)} ({name})"
            if why:
                self._log(subject, f"{label} takes no new pod: {why}")
            elif before:
                self._log(subject, f"{label} takes pods again")
            self._why_unhealthy[name] = why
            offers.append(offer._replace(why_unhealthy=why))
        return offers

    def _judge(self, card: Accelerator, before: str | None) -> str | None:
        """Why the card cannot take a pod now. A health query that fails does not end a fault."""
        unread, why = fault_of(card), why_unhealthy(card)
        if unread:
            is_news = unread.reason not in _NO_NEWS
            return why or (f"it is not read ({unread.reason})" if is_news else before)
        if why:
            self._faults[card.id] = why
        elif is_health_current(card):
            self._faults.pop(card.id, None)
        return "it is in MIG mode" if card.mig_mode is True else self._faults.get(card.id)

    def _resolve(self, snapshot: Snapshot) -> None:
        """A card that cannot be read has no id yet, so a name may have to wait for it."""
        cards = snapshot.accelerators
        is_first = self._awaited is None
        may_come = any(backend.reason for backend in snapshot.backends)
        names = self._terms.sliced_cards if self._awaited is None else self._awaited
        self._awaited = []
        for name in names:
            try:
                card = one_card(name, cards)
            except ValueError as error:
                if is_first and (cards_named(name, cards) or not may_come):
                    raise NoSuchCard(f"--sliced-cards: {error}") from None
                self._awaited.append(name)
                self._log(name, f"--sliced-cards: waiting for {name!r} to be read")
            else:
                self._chosen.add(card.id)
                if fault_of(card) and isinstance(card.bus_address, str):
                    self._chosen.add(card.bus_address)

    def _is_due(self, card: Accelerator) -> bool:
        if card.id in self.offers or time.monotonic() < self._retry_at.get(card.id, 0):
            return False
        if fault := fault_of(card):
            if fault.reason is Reason.SUSPENDED or fault.reason not in _NO_NEWS:
                advice = f": {why}" if (why := why_unhealthy(card)) else ""
                self._leave_out(card, f"it is not read ({fault.reason}){advice}")
            return False
        if card.mig_mode is True:
            self._leave_out(card, "it is in MIG mode")
        return card.mig_mode is not True

    def _leave_out(self, card: Accelerator, why: str) -> None:
        self._log(card.id, f"card {label_of(card)} is not offered: {why}")

    def _offer_of(self, seen: Accelerator) -> AdvertisedCard:
        terms, total = self._terms, seen.memory_total_bytes
        address = seen.bus_address if isinstance(seen.bus_address, str) else None
        parts = terms.parts.get(seen.manufacturer, terms.parts.get(""))
        if terms.sliced_cards and not self._chosen & {seen.id, address}:
            parts = None
        if parts and isinstance(total, Absent):
            raise NotOffered(f"its memory is not known ({total.reason}), so it cannot be sliced")
        # A card with unified memory has no total, and needs none to be handed out whole.
        size = 1 if isinstance(total, Absent) else total
        card = CardRef(seen.id, seen.manufacturer, seen.index, address, size)
        self._slicer.plan_whole_card(card)
        if parts:
            self._rehearse(card, parts)
        numa_node = seen.numa_node if isinstance(seen.numa_node, int) else None
        return AdvertisedCard(card, parts, numa_node, why_unhealthy(seen))

    def _rehearse(self, card: CardRef, parts: int) -> None:
        names = (f"unit-{number + 1}" for number in range(parts))
        orders: Sequence[SliceRequest] = [self._terms.order(name, card, 1, parts) for name in names]
        try:
            self._slicer.plan_all(orders, beside=())
        except (NotOffered, CardUnfit, DriverFault):
            raise
        except SliceError as error:
            raise Refused(f"{label_of(card)} cannot give {parts} slices: {error}") from None


def devices_by_resource(
    offers: Iterable[AdvertisedCard], records: Sequence[Record]
) -> dict[str, list[Device]]:
    resources: dict[str, list[Device]] = {}
    for offer in offers:
        ids = [unit.id for unit in units_of(offer.card.id, offer.parts)]
        withheld = _withheld(offer, ids, [r for r in records if r.is_on(offer.card)])
        resource = resource_name(offer.card.manufacturer, offer.parts is not None)
        resources.setdefault(resource, []).extend(
            Device(each, offer.is_healthy and each not in withheld, offer.numa_node) for each in ids
        )
    return resources


def why_not_whole(offer: AdvertisedCard, records: Sequence[Record]) -> str | None:
    """What keeps a pod off a whole card, apart from slices: a claim, or a program of the host."""
    free = free_capacity(offer.card, records, offer.use)
    if free.claimed_by:
        return f"{free.claimed_by} has claimed it through `accelscope select`"
    if free.used_by_others_bytes:
        return f"{free.used_by_others_bytes >> 20} MiB of it are in use outside Kubernetes' devices"
    return None


def _withheld(offer: AdvertisedCard, ids: list[str], records: list[Record]) -> list[str]:
    """The units whose room others have: a user's slice, claim or program, or a pod's slice from
    an earlier pool.

    A preflight soon ends, so a container waits for it instead.
    """
    taken = {device for record in records for device in devices_of(record)}
    others = [r.plan for r in records if r.holder != PREFLIGHT and devices_of(r).isdisjoint(ids)]
    free = free_capacity(offer.card, records, offer.use)
    promised = sum(plan.memory_limit_bytes or 0 for plan in others)
    memory = (promised + free.used_by_others_bytes) * len(ids)
    cores = sum(plan.cores_limit_percent or 0 for plan in others) * len(ids)
    count = (
        len(ids)
        if free.claimed_by
        else math.ceil(max(memory / offer.card.memory_total_bytes, cores / 100))
    )
    free_last = sorted(ids, key=lambda each: each not in taken)
    return free_last[::-1][:count]

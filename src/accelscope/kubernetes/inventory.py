"""Decides which cards the plugin advertises, whole or sliced, and which of them are healthy."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from accelscope.kubernetes.device_ids import caps_of, resource_name
from accelscope.model.absent import Absent, Reason
from accelscope.model.filters import cards_named, one_card
from accelscope.model.health import fault_of, is_health_current, why_unhealthy
from accelscope.model.plan import CardRef, CardUnfit, NotOffered, SliceError
from accelscope.model.snapshot import Accelerator, Snapshot, label_of
from accelscope.slicing.capacity import Use, claimant_of, free_capacity, runs_on, use_of
from accelscope.slicing.ledger import Record
from accelscope.slicing.proofs import is_pacing_proven
from accelscope.slicing.recipes import DriverFault
from accelscope.slicing.request import DEVICE_PLUGIN, SliceRequest
from accelscope.slicing.slicer import Slicer
from accelscope.vendors.common import limiter

_RETRY_SECONDS = 30.0
# These reasons say nothing about the card itself, so its health stays as it was.
_NEUTRAL_REASONS = (Reason.STALE, Reason.NOT_REQUESTED, Reason.NO_BASELINE, Reason.SUSPENDED)


class CannotSlice(Exception):
    """The flags ask for what a card cannot give."""


class NoSuchCard(CannotSlice):
    """--sliced-cards has a name that does not match exactly one card."""


class PluginConfig(NamedTuple):
    """The flags that say how cards are sliced."""

    parts: Mapping[str, int]  # Units per card, by vendor. The empty name is the default.
    sliced_cards: tuple[str, ...]
    preloads: Mapping[str, str]
    allow_unenforced: bool
    resource_names: Mapping[str, str] = {}  # From --resource-name, by the name that each replaces.

    def resource_of(self, entry: AdvertisedCard) -> str:
        """Returns the name under which pods ask for the card or its units."""
        usual = resource_name(entry.card.manufacturer, entry.parts is not None)
        return self.resource_names.get(usual, usual)

    def slice_request(
        self, name: str, card: CardRef, count: int, parts: int, may_pace: bool = False
    ) -> SliceRequest:
        """Returns the request for a slice of `count` units, on a card that has `parts` of them.

        The units imply a share of the cores, which the limiter paces only with `may_pace`.
        """
        memory, cores = caps_of(count, parts, card.memory_total_bytes)
        library = self.preloads.get(card.manufacturer)
        return SliceRequest(
            name,
            card,
            memory,
            cores,
            library,
            self.allow_unenforced,
            DEVICE_PLUGIN,
            may_pace=may_pace,
        )


class AdvertisedCard(NamedTuple):
    """A card that is advertised to the kubelet, with its health and current use."""

    card: CardRef
    parts: int | None  # None for a whole card.
    numa_node: int | None
    why_unhealthy: str | None = None
    use: Use = Use()  # From the last reading that measured it.
    is_pacing_proven: bool = False  # Whether preflight has seen the limiter pace this card.

    @property
    def is_healthy(self) -> bool:
        return self.why_unhealthy is None


class Inventory:
    """The advertised cards. A card is added when first read, and then stays whole or sliced."""

    def __init__(
        self, config: PluginConfig, slicer: Slicer, log: Callable[[str, str], None]
    ) -> None:
        self._config = config
        self._slicer = slicer
        self._log = log
        # Other threads read this dict, so it is replaced and never changed.
        self.advertised: dict[str, AdvertisedCard] = {}
        self._sliced_names: set[str] = set()  # The ids and addresses of --sliced-cards.
        self._unresolved: list[str] | None = None
        self._retry_at: dict[str, float] = {}
        self._why_unhealthy: dict[str, str | None] = {}
        self._use: dict[str, Use] = {}
        # The fault that each card's driver reported, until the driver shows that it has ended.
        self._faults: dict[str, str] = {}

    def add_new_cards(self, snapshot: Snapshot) -> None:
        """Checks and adds the cards that are not advertised yet.

        Only the first call raises CannotSlice.
        """
        is_first = self._unresolved is None
        self._resolve_sliced_cards(snapshot)
        cards = [card for card in snapshot.accelerators if self._should_check(card)]
        with ThreadPoolExecutor(8) as threads:  # A card that hangs delays no other check.
            answers = [(card, threads.submit(self._check_card, card)) for card in cards]
        for card, answer in answers:
            try:
                entry = answer.result()
            except (CannotSlice, SliceError, OSError) as error:
                # A fault may be the cause, and one bad card must not stop the plugin for the rest.
                if is_first and isinstance(error, CannotSlice) and card.unhealthy is not True:
                    raise
                self._retry_at[card.id] = time.monotonic() + _RETRY_SECONDS
                self._log_not_offered(card, str(error))
            else:
                self.advertised = {**self.advertised, card.id: entry}
                how = f"in {entry.parts} units" if entry.parts else "whole"
                self._log(card.id, f"card {label_of(entry.card)} ({card.id}) is offered {how}")

    def review(self, snapshot: Snapshot) -> list[AdvertisedCard]:
        """Returns the advertised cards with their current health, use and index."""
        seen = {card.id: card for card in snapshot.accelerators}
        advertised = []
        for name, entry in self.advertised.items():
            card = seen.get(name)
            before = self._why_unhealthy.get(name, entry.why_unhealthy)
            why = self._current_problem(card, before) if card else "its driver no longer lists it"
            if card and not fault_of(card):  # Losing a card renumbers the others.
                entry = entry._replace(card=entry.card._replace(index=card.index))
            if card and isinstance(use := use_of(card), Use):
                self._use[name] = use
            use = self._use.get(name, Use())
            claimed_by, runs = (claimant_of(card), runs_on(card)) if card else (None, ())
            if card and entry.parts:
                is_proven = is_pacing_proven(self._slicer.paths, card, limiter.packaged_path())
                entry = entry._replace(is_pacing_proven=is_proven)
            entry = entry._replace(use=use._replace(claimed_by=claimed_by, runs=runs))
            subject, label = f"{name} health", f"card {label_of(entry.card)} ({name})"
            if why:
                self._log(subject, f"{label} takes no new pod: {why}")
            elif before:
                self._log(subject, f"{label} takes pods again")
            self._why_unhealthy[name] = why
            advertised.append(entry._replace(why_unhealthy=why))
        return advertised

    def _current_problem(self, card: Accelerator, before: str | None) -> str | None:
        """Returns why the card cannot take a pod now.

        A failed health query does not end a fault.
        """
        unread, why = fault_of(card), why_unhealthy(card)
        if unread:
            is_about_card = unread.reason not in _NEUTRAL_REASONS
            return why or (f"it is not read ({unread.reason})" if is_about_card else before)
        if why:
            self._faults[card.id] = why
        elif is_health_current(card):
            self._faults.pop(card.id, None)
        return "it is in MIG mode" if card.mig_mode is True else self._faults.get(card.id)

    def _resolve_sliced_cards(self, snapshot: Snapshot) -> None:
        """Matches the names in --sliced-cards to cards.

        A card that cannot be read has no id yet, so an unmatched name is tried again later.
        """
        cards = snapshot.accelerators
        is_first = self._unresolved is None
        may_be_unread = any(backend.reason for backend in snapshot.backends)
        names = self._config.sliced_cards if self._unresolved is None else self._unresolved
        self._unresolved = []
        for name in names:
            try:
                card = one_card(name, cards)
            except ValueError as error:
                if is_first and (cards_named(name, cards) or not may_be_unread):
                    raise NoSuchCard(f"--sliced-cards: {error}") from None
                self._unresolved.append(name)
                self._log(name, f"--sliced-cards: waiting for {name!r} to be read")
            else:
                self._sliced_names.add(card.id)
                if fault_of(card) and isinstance(card.bus_address, str):
                    self._sliced_names.add(card.bus_address)

    def _should_check(self, card: Accelerator) -> bool:
        if card.id in self.advertised or time.monotonic() < self._retry_at.get(card.id, 0):
            return False
        if fault := fault_of(card):
            if fault.reason is Reason.SUSPENDED or fault.reason not in _NEUTRAL_REASONS:
                advice = f": {why}" if (why := why_unhealthy(card)) else ""
                self._log_not_offered(card, f"it is not read ({fault.reason}){advice}")
            return False
        if card.mig_mode is True:
            self._log_not_offered(card, "it is in MIG mode")
        return card.mig_mode is not True

    def _log_not_offered(self, card: Accelerator, why: str) -> None:
        self._log(card.id, f"card {label_of(card)} is not offered: {why}")

    def _check_card(self, seen: Accelerator) -> AdvertisedCard:
        """Checks that the card can be handed out as the flags ask, and returns its entry."""
        config, total = self._config, seen.memory_total_bytes
        address = seen.bus_address if isinstance(seen.bus_address, str) else None
        parts = config.parts.get(seen.manufacturer, config.parts.get(""))
        if config.sliced_cards and not self._sliced_names & {seen.id, address}:
            parts = None
        if parts and isinstance(total, Absent):
            raise NotOffered(f"its memory is not known ({total.reason}), so it cannot be sliced")
        # A card with unified memory has no total, and needs none to be handed out whole.
        size = 1 if isinstance(total, Absent) else total
        card = CardRef(seen.id, seen.manufacturer, seen.index, address, size)
        self._slicer.plan_whole_card(card)
        if parts:
            self._check_slices_fit(card, parts)
        numa_node = seen.numa_node if isinstance(seen.numa_node, int) else None
        return AdvertisedCard(card, parts, numa_node, why_unhealthy(seen))

    def _check_slices_fit(self, card: CardRef, parts: int) -> None:
        """Plans one slice for each unit, without creating any, to see that they all fit."""
        names = (f"unit-{number + 1}" for number in range(parts))
        requests: Sequence[SliceRequest] = [
            self._config.slice_request(name, card, 1, parts) for name in names
        ]
        try:
            self._slicer.plan_all(requests, beside=())
        except (NotOffered, CardUnfit, DriverFault):
            raise
        except SliceError as error:
            raise CannotSlice(f"{label_of(card)} cannot give {parts} slices: {error}") from None


def why_not_whole(entry: AdvertisedCard, records: Sequence[Record]) -> str | None:
    """Returns why a pod cannot have the whole card: a claim, a capped run or a program on the host.

    Slices are not considered here.
    """
    free = free_capacity(entry.card, records, entry.use)
    if free.claimed_by:
        return f"{free.claimed_by} has claimed it through `accelscope select` or `run`"
    if entry.use.runs:
        return f"a part of it is promised to {entry.use.runs[0].name}, an `accelscope run`"
    if free.used_by_others_bytes:
        return f"{free.used_by_others_bytes >> 20} MiB of it are in use outside Kubernetes' devices"
    return None

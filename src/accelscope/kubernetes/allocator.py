"""Answers the kubelet's requests: chooses devices for a container, and reserves or creates them.

Nothing here knows of gRPC. `server.py` translates the messages.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence

from accelscope.kubernetes.device_ids import Unit, unit_of
from accelscope.kubernetes.inventory import AdvertisedCard, PluginConfig, why_not_whole
from accelscope.kubernetes.links import Links, preferred_cards
from accelscope.kubernetes.offers import DeviceLists
from accelscope.kubernetes.reconciler import CARD_KIND, Reconciler, RetryLater
from accelscope.kubernetes.server import Grant
from accelscope.kubernetes.swaps import Swaps
from accelscope.model.plan import CardRef, SliceError
from accelscope.model.snapshot import label_of
from accelscope.slicing.ledger import CDI_KIND
from accelscope.slicing.request import record_name


class FitsNoCard(SliceError):
    """The node has enough free units for a container, but no single card has."""


def preferred_units(free: Collection[str], required: Collection[str], count: int) -> list[str]:
    """Chooses slice units from the fullest card that has enough, to keep space for large requests.

    Returns an empty list if no card has enough. The kubelet then chooses, and Allocate refuses with
    the reason.
    """
    cards = {unit_of(device).card_id for device in required}
    spare: dict[str, list[str]] = {card: [] for card in cards}
    for unit in sorted(map(unit_of, set(free) - set(required))):
        spare.setdefault(unit.card_id, []).append(unit.id)
    needed = count - len(required)
    fitting = [ids for card, ids in spare.items() if cards <= {card} and len(ids) >= needed]
    return [*required, *min(fitting, key=len)[: max(needed, 0)]] if fitting else []


class CardAllocator:
    """The `Allocator` for a resource of whole cards."""

    def __init__(
        self, resource: str, offers: DeviceLists, reconciler: Reconciler, links: Callable[[], Links]
    ) -> None:
        self._resource = resource
        self._offers = offers
        self._reconciler = reconciler
        self._links = links

    def prefer(self, free: Sequence[str], required: Sequence[str], count: int) -> list[str]:
        advertised = self._offers.cards
        numa = {name: entry.numa_node for name, entry in advertised.items()}
        usable = _usable(free, advertised)
        return preferred_cards(usable, required, count, numa, self._links())

    def allocate(self, device_ids: Sequence[str]) -> Grant:
        advertised = self._offers.cards
        cards = _cards(_units(device_ids, is_sliced=False), advertised)
        for card in cards:
            if why := why_not_whole(advertised[card.id], self._reconciler.records([card])):
                raise SliceError(f"{label_of(card)} is not free: {why}")
        values: dict[str, dict[str, None]] = {}
        is_deferred = False
        for card in cards:
            plan = self._reconciler.plan_card(card)
            for name, value in plan.env.items():
                values.setdefault(name, {})[value] = None
            if not is_deferred:  # Wait for a lock once, not for each card.
                try:
                    self._reconciler.hold_card(card, plan)
                except RetryLater:
                    is_deferred = True
        self._offers.note_allocation(self._resource, device_ids)
        env = {name: ",".join(each) for name, each in values.items()}
        return Grant([f"{CARD_KIND}={record_name([card.id])}" for card in cards], env)

    def prepare(self, device_ids: Sequence[str]) -> None:
        for card in _cards(_units(device_ids, is_sliced=False), self._offers.cards):
            self._reconciler.hold_card(card, self._reconciler.plan_card(card))


class SliceAllocator:
    """The `Allocator` for a sliced resource. A container's units become one slice.

    The kubelet admits one pod at a time, so `prefer` and `allocate` never run beside each other.
    """

    def __init__(
        self,
        resource: str,
        offers: DeviceLists,
        reconciler: Reconciler,
        config: PluginConfig,
        swaps: Swaps,
    ) -> None:
        self._resource = resource
        self._offers = offers
        self._reconciler = reconciler
        self._config = config
        self._swaps = swaps
        self._given_with: dict[str, set[str]] = {}  # For each id, all that share a slice with it.

    def prefer(self, free: Sequence[str], required: Sequence[str], count: int) -> list[str]:
        """Chooses ids of one card. `required` has those of the pod's init containers."""
        swaps, spare_ids = self._swaps, set(free) - set(required)
        self._offers.note_free(self._resource, spare_ids)
        for each in spare_ids:
            self._given_with.pop(each, None)
        swaps.undo_among(spare_ids)
        spare = _usable(swaps.units(spare_ids), self._offers.cards)
        chosen = preferred_units(spare, swaps.units(required), count)
        if not chosen and required:
            chosen = self._move(required, spare, count)
        return swaps.ids(chosen)

    def allocate(self, device_ids: Sequence[str]) -> Grant:
        """Creates the slice if that is possible now, and returns its CDI name.

        An error here fails the pod for good, but the kubelet retries `prepare`. So a temporary
        obstacle is left for `prepare` to report.
        """
        self._offers.note_free(self._resource, device_ids)
        try:
            self._replace_outdated(device_ids)
            with contextlib.suppress(RetryLater):
                self._hold(device_ids, is_starting=False)
        except FitsNoCard:
            self._offers.note_refusal(self._resource, len(device_ids))
            raise
        self._offers.note_allocation(self._resource, device_ids)
        for each in device_ids:
            self._given_with.setdefault(each, set()).update(device_ids)
        return Grant([f"{CDI_KIND}={record_name(device_ids)}"], {})

    def prepare(self, device_ids: Sequence[str]) -> None:
        self._hold(device_ids, is_starting=True)

    def _move(self, required: Sequence[str], spare: list[str], count: int) -> list[str]:
        """Moves the required ids to a card that has `count` units for them, and returns those.

        Nothing of the pod has started yet. Ids stay if they share a slice with one that would not
        move, which can happen only if another container has taken part of an init container's.
        """
        if any(not self._given_with.get(each, set()) <= set(required) for each in required):
            return []
        units = self._swaps.units(required)
        if chosen := preferred_units([*spare, *units], [], count):
            leaving = [unit for unit in units if unit not in chosen]
            self._swaps.swap(leaving, [u for u in chosen if u not in units][: len(leaving)])
        return chosen

    def _replace_outdated(self, device_ids: Sequence[str]) -> None:
        """Makes ids of an earlier size stand for free units of today's.

        The kubelet can give them to a new pod in the moment after their own pod has ended.
        """
        units = self._swaps.units(device_ids)
        _cards(_units(units, is_sliced=True), self._offers.cards)
        if len(_usable(units, self._offers.cards)) == len(units):
            return
        if not set(device_ids) <= self._offers.ever_listed:
            raise SliceError("the units are not of the size that this node offers")
        chosen = preferred_units(self._offers.free_units(self._resource), [], len(units))
        if not chosen:
            raise FitsNoCard(f"no card has {len(units)} free units since their size was changed")
        self._swaps.swap(
            [unit for unit in units if unit not in chosen],
            [unit for unit in chosen if unit not in units],
        )

    def _hold(self, device_ids: Sequence[str], is_starting: bool) -> None:
        advertised = self._offers.cards
        units = _units(self._swaps.units(device_ids), is_sliced=True)
        card, *others = _cards(units, advertised)
        if len(units) > (parts := max(unit.parts or 1 for unit in units)):
            raise FitsNoCard(
                f"the container asks for {len(units)} units, which is more than one card: a card "
                f"has {parts}, and a slice cannot span cards; ask for {parts} or fewer, or for "
                "whole cards"
            )
        if others:
            given = (
                f"{sum(unit.card_id == each.id for unit in units)} of {label_of(each)}"
                for each in (card, *others)
            )
            raise FitsNoCard(
                f"a slice's {len(units)} units must be of one card, and the kubelet gave "
                f"{' and '.join(given)}: the free units are spread over several cards"
            )
        if len({unit.parts for unit in units}) > 1:
            raise SliceError("the units are of different sizes")
        entry = advertised[card.id]
        request = self._config.slice_request(
            record_name(device_ids), card, len(units), parts, entry.is_pacing_proven
        )
        self._reconciler.hold_slice(
            request._replace(use=entry.use),
            frozenset(unit.id for unit in units),
            is_starting,
            self._offers.ended_units(entry),
        )


def _usable(device_ids: Sequence[str], advertised: Mapping[str, AdvertisedCard]) -> list[str]:
    """Drops the units of unhealthy cards, and those of an earlier size.

    The kubelet's list may be older than a card's fault, or than the end of a pod.
    """
    sizes = {name: entry.parts for name, entry in advertised.items() if entry.is_healthy}
    return [
        unit.id for unit in map(unit_of, device_ids) if sizes.get(unit.card_id, 0) == unit.parts
    ]


def _units(device_ids: Sequence[str], is_sliced: bool) -> list[Unit]:
    """Parses a request's device ids. Raises SliceError if they do not fit this resource."""
    units = [unit_of(each) for each in set(device_ids)]
    if not units:
        raise SliceError("the request names no device")
    for unit in units:
        if (unit.parts is not None) != is_sliced:
            raise SliceError(f"{unit.id[:80]!r} is no device of this resource")
    return units


def _cards(units: Sequence[Unit], advertised: Mapping[str, AdvertisedCard]) -> list[CardRef]:
    """Returns the units' cards by index. Raises SliceError if any is unknown or unhealthy."""
    names = {unit.card_id for unit in units}
    if unknown := names - advertised.keys():
        raise SliceError(f"the card {min(unknown)[:80]!r} is not offered on this node")
    for entry in (advertised[name] for name in sorted(names)):
        if not entry.is_healthy:
            raise SliceError(f"{label_of(entry.card)} is unhealthy: {entry.why_unhealthy}")
    return sorted((advertised[name].card for name in names), key=lambda card: card.index)

"""The answers to the kubelet's requests for devices.

Which free devices a container should get. Pure policy: it knows nothing of the server.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence

from accelscope.kubernetes.device_ids import Unit, unit_of
from accelscope.kubernetes.inventory import AdvertisedCard, PluginConfig, why_not_whole
from accelscope.kubernetes.reconciler import CARD_KIND, Reconciler, RetryLater
from accelscope.kubernetes.server import Grant
from accelscope.model.plan import CardRef, SliceError
from accelscope.model.snapshot import label_of
from accelscope.slicing.ledger import CDI_KIND
from accelscope.slicing.request import record_name


def preferred_units(free: Collection[str], required: Collection[str], count: int) -> list[str]:
    """From the fullest card that can give them all, which keeps room for large requests.

    Empty if no card can: the kubelet then picks, and Allocate refuses with the reason.
    """
    cards = {unit_of(device).card_id for device in required}
    spare: dict[str, list[str]] = {card: [] for card in cards}
    for unit in sorted(map(unit_of, set(free) - set(required))):
        spare.setdefault(unit.card_id, []).append(unit.id)
    lacking = count - len(required)
    fitting = [ids for card, ids in spare.items() if cards <= {card} and len(ids) >= lacking]
    return [*required, *min(fitting, key=len)[: max(lacking, 0)]] if fitting else []


def preferred_cards(
    free: Collection[str], required: Collection[str], count: int, numa: Mapping[str, int | None]
) -> list[str]:
    """From as few NUMA nodes as can be, and the fullest that will do."""
    spare: dict[int | None, list[str]] = {}
    for card in sorted(set(free) - set(required)):
        spare.setdefault(numa.get(card), []).append(card)
    chosen = list(required)
    for node in dict.fromkeys(map(numa.get, required)):
        chosen += spare.pop(node, [])
    while len(chosen) < count and spare:
        enough = [node for node, cards in spare.items() if len(chosen) + len(cards) >= count]
        pick = min if enough else max
        chosen += spare.pop(pick(enough or spare, key=lambda node: len(spare[node])))
    return chosen[:count]


class CardAllocator:
    def __init__(
        self, offers: Callable[[], Mapping[str, AdvertisedCard]], keeper: Reconciler
    ) -> None:
        self._offers = offers
        self._keeper = keeper

    def prefer(self, free: Sequence[str], required: Sequence[str], count: int) -> list[str]:
        offers = self._offers()
        numa = {name: offer.numa_node for name, offer in offers.items()}
        return preferred_cards(_healthy(free, offers), required, count, numa)

    def allocate(self, device_ids: Sequence[str]) -> Grant:
        cards = _cards(_units(device_ids, is_sliced=False), self._offers())
        for card in cards:
            if why := why_not_whole(self._offers()[card.id], self._keeper.records([card])):
                raise SliceError(f"{label_of(card)} is not free: {why}")
        values: dict[str, dict[str, None]] = {}
        is_put_off = False
        for card in cards:
            plan = self._keeper.plan_card(card)
            for name, value in plan.env.items():
                values.setdefault(name, {})[value] = None
            if not is_put_off:  # The kubelet's patience is spent once, not on each card.
                try:
                    self._keeper.hold_card(card, plan)
                except RetryLater:
                    is_put_off = True
        env = {name: ",".join(each) for name, each in values.items()}
        return Grant([f"{CARD_KIND}={record_name([card.id])}" for card in cards], env)

    def prepare(self, device_ids: Sequence[str]) -> None:
        for card in _cards(_units(device_ids, is_sliced=False), self._offers()):
            self._keeper.hold_card(card, self._keeper.plan_card(card))


class SliceAllocator:
    def __init__(
        self,
        offers: Callable[[], Mapping[str, AdvertisedCard]],
        keeper: Reconciler,
        terms: PluginConfig,
    ) -> None:
        self._offers = offers
        self._keeper = keeper
        self._terms = terms

    def prefer(self, free: Sequence[str], required: Sequence[str], count: int) -> list[str]:
        return preferred_units(_healthy(free, self._offers()), required, count)

    def allocate(self, device_ids: Sequence[str]) -> Grant:
        """A refusal here ends the pod. One in `prepare` is tried again, so that waits."""
        with contextlib.suppress(RetryLater):
            self._hold(device_ids, is_starting=False)
        return Grant([f"{CDI_KIND}={record_name(device_ids)}"], {})

    def prepare(self, device_ids: Sequence[str]) -> None:
        self._hold(device_ids, is_starting=True)

    def _hold(self, device_ids: Sequence[str], is_starting: bool) -> None:
        units = _units(device_ids, is_sliced=True)
        card, *others = _cards(units, self._offers())
        if others:
            given = (
                f"{sum(unit.card_id == each.id for unit in units)} of {label_of(each)}"
                for each in (card, *others)
            )
            raise SliceError(
                f"a slice's {len(units)} units must be of one card, and the kubelet gave "
                f"{' and '.join(given)}: the free units are spread over several cards"
            )
        order = self._terms.order(record_name(device_ids), card, len(units), units[0].parts or 1)
        order = order._replace(use=self._offers()[card.id].use)
        self._keeper.hold_slice(order, frozenset(device_ids), is_starting)


def _healthy(device_ids: Sequence[str], offers: Mapping[str, AdvertisedCard]) -> list[str]:
    """The kubelet's list of free devices may be older than a card's fault."""
    unhealthy = {name for name, offer in offers.items() if not offer.is_healthy}
    return [each for each in device_ids if unit_of(each).card_id not in unhealthy]


def _units(device_ids: Sequence[str], is_sliced: bool) -> list[Unit]:
    units = [unit_of(each) for each in set(device_ids)]
    if not units:
        raise SliceError("the request names no device")
    for unit in units:
        if (unit.parts is not None) != is_sliced:
            raise SliceError(f"{unit.id[:80]!r} is no device of this resource")
    if len({(unit.card_id, unit.parts) for unit in units}) > len({u.card_id for u in units}):
        raise SliceError("the units are of different sizes")
    return units


def _cards(units: Sequence[Unit], offers: Mapping[str, AdvertisedCard]) -> list[CardRef]:
    names = {unit.card_id for unit in units}
    if unknown := names - offers.keys():
        raise SliceError(f"the card {min(unknown)[:80]!r} is not offered on this node")
    for offer in (offers[name] for name in sorted(names)):
        if not offer.is_healthy:
            raise SliceError(f"{label_of(offer.card)} is unhealthy: {offer.why_unhealthy}")
    return sorted((offers[name].card for name in names), key=lambda card: card.index)

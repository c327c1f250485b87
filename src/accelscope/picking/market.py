"""One reading's cards, sorted into those that qualify and those that do not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, asleep
from accelscope.model.absent import Absent, Reason
from accelscope.model.selection import cards_named, one_card
from accelscope.model.snapshot import Accelerator
from accelscope.picking.offers import Offer, Refusal, offers_of, why_not
from accelscope.picking.runtime import Runtime, mig_instance_named
from accelscope.picking.wishes import Wishes
from accelscope.sampling.sampler import Sampler
from accelscope.slicing import ledger
from accelscope.slicing.capacity import FreeCapacity, Use, free_capacity, use_of
from accelscope.slicing.orders import cards_of
from accelscope.slicing.promises import promised
from accelscope.vendors.catalog import CHOOSING, MANUFACTURERS, Choosing

_INTEL_INTEGRATED = ("intel", "0000:00:02.0")
_NO_VARIABLE = Refusal("no variable is known that hands it to a program", is_final=True)
_INTEGRATED = Refusal("it shares the host's memory, and other cards have their own", is_final=True)


class Stall(NamedTuple):
    """One maker's cards."""

    runtime: Runtime
    offers: list[Offer]  # Those that qualify, the least used first.


class Market(NamedTuple):
    stalls: list[Stall]
    refused: list[tuple[Offer, Refusal]]
    cards: list[Accelerator]


def check_names(wishes: Wishes, cards: list[Accelerator]) -> None:
    known = sorted({*MANUFACTURERS, *(card.manufacturer for card in cards)})
    for name in wishes.manufacturers:
        if name not in known:
            raise ValueError(f"the vendor {name!r} is not one of {', '.join(known)}")
    for name in wishes.devices:
        wanted = [card for card in cards if _is_wanted_maker(card, wishes)]
        if not mig_instance_named(name, wanted):
            one_card(name, wanted)


def backends_to_wake(sampler: Sampler, wishes: Wishes, market: Market) -> tuple[str, ...]:
    """The backends with a sleeping card that cannot be judged or named until it is read."""
    doubtful = [offer.card for offer, why in market.refused if why.needs_waking]
    names_no_card = any(
        not cards_named(name, market.cards) and not mig_instance_named(name, market.cards)
        for name in wishes.devices
    )
    backends = set()
    for card, watch in sampler.card_backends():
        if card not in market.cards or not _is_asleep(card, sampler.host):
            continue
        vendor = watch.vendor
        if vendor and not vendor.sonames:
            continue  # The kernel's files say as much in sleep, and reading the rest fails.
        # Such a library's numbers do not follow from the bus.
        has_no_number = vendor and not vendor.counts_in_bus_order and len(watch.presence.on_bus) > 1
        is_in_doubt = any(other.manufacturer == card.manufacturer for other in doubtful)
        if is_in_doubt or has_no_number or names_no_card:
            backends.add(watch.name)
    return tuple(sorted(backends))


def survey(sampler: Sampler, wishes: Wishes, environment: Mapping[str, str]) -> Market:
    """Of the sampler's newest reading."""
    cards = [card for card, _ in sampler.card_backends() if _is_wanted_maker(card, wishes)]
    usable: dict[str, list[Accelerator]] = {}
    for card, watch in sampler.card_backends():
        # A maker's runtime does not drive what only DRM sees, such as nouveau's cards or an NPU.
        choosing = CHOOSING.get(card.manufacturer)
        if card in cards and choosing and (watch.vendor or card.driver in choosing.drm_drivers):
            usable.setdefault(card.manufacturer, []).append(card)
    stalls = {
        maker: Stall(
            Runtime(
                CHOOSING[maker],
                own,
                sampler.host,
                environment,
                wishes.for_container,
                wishes.numbers,
            ),
            [],
        )
        for maker, own in usable.items()
    }
    driven = [card for own in usable.values() for card in own]
    # A second job would otherwise land on the display's chip once the real card is claimed.
    spares_integrated = not wishes.devices and not all(map(_is_integrated, driven))
    # A scheduler that has set one maker's variable has said whose cards the job is for.
    meant = [maker for maker in stalls if _variable_set(CHOOSING[maker], environment)]
    if wishes.manufacturers or wishes.devices:
        meant = []
    refused, promises = [], _promises(sampler, cards)
    for offer in _asked_for(cards, wishes):
        offer = offer._replace(is_asleep=_is_asleep(offer.card, sampler.host))
        offer = offer._replace(capacity=_capacity(offer, promises))
        refusal: Refusal | None = _NO_VARIABLE
        if offer.card in driven:
            stall = stalls[offer.card.manufacturer]
            refusal = stall.runtime.why_not(offer, wishes.cards) or why_not(offer, wishes)
            if spares_integrated and _is_integrated(offer.card):
                refusal = _INTEGRATED
            if meant and offer.card.manufacturer not in meant:
                named = _variable_set(CHOOSING[meant[0]], environment)
                refusal = Refusal(f"{named} is set, and is not its vendor's", is_final=True)
            if refusal is None:
                stall.offers.append(offer)
        if refusal is not None:
            refused.append((offer, refusal))
    for stall in stalls.values():
        stall.offers.sort(key=lambda offer: offer.use)
    return Market(list(stalls.values()), refused, cards)


def _promises(sampler: Sampler, cards: Sequence[Accelerator]) -> list[ledger.Record] | Absent:
    if not sampler.places.may_hold_slices():
        return []
    try:
        return promised(sampler.places, cards_of(cards))
    except ledger.Unreadable as error:
        return Absent(Reason.INVALID_DATA, str(error))


def _capacity(offer: Offer, promises: list[ledger.Record] | Absent) -> FreeCapacity | Absent | None:
    """What slices and pods leave of the card, or None if it is promised to nobody."""
    if isinstance(promises, Absent):
        return promises
    if not (own := [record for record in promises if record.is_on(offer.card)]):
        return None
    # Claims are looked at later, just as they are taken. A sleeping card tells no use.
    use = use_of(offer.card)
    use = Use() if isinstance(use, Absent) else use._replace(claimed_by=None)
    return free_capacity(own[0].card, [record._replace(card=own[0].card) for record in own], use)


def _variable_set(choosing: Choosing, environment: Mapping[str, str]) -> str | None:
    names = (choosing.variable, choosing.always_sets)
    return next((name for name in names if name and name in environment), None)


def _is_asleep(card: Accelerator, host: Host) -> bool:
    """An awake card's figures may have the same reason, where asking for it could wake another."""
    busy = card.cores_utilization_percent
    if not isinstance(busy, Absent) or busy.reason is not Reason.SUSPENDED:
        return False
    address = card.bus_address
    return isinstance(address, str) and asleep(host, f"{DEVICES}/{address}") is not None


def _is_wanted_maker(card: Accelerator, wishes: Wishes) -> bool:
    return not wishes.manufacturers or card.manufacturer in wishes.manufacturers


def _asked_for(cards: list[Accelerator], wishes: Wishes) -> list[Offer]:
    offers = [offer for card in cards for offer in offers_of(card)]
    if not wishes.devices:
        return offers
    wanted = set()
    for name in wishes.devices:
        exact = [offer for offer in offers if offer.id.lower() == name.strip().lower()]
        exact = exact or mig_instance_named(name, cards)
        named = exact or [offer for card in cards_named(name, cards) for offer in offers_of(card)]
        wanted |= {offer.id for offer in named}
    return [offer for offer in offers if offer.id in wanted]


def _is_integrated(card: Accelerator) -> bool:
    """Intel's tells its kind of memory only to those who may open it, but has a fixed place."""
    place = (card.manufacturer, card.bus_address)
    return card.memory_kind == "unified" or place == _INTEL_INTEGRATED

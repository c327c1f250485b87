"""Reads, picks and claims, again and again if the caller will wait.

One reading's cards, sorted into those that qualify and those that do not.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from accelscope.host.claims import Claims, claimed_ids
from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, asleep
from accelscope.model.absent import Absent, Reason
from accelscope.model.filters import cards_named, one_card
from accelscope.model.snapshot import Accelerator, BackendState, Snapshot
from accelscope.model.text import inert
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS, Settings
from accelscope.selection.candidates import Candidate, Rejection, offers_of, why_not
from accelscope.selection.request import Criteria, Selection, TooFewAccelerators
from accelscope.selection.visible_devices import DeviceNumbering, mig_instance_named
from accelscope.slicing import ledger
from accelscope.slicing.capacity import FreeCapacity, Use, free_capacity, use_of
from accelscope.slicing.promises import promised
from accelscope.slicing.request import cards_of
from accelscope.vendors.catalog import CHOOSING, MANUFACTURERS, VisibleDevices
from accelscope.views.wording import size_text

_INTEL_INTEGRATED = ("intel", "0000:00:02.0")
_NO_VARIABLE = Rejection("no variable is known that hands it to a program", is_final=True)
_INTEGRATED = Rejection(
    "it shares the host's memory, and other cards have their own", is_final=True
)


class VendorCandidates(NamedTuple):
    """One maker's cards."""

    runtime: DeviceNumbering
    offers: list[Candidate]  # Those that qualify, the least used first.


class Candidates(NamedTuple):
    stalls: list[VendorCandidates]
    refused: list[tuple[Candidate, Rejection]]
    cards: list[Accelerator]


def check_names(wishes: Criteria, cards: list[Accelerator]) -> None:
    known = sorted({*MANUFACTURERS, *(card.manufacturer for card in cards)})
    for name in wishes.manufacturers:
        if name not in known:
            raise ValueError(f"the vendor {name!r} is not one of {', '.join(known)}")
    for name in wishes.devices:
        wanted = [card for card in cards if _is_wanted_manufacturer(card, wishes)]
        if not mig_instance_named(name, wanted):
            one_card(name, wanted)


def backends_to_wake(sampler: Sampler, wishes: Criteria, market: Candidates) -> tuple[str, ...]:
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


def survey(sampler: Sampler, wishes: Criteria, environment: Mapping[str, str]) -> Candidates:
    """Of the sampler's newest reading."""
    cards = [card for card, _ in sampler.card_backends() if _is_wanted_manufacturer(card, wishes)]
    usable: dict[str, list[Accelerator]] = {}
    for card, watch in sampler.card_backends():
        # A maker's runtime does not drive what only DRM sees, such as nouveau's cards or an NPU.
        choosing = CHOOSING.get(card.manufacturer)
        if card in cards and choosing and (watch.vendor or card.driver in choosing.drm_drivers):
            usable.setdefault(card.manufacturer, []).append(card)
    stalls = {
        manufacturer: VendorCandidates(
            DeviceNumbering(
                CHOOSING[manufacturer],
                own,
                sampler.host,
                environment,
                wishes.for_container,
                wishes.numbers,
            ),
            [],
        )
        for manufacturer, own in usable.items()
    }
    driven = [card for own in usable.values() for card in own]
    # A second job would otherwise land on the display's chip once the real card is claimed.
    spares_integrated = not wishes.devices and not all(map(_is_integrated, driven))
    # A scheduler that has set one maker's variable has said whose cards the job is for.
    meant = [
        manufacturer
        for manufacturer in stalls
        if _variable_set(CHOOSING[manufacturer], environment)
    ]
    if wishes.manufacturers or wishes.devices:
        meant = []
    refused, promises = [], _promises(sampler, cards)
    for offer in _asked_for(cards, wishes):
        offer = offer._replace(is_asleep=_is_asleep(offer.card, sampler.host))
        offer = offer._replace(capacity=_capacity(offer, promises))
        refusal: Rejection | None = _NO_VARIABLE
        if offer.card in driven:
            stall = stalls[offer.card.manufacturer]
            refusal = stall.runtime.why_not(offer, wishes.cards) or why_not(offer, wishes)
            if spares_integrated and _is_integrated(offer.card):
                refusal = _INTEGRATED
            if meant and offer.card.manufacturer not in meant:
                named = _variable_set(CHOOSING[meant[0]], environment)
                refusal = Rejection(f"{named} is set, and is not its vendor's", is_final=True)
            if refusal is None:
                stall.offers.append(offer)
        if refusal is not None:
            refused.append((offer, refusal))
    for stall in stalls.values():
        stall.offers.sort(key=lambda offer: offer.use)
    return Candidates(list(stalls.values()), refused, cards)


def _promises(sampler: Sampler, cards: Sequence[Accelerator]) -> list[ledger.Record] | Absent:
    if not sampler.places.may_hold_slices():
        return []
    try:
        return promised(sampler.places, cards_of(cards))
    except ledger.Unreadable as error:
        return Absent(Reason.INVALID_DATA, str(error))


def _capacity(
    offer: Candidate, promises: list[ledger.Record] | Absent
) -> FreeCapacity | Absent | None:
    """What slices and pods leave of the card, or None if it is promised to nobody."""
    if isinstance(promises, Absent):
        return promises
    if not (own := [record for record in promises if record.is_on(offer.card)]):
        return None
    # Claims are looked at later, just as they are taken. A sleeping card tells no use.
    use = use_of(offer.card)
    use = Use() if isinstance(use, Absent) else use._replace(claimed_by=None)
    return free_capacity(own[0].card, [record._replace(card=own[0].card) for record in own], use)


def _variable_set(choosing: VisibleDevices, environment: Mapping[str, str]) -> str | None:
    names = (choosing.variable, choosing.always_sets)
    return next((name for name in names if name and name in environment), None)


def _is_asleep(card: Accelerator, host: Host) -> bool:
    """An awake card's figures may have the same reason, where asking for it could wake another."""
    busy = card.cores_utilization_percent
    if not isinstance(busy, Absent) or busy.reason is not Reason.SUSPENDED:
        return False
    address = card.bus_address
    return isinstance(address, str) and asleep(host, f"{DEVICES}/{address}") is not None


def _is_wanted_manufacturer(card: Accelerator, wishes: Criteria) -> bool:
    return not wishes.manufacturers or card.manufacturer in wishes.manufacturers


def _asked_for(cards: list[Accelerator], wishes: Criteria) -> list[Candidate]:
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


POLL_SECONDS = 1.0
_INTERVALS_FOR_A_RESET = 5
_ATTEMPTS = 6
_LONGEST_PAUSE_SECONDS = 0.08


def pick(
    settings: Settings,
    wishes: Criteria,
    claims: Claims,
    *,
    claim: bool,
    max_wait: float = 0.0,
    interval: float = POLL_SECONDS,
    on_wait: Callable[[str], None] | None = None,
    on_several_manufacturers: Callable[[Selection], None] | None = None,
) -> Selection:
    """`patience` is the seconds to wait for. No driver is open once it returns."""
    deadline = time.monotonic() + max_wait
    if max_wait and wishes.min_free_bytes is None and wishes.max_utilization_percent is None:
        wishes = wishes._replace(free=True)  # Any card meets no limit, so none would be waited for.
    try:
        with contextlib.ExitStack() as open_drivers:
            settings = settings._replace(manufacturers=wishes.manufacturers)
            sampler = open_drivers.enter_context(Sampler(settings))
            snapshot = sampler.sample(BASELINE_SECONDS)
            are_names_checked = False
            while True:
                market = survey(sampler, wishes, os.environ)
                if asleep := set(backends_to_wake(sampler, wishes, market)) - set(settings.wake):
                    open_drivers.close()
                    settings = settings._replace(wake=(*settings.wake, *asleep))
                    sampler = open_drivers.enter_context(Sampler(settings))
                    snapshot = sampler.sample(BASELINE_SECONDS)
                    continue
                if not are_names_checked:
                    check_names(wishes, list(snapshot.accelerators))
                    are_names_checked = True
                selection = _contend(market, wishes.cards, claims, claim)
                # `slice create` promises and then reads the claims, so one of us sees the other.
                if selection and claim and not _still_qualifies(selection, sampler, wishes):
                    claims.release()
                    continue
                if selection:
                    if on_several_manufacturers and len(market.stalls) > 1 and not wishes.devices:
                        on_several_manufacturers(selection)
                    return selection
                verdicts = _verdicts(market, claims)
                report = _report(wishes, verdicts, snapshot)
                if time.monotonic() >= deadline:
                    raise TooFewAccelerators(report)
                if _is_hopeless(verdicts, wishes.cards):
                    raise TooFewAccelerators(f"{report}\nwaiting would not change that")
                if on_wait:
                    on_wait(report)
                    on_wait = None
                pause = interval
                if any(card.unhealthy is True for card in market.cards):
                    sampler.close()  # An open driver would block the reset that the card needs.
                    pause *= _INTERVALS_FOR_A_RESET
                time.sleep(max(min(pause, deadline - time.monotonic()), 0))
                snapshot = sampler.sample(BASELINE_SECONDS)
    except BaseException:
        claims.release()
        raise


def _contend(market: Candidates, count: int, claims: Claims, claim: bool) -> Selection | None:
    """Two callers may each get half of what both want. They let go, and try at other times."""
    stalls = [stall for stall in market.stalls if len(stall.offers) >= count]
    for attempt in range(_ATTEMPTS if stalls else 0):
        if attempt:
            time.sleep(os.urandom(1)[0] / 255 * _LONGEST_PAUSE_SECONDS)
        claimed = _claimed_among(market, claims)
        unclaimed = (
            stall._replace(offers=[offer for offer in stall.offers if offer.id not in claimed])
            for stall in stalls
        )
        enough = [stall for stall in unclaimed if len(stall.offers) >= count]
        # A maker is as good as the worst card that it would give. Ties go by the catalog.
        for stall in sorted(enough, key=lambda stall: stall.offers[count - 1].use[:2]):
            taken = []
            for offer in stall.offers:
                if not claim or all(map(claims.take, _claim_names(offer, market))):
                    taken.append(offer)
                if len(taken) == count:
                    return _selection(stall, taken, claims)
            claims.release()
    return None


def _claim_names(offer: Candidate, market: Candidates) -> list[str]:
    return [offer.id] if offer.partition else claimed_ids(offer.card, market.cards)


def _claimed_among(market: Candidates, claims: Claims) -> set[str]:
    """The ids of the offers that qualify but for a claim."""
    names = {o.id: _claim_names(o, market) for stall in market.stalls for o in stall.offers}
    taken = claims.taken([name for own in names.values() for name in own])
    return {offer_id for offer_id, own in names.items() if taken.intersection(own)}


def _still_qualifies(selection: Selection, sampler: Sampler, wishes: Criteria) -> bool:
    market = survey(sampler, wishes, os.environ)
    picked = [selection.partition] if selection.partition else selection.accelerators
    fit = {offer.id for stall in market.stalls for offer in stall.offers}
    return all(each.id in fit for each in picked)


def _selection(stall: VendorCandidates, offers: Sequence[Candidate], claims: Claims) -> Selection:
    offers = stall.runtime.ordered(offers)
    environment = stall.runtime.settings_for(offers)
    variable, value = next(iter(environment.items()))
    cards = tuple(offer.card for offer in offers)
    return Selection(
        cards[0].manufacturer,
        cards,
        offers[0].partition,
        variable,
        value,
        environment,
        claims.release,
    )


Verdicts = list[tuple[Candidate, Rejection | None]]


def _verdicts(market: Candidates, claims: Claims) -> Verdicts:
    fit = (offer for stall in market.stalls for offer in stall.offers)
    claimed = _claimed_among(market, claims)
    verdicts: Verdicts = [(each, _claimed(each) if each.id in claimed else None) for each in fit]
    verdicts += market.refused
    return sorted(verdicts, key=lambda one: (one[0].card.manufacturer, one[0].card.index))


def _claimed(offer: Candidate) -> Rejection:
    listed = () if isinstance(offer.card.claims, Absent) else offer.card.claims
    place = offer.partition and offer.partition.id
    who = "".join(f", for {claim}" for claim in listed if claim.partition == place)
    return Rejection(f"another accelscope select has claimed it{who}")


def _is_hopeless(verdicts: Verdicts, count: int) -> bool:
    hopes = Counter(
        offer.card.manufacturer for offer, why in verdicts if not (why and why.is_final)
    )
    return all(possible < count for possible in hopes.values())


def _report(wishes: Criteria, verdicts: Verdicts, snapshot: Snapshot) -> str:
    limits = ["nobody on it" if wishes.cards == 1 else "nobody on them"] * wishes.free
    if wishes.min_free_bytes is not None:
        limits.append(f"{size_text(wishes.min_free_bytes)} free")
    if wishes.max_utilization_percent is not None:
        limits.append(f"at most {wishes.max_utilization_percent:g}% utilization")
    asked = "1 card" if wishes.cards == 1 else f"{wishes.cards} cards of one vendor"
    asked += f" with {' and '.join(limits)}" if limits else ""
    fit = Counter(offer.card.manufacturer for offer, why in verdicts if why is None)
    found = max(fit.values()) if fit else "none"
    lines = [f"asked for {asked}, and found {found}"]
    lines += [f"  {offer.label}: {why.why if why else 'it qualifies'}" for offer, why in verdicts]
    if not verdicts:
        manufacturers = " or ".join(wishes.manufacturers)
        lines.append(f"  this machine shows no card{manufacturers and ' by '}{manufacturers}")
        failed = (each for each in snapshot.backends if each.state is BackendState.FAILED)
        lines += [f"  the {each.name} backend failed: {each.detail}" for each in failed]
    return "\n".join(map(inert, lines))

"""Reads, picks and claims, again and again if the caller will wait."""

from __future__ import annotations

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence

from accelscope.host.claims import Claims, claimed_ids
from accelscope.model.absent import Absent
from accelscope.model.snapshot import BackendState, Snapshot
from accelscope.model.text import inert
from accelscope.picking.market import Market, Stall, backends_to_wake, check_names, survey
from accelscope.picking.offers import Offer, Refusal
from accelscope.picking.selection import Selection, TooFewAccelerators
from accelscope.picking.wishes import Wishes
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS, Settings
from accelscope.views.wording import size_text

POLL_SECONDS = 1.0
_INTERVALS_FOR_A_RESET = 5
_ATTEMPTS = 6
_LONGEST_PAUSE_SECONDS = 0.08


def pick(
    settings: Settings,
    wishes: Wishes,
    claims: Claims,
    *,
    claim: bool,
    patience: float = 0.0,
    interval: float = POLL_SECONDS,
    on_wait: Callable[[str], None] | None = None,
    on_several_makers: Callable[[Selection], None] | None = None,
) -> Selection:
    """`patience` is the seconds to wait for. No driver is open once it returns."""
    give_up = time.monotonic() + patience
    if patience and wishes.min_free_bytes is None and wishes.max_utilization_percent is None:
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
                    if on_several_makers and len(market.stalls) > 1 and not wishes.devices:
                        on_several_makers(selection)
                    return selection
                verdicts = _verdicts(market, claims)
                report = _report(wishes, verdicts, snapshot)
                if time.monotonic() >= give_up:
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
                time.sleep(max(min(pause, give_up - time.monotonic()), 0))
                snapshot = sampler.sample(BASELINE_SECONDS)
    except BaseException:
        claims.release()
        raise


def _contend(market: Market, count: int, claims: Claims, claim: bool) -> Selection | None:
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


def _claim_names(offer: Offer, market: Market) -> list[str]:
    return [offer.id] if offer.partition else claimed_ids(offer.card, market.cards)


def _claimed_among(market: Market, claims: Claims) -> set[str]:
    """The ids of the offers that qualify but for a claim."""
    names = {o.id: _claim_names(o, market) for stall in market.stalls for o in stall.offers}
    taken = claims.taken([name for own in names.values() for name in own])
    return {offer_id for offer_id, own in names.items() if taken.intersection(own)}


def _still_qualifies(selection: Selection, sampler: Sampler, wishes: Wishes) -> bool:
    market = survey(sampler, wishes, os.environ)
    picked = [selection.partition] if selection.partition else selection.accelerators
    fit = {offer.id for stall in market.stalls for offer in stall.offers}
    return all(each.id in fit for each in picked)


def _selection(stall: Stall, offers: Sequence[Offer], claims: Claims) -> Selection:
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


Verdicts = list[tuple[Offer, Refusal | None]]


def _verdicts(market: Market, claims: Claims) -> Verdicts:
    fit = (offer for stall in market.stalls for offer in stall.offers)
    claimed = _claimed_among(market, claims)
    verdicts: Verdicts = [(each, _claimed(each) if each.id in claimed else None) for each in fit]
    verdicts += market.refused
    return sorted(verdicts, key=lambda one: (one[0].card.manufacturer, one[0].card.index))


def _claimed(offer: Offer) -> Refusal:
    listed = () if isinstance(offer.card.claims, Absent) else offer.card.claims
    place = offer.partition and offer.partition.id
    who = "".join(f", for {claim}" for claim in listed if claim.partition == place)
    return Refusal(f"another accelscope select has claimed it{who}")


def _is_hopeless(verdicts: Verdicts, count: int) -> bool:
    hopes = Counter(
        offer.card.manufacturer for offer, why in verdicts if not (why and why.is_final)
    )
    return all(possible < count for possible in hopes.values())


def _report(wishes: Wishes, verdicts: Verdicts, snapshot: Snapshot) -> str:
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
        makers = " or ".join(wishes.manufacturers)
        lines.append(f"  this machine shows no card{makers and ' by '}{makers}")
        failed = (each for each in snapshot.backends if each.state is BackendState.FAILED)
        lines += [f"  the {each.name} backend failed: {each.detail}" for each in failed]
    return "\n".join(map(inert, lines))

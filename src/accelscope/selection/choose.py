"""Picks and claims the least used cards that qualify, and waits for them if asked to.

`pick` is the loop. Each round takes a reading, sorts its cards into qualified and rejected
(`assess`), and tries to claim the best.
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
from accelscope.selection.candidates import Candidate, Rejection, candidates_of, why_not
from accelscope.selection.request import Criteria, Selection, TooFewAccelerators
from accelscope.selection.visible_devices import DeviceNumbering, mig_instance_named
from accelscope.slicing import ledger
from accelscope.slicing.capacity import FreeCapacity, Use, free_capacity, use_of
from accelscope.slicing.promises import promised
from accelscope.slicing.request import cards_of
from accelscope.vendors.catalog import MANUFACTURERS, VISIBLE_DEVICES, VisibleDevices
from accelscope.views.wording import size_text

POLL_SECONDS = 1.0
_INTERVALS_FOR_A_RESET = 5
_ATTEMPTS = 6
_MAX_PAUSE_SECONDS = 0.08
_INTEL_INTEGRATED = ("intel", "0000:00:02.0")
_NO_VARIABLE = Rejection("no variable is known that hands it to a program", is_final=True)
_INTEGRATED = Rejection(
    "it shares the host's memory, and other cards have their own", is_final=True
)


class VendorCandidates(NamedTuple):
    """One vendor's qualified candidates, and how its runtime numbers them."""

    numbering: DeviceNumbering
    candidates: list[Candidate]  # The least used first.


class Candidates(NamedTuple):
    """One reading's cards, sorted into qualified ones by vendor and rejected ones."""

    groups: list[VendorCandidates]
    rejected: list[tuple[Candidate, Rejection]]
    cards: list[Accelerator]


Verdicts = list[tuple[Candidate, Rejection | None]]


def pick(
    settings: Settings,
    criteria: Criteria,
    claims: Claims,
    *,
    claim: bool,
    max_wait: float = 0.0,
    interval: float = POLL_SECONDS,
    on_wait: Callable[[str], None] | None = None,
    on_several_manufacturers: Callable[[Selection], None] | None = None,
) -> Selection:
    """Return a selection that meets the criteria, or raise TooFewAccelerators.

    It retries for up to `max_wait` seconds, and calls `on_wait` once with the reason. No driver is
    left open when it returns.
    """
    deadline = time.monotonic() + max_wait
    if max_wait and criteria.min_free_bytes is None and criteria.max_utilization_percent is None:
        criteria = criteria._replace(
            free=True
        )  # Without a limit every card qualifies, so there would be nothing to wait for.
    try:
        with contextlib.ExitStack() as open_drivers:
            settings = settings._replace(manufacturers=criteria.manufacturers)
            sampler = open_drivers.enter_context(Sampler(settings))
            snapshot = sampler.sample(BASELINE_SECONDS)
            are_names_checked = False
            while True:
                assessment = assess(sampler, criteria, os.environ)
                if asleep := set(backends_to_wake(sampler, criteria, assessment)) - set(
                    settings.wake
                ):
                    open_drivers.close()
                    settings = settings._replace(wake=(*settings.wake, *asleep))
                    sampler = open_drivers.enter_context(Sampler(settings))
                    snapshot = sampler.sample(BASELINE_SECONDS)
                    continue
                if not are_names_checked:
                    check_names(criteria, list(snapshot.accelerators))
                    are_names_checked = True
                selection = _pick_and_claim(assessment, criteria.cards, claims, claim)
                # `slice create` promises and then reads the claims, and this does the reverse, so
                # at least one sees the other.
                if selection and claim and not _still_qualifies(selection, sampler, criteria):
                    claims.release()
                    continue
                if selection:
                    if (
                        on_several_manufacturers
                        and len(assessment.groups) > 1
                        and not criteria.devices
                    ):
                        on_several_manufacturers(selection)
                    return selection
                verdicts = _verdicts(assessment, claims)
                explanation = _explanation(criteria, verdicts, snapshot)
                if time.monotonic() >= deadline:
                    raise TooFewAccelerators(explanation)
                if _can_never_qualify(verdicts, criteria.cards):
                    raise TooFewAccelerators(f"{explanation}\nwaiting would not change that")
                if on_wait:
                    on_wait(explanation)
                    on_wait = None
                pause = interval
                if any(card.unhealthy is True for card in assessment.cards):
                    sampler.close()  # An open driver would block the reset that the card needs.
                    pause *= _INTERVALS_FOR_A_RESET
                time.sleep(max(min(pause, deadline - time.monotonic()), 0))
                snapshot = sampler.sample(BASELINE_SECONDS)
    except BaseException:
        claims.release()
        raise


def check_names(criteria: Criteria, cards: list[Accelerator]) -> None:
    """Raise ValueError if the criteria name an unknown vendor or card."""
    known = sorted({*MANUFACTURERS, *(card.manufacturer for card in cards)})
    for name in criteria.manufacturers:
        if name not in known:
            raise ValueError(f"the vendor {name!r} is not one of {', '.join(known)}")
    for name in criteria.devices:
        wanted = [card for card in cards if _is_wanted_manufacturer(card, criteria)]
        if not mig_instance_named(name, wanted):
            one_card(name, wanted)


def backends_to_wake(
    sampler: Sampler, criteria: Criteria, assessment: Candidates
) -> tuple[str, ...]:
    """List the backends with a suspended card that must be read before it is judged or named."""
    undecided = [candidate.card for candidate, why in assessment.rejected if why.needs_waking]
    names_no_card = any(
        not cards_named(name, assessment.cards) and not mig_instance_named(name, assessment.cards)
        for name in criteria.devices
    )
    backends = set()
    for card, tracker in sampler.card_backends():
        if card not in assessment.cards or not _is_asleep(card, sampler.host):
            continue
        vendor = tracker.vendor
        if vendor and not vendor.sonames:
            continue  # Sysfs says as much while the card is suspended, and other reads fail.
        # This vendor's card numbers cannot be derived from the bus order.
        has_no_number = (
            vendor and not vendor.counts_in_bus_order and len(tracker.presence.on_bus) > 1
        )
        is_undecided = any(other.manufacturer == card.manufacturer for other in undecided)
        if is_undecided or has_no_number or names_no_card:
            backends.add(tracker.name)
    return tuple(sorted(backends))


def assess(sampler: Sampler, criteria: Criteria, environment: Mapping[str, str]) -> Candidates:
    """Sort the cards of the sampler's newest reading into qualified and rejected candidates."""
    cards = [card for card, _ in sampler.card_backends() if _is_wanted_manufacturer(card, criteria)]
    usable: dict[str, list[Accelerator]] = {}
    for card, tracker in sampler.card_backends():
        # A vendor's runtime cannot use a device that only DRM sees, such as an NPU or a card under
        # nouveau.
        rules = VISIBLE_DEVICES.get(card.manufacturer)
        if card in cards and rules and (tracker.vendor or card.driver in rules.drm_drivers):
            usable.setdefault(card.manufacturer, []).append(card)
    groups = {
        manufacturer: VendorCandidates(
            DeviceNumbering(
                VISIBLE_DEVICES[manufacturer],
                own,
                sampler.host,
                environment,
                criteria.for_container,
                criteria.numbers,
            ),
            [],
        )
        for manufacturer, own in usable.items()
    }
    driven = [card for own in usable.values() for card in own]
    # Otherwise a second job would land on the integrated GPU once the discrete card is claimed.
    skips_integrated = not criteria.devices and not all(map(_is_integrated, driven))
    # If a scheduler has set one vendor's variable, the job is meant for that vendor's cards.
    scheduled_vendors = [
        manufacturer
        for manufacturer in groups
        if _variable_set(VISIBLE_DEVICES[manufacturer], environment)
    ]
    if criteria.manufacturers or criteria.devices:
        scheduled_vendors = []
    rejected, promises = [], _promises(sampler, cards)
    for candidate in _asked_for(cards, criteria):
        candidate = candidate._replace(is_asleep=_is_asleep(candidate.card, sampler.host))
        candidate = candidate._replace(capacity=_capacity(candidate, promises))
        rejection: Rejection | None = _NO_VARIABLE
        if candidate.card in driven:
            group = groups[candidate.card.manufacturer]
            rejection = group.numbering.why_not(candidate, criteria.cards) or why_not(
                candidate, criteria
            )
            if skips_integrated and _is_integrated(candidate.card):
                rejection = _INTEGRATED
            if scheduled_vendors and candidate.card.manufacturer not in scheduled_vendors:
                named = _variable_set(VISIBLE_DEVICES[scheduled_vendors[0]], environment)
                rejection = Rejection(f"{named} is set, and is not its vendor's", is_final=True)
            if rejection is None:
                group.candidates.append(candidate)
        if rejection is not None:
            rejected.append((candidate, rejection))
    for group in groups.values():
        group.candidates.sort(key=lambda candidate: candidate.use)
    return Candidates(list(groups.values()), rejected, cards)


def _promises(sampler: Sampler, cards: Sequence[Accelerator]) -> list[ledger.Record] | Absent:
    if not sampler.paths.may_hold_slices():
        return []
    try:
        return promised(sampler.paths, cards_of(cards))
    except ledger.Unreadable as error:
        return Absent(Reason.INVALID_DATA, str(error))


def _capacity(
    candidate: Candidate, promises: list[ledger.Record] | Absent
) -> FreeCapacity | Absent | None:
    """Return what slices and pods leave of the card, or None if nothing on it is promised."""
    if isinstance(promises, Absent):
        return promises
    if not (own := [record for record in promises if record.is_on(candidate.card)]):
        return None
    # Claims are checked later, just before they are taken. A suspended card reports no use.
    use = use_of(candidate.card)
    use = Use() if isinstance(use, Absent) else use._replace(claimed_by=None)
    return free_capacity(own[0].card, [record._replace(card=own[0].card) for record in own], use)


def _variable_set(rules: VisibleDevices, environment: Mapping[str, str]) -> str | None:
    """Return the name of the vendor's visible-devices variable that is set, if any."""
    names = (rules.variable, rules.always_sets)
    return next((name for name in names if name and name in environment), None)


def _is_asleep(card: Accelerator, host: Host) -> bool:
    """Whether the kernel has suspended the card.

    The figure's reason is not enough: an awake card has the same one if reading it could wake
    another card.
    """
    busy = card.cores_utilization_percent
    if not isinstance(busy, Absent) or busy.reason is not Reason.SUSPENDED:
        return False
    address = card.bus_address
    return isinstance(address, str) and asleep(host, f"{DEVICES}/{address}") is not None


def _is_wanted_manufacturer(card: Accelerator, criteria: Criteria) -> bool:
    return not criteria.manufacturers or card.manufacturer in criteria.manufacturers


def _asked_for(cards: list[Accelerator], criteria: Criteria) -> list[Candidate]:
    """Return the candidates that `criteria.devices` names, or all if it names none."""
    candidates = [candidate for card in cards for candidate in candidates_of(card)]
    if not criteria.devices:
        return candidates
    wanted = set()
    for name in criteria.devices:
        exact = [
            candidate for candidate in candidates if candidate.id.lower() == name.strip().lower()
        ]
        exact = exact or mig_instance_named(name, cards)
        named = exact or [
            candidate for card in cards_named(name, cards) for candidate in candidates_of(card)
        ]
        wanted |= {candidate.id for candidate in named}
    return [candidate for candidate in candidates if candidate.id in wanted]


def _is_integrated(card: Accelerator) -> bool:
    """Whether a card shares the host's memory.

    Intel's integrated GPU reports its kind of memory only to users who may open it, but has a fixed
    bus address.
    """
    place = (card.manufacturer, card.bus_address)
    return card.memory_kind == "unified" or place == _INTEL_INTEGRATED


def _pick_and_claim(
    assessment: Candidates, count: int, claims: Claims, claim: bool
) -> Selection | None:
    """Pick `count` unclaimed cards of one vendor, and claim them if `claim` is set.

    Two callers may each win half of the cards that both want. Each then releases all, and retries
    after a random delay.
    """
    groups = [group for group in assessment.groups if len(group.candidates) >= count]
    for attempt in range(_ATTEMPTS if groups else 0):
        if attempt:
            time.sleep(os.urandom(1)[0] / 255 * _MAX_PAUSE_SECONDS)
        claimed = _claimed_among(assessment, claims)
        unclaimed = (
            group._replace(
                candidates=[
                    candidate for candidate in group.candidates if candidate.id not in claimed
                ]
            )
            for group in groups
        )
        enough = [group for group in unclaimed if len(group.candidates) >= count]
        # Rank vendors by the worst card that each would give. Ties keep the catalog's order.
        for group in sorted(enough, key=lambda group: group.candidates[count - 1].use[:2]):
            taken = []
            for candidate in group.candidates:
                if not claim or all(map(claims.take, _claim_names(candidate, assessment))):
                    taken.append(candidate)
                if len(taken) == count:
                    return _selection(group, taken, claims)
            claims.release()
    return None


def _claim_names(candidate: Candidate, assessment: Candidates) -> list[str]:
    return [candidate.id] if candidate.partition else claimed_ids(candidate.card, assessment.cards)


def _claimed_among(assessment: Candidates, claims: Claims) -> set[str]:
    """Return the ids of the qualified candidates that are already claimed."""
    names = {
        o.id: _claim_names(o, assessment) for group in assessment.groups for o in group.candidates
    }
    taken = claims.taken([name for own in names.values() for name in own])
    return {candidate_id for candidate_id, own in names.items() if taken.intersection(own)}


def _still_qualifies(selection: Selection, sampler: Sampler, criteria: Criteria) -> bool:
    assessment = assess(sampler, criteria, os.environ)
    picked = [selection.partition] if selection.partition else selection.accelerators
    qualified = {candidate.id for group in assessment.groups for candidate in group.candidates}
    return all(each.id in qualified for each in picked)


def _selection(
    group: VendorCandidates, candidates: Sequence[Candidate], claims: Claims
) -> Selection:
    candidates = group.numbering.ordered(candidates)
    environment = group.numbering.environment_for(candidates)
    variable, value = next(iter(environment.items()))
    cards = tuple(candidate.card for candidate in candidates)
    return Selection(
        cards[0].manufacturer,
        cards,
        candidates[0].partition,
        variable,
        value,
        environment,
        claims.release,
    )


def _verdicts(assessment: Candidates, claims: Claims) -> Verdicts:
    """Pair every candidate with its rejection, or with None if it qualifies and is unclaimed."""
    qualified = (candidate for group in assessment.groups for candidate in group.candidates)
    claimed = _claimed_among(assessment, claims)
    verdicts: Verdicts = [
        (each, _claimed(each) if each.id in claimed else None) for each in qualified
    ]
    verdicts += assessment.rejected
    return sorted(verdicts, key=lambda one: (one[0].card.manufacturer, one[0].card.index))


def _claimed(candidate: Candidate) -> Rejection:
    listed = () if isinstance(candidate.card.claims, Absent) else candidate.card.claims
    place = candidate.partition and candidate.partition.id
    who = "".join(f", for {claim}" for claim in listed if claim.partition == place)
    return Rejection(f"another accelscope select has claimed it{who}")


def _can_never_qualify(verdicts: Verdicts, count: int) -> bool:
    """Whether waiting is pointless, because every vendor has too few cards that could qualify."""
    possible_by_vendor = Counter(
        candidate.card.manufacturer for candidate, why in verdicts if not (why and why.is_final)
    )
    return all(possible < count for possible in possible_by_vendor.values())


def _explanation(criteria: Criteria, verdicts: Verdicts, snapshot: Snapshot) -> str:
    """Say what was asked for, and why each card does or does not qualify."""
    limits = ["nobody on it" if criteria.cards == 1 else "nobody on them"] * criteria.free
    if criteria.min_free_bytes is not None:
        limits.append(f"{size_text(criteria.min_free_bytes)} free")
    if criteria.max_utilization_percent is not None:
        limits.append(f"at most {criteria.max_utilization_percent:g}% utilization")
    asked = "1 card" if criteria.cards == 1 else f"{criteria.cards} cards of one vendor"
    asked += f" with {' and '.join(limits)}" if limits else ""
    qualified = Counter(candidate.card.manufacturer for candidate, why in verdicts if why is None)
    found = max(qualified.values()) if qualified else "none"
    lines = [f"asked for {asked}, and found {found}"]
    lines += [
        f"  {candidate.label}: {why.why if why else 'it qualifies'}" for candidate, why in verdicts
    ]
    if not verdicts:
        manufacturers = " or ".join(criteria.manufacturers)
        lines.append(f"  this machine shows no card{manufacturers and ' by '}{manufacturers}")
        failed = (each for each in snapshot.backends if each.state is BackendState.FAILED)
        lines += [f"  the {each.name} backend failed: {each.detail}" for each in failed]
    return "\n".join(map(inert, lines))

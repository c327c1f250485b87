"""Sorts the cards of one reading into those that qualify for a request and those that do not."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accelscope.host.claims import ClaimListing, RunShare, claimed_ids, list_claims
from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, asleep
from accelscope.model.absent import Absent, Reason
from accelscope.model.filters import cards_named, one_card
from accelscope.model.snapshot import Accelerator
from accelscope.sampling.sampler import Sampler
from accelscope.selection.candidates import Candidate, Rejection, candidates_of, why_not
from accelscope.selection.request import Criteria
from accelscope.selection.visible_devices import DeviceNumbering, mig_instance_named
from accelscope.slicing import ledger
from accelscope.slicing.capacity import FreeCapacity, Use, free_capacity, use_of
from accelscope.slicing.promises import promised
from accelscope.slicing.request import card_of, cards_of
from accelscope.vendors.catalog import MANUFACTURERS, VISIBLE_DEVICES, VisibleDevices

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

    @property
    def qualified(self) -> list[Candidate]:
        return [candidate for group in self.groups for candidate in group.candidates]

    def claim_names(self, candidate: Candidate) -> list[str]:
        """Returns the ids under which a candidate is claimed."""
        return [candidate.id] if candidate.partition else claimed_ids(candidate.card, self.cards)


def check_names(criteria: Criteria, cards: list[Accelerator]) -> None:
    """Raises ValueError if the criteria name an unknown vendor or card."""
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
    """Lists the backends with a suspended card that must be read before it is judged or named."""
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


def assess(
    sampler: Sampler, criteria: Criteria, environment: Mapping[str, str], own_tag: str
) -> Candidates:
    """Sorts the cards of the sampler's newest reading into qualified and rejected candidates.

    The slices and the capped runs are read anew. The shares with `own_tag` are not counted.
    """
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
    listing = list_claims(sampler.host, max_age=0)
    for candidate in _asked_for(cards, criteria):
        candidate = candidate._replace(is_asleep=_is_asleep(candidate.card, sampler.host))
        runs = _runs(sampler.host, listing, claimed_ids(candidate.card, cards), own_tag)
        capacity = _capacity(candidate.card, promises, runs, criteria.caps is not None)
        candidate = candidate._replace(capacity=capacity)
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


def _runs(
    host: Host, listing: ClaimListing | Absent, card_ids: list[str], own_tag: str
) -> tuple[RunShare, ...] | Absent:
    if isinstance(listing, Absent):
        return listing
    own = (own_tag, os.geteuid())
    shares = listing.shares_on(host, card_ids)
    return tuple(share for share in shares if (share.tag, share.claimant.uid) != own)


def _capacity(
    card: Accelerator,
    promises: list[ledger.Record] | Absent,
    runs: tuple[RunShare, ...] | Absent,
    is_needed: bool,
) -> FreeCapacity | Absent | None:
    """Returns what slices, runs and pods leave of the card.

    Unless it `is_needed`, the result is None if nothing on the card is promised.
    """
    if isinstance(promises, Absent):
        return promises
    if isinstance(runs, Absent):
        return runs
    own = [record for record in promises if record.is_on(card)]
    if not (own or runs or is_needed):
        return None
    if not own and isinstance(card.memory_total_bytes, Absent):
        return card.memory_total_bytes
    known = own[0].card if own else card_of(card)
    # Claims are checked later, just before they are taken. A suspended card reports no use.
    use = use_of(card)
    use = (Use() if isinstance(use, Absent) else use)._replace(claimed_by=None, runs=runs)
    return free_capacity(known, [record._replace(card=known) for record in own], use)


def _variable_set(rules: VisibleDevices, environment: Mapping[str, str]) -> str | None:
    """Returns the name of the vendor's visible-devices variable that is set, if any."""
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
    """Returns the candidates that `criteria.devices` names, or all if it names none."""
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

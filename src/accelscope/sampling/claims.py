"""Adds to each card the claims that `select` holds on it."""

from __future__ import annotations

from dataclasses import replace

from accelscope.attribution.users import account
from accelscope.host.claims import Claimant, claim_digest, claimed_ids, list_claims
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Claim

_UNSAID = Absent(Reason.UNSUPPORTED, "the claim does not say who holds it")
_ELSEWHERE = Absent(Reason.OTHER_NAMESPACE, "the claim was made in another pid namespace")


def with_claims(host: Host, cards: list[Accelerator]) -> list[Accelerator]:
    listed = list_claims(host)
    if isinstance(listed, Absent):
        return [replace(card, claims=listed) for card in cards]
    if not listed:
        return cards

    def claims_on(card: Accelerator) -> tuple[Claim, ...]:
        partitions = () if isinstance(card.partitions, Absent) else card.partitions
        places: dict[str, str | None] = dict.fromkeys(claimed_ids(card, cards))
        places |= {partition.id: partition.id for partition in partitions}
        found = ((listed.get(claim_digest(host, name)), place) for name, place in places.items())
        return tuple({place: _claim(host, who, place) for who, place in found if who}.values())

    return [replace(card, claims=claims_on(card)) for card in cards]


def _claim(host: Host, who: Claimant, partition: str | None) -> Claim:
    if who.uid is None:
        return Claim(_UNSAID, _UNSAID, partition)
    user = account(host, who.uid)
    return Claim(who.pid or _ELSEWHERE, user.name if user else str(who.uid), partition)

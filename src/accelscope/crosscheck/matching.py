"""Which of a tool's cards is which of ours.

Never by index, since tools and libraries count apart, and never by the figures to be compared.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.vendors.smi.listing import ListedCard, Listing


def matched(
    ours: Sequence[Accelerator], listing: Listing, workloads: Mapping[str, int] = {}
) -> dict[str, ListedCard]:
    """Pairs one maker's cards with its tool's, by our id, and leaves out those in doubt.

    `workloads` has the pid of our own workload on each card where the card's memory showed it.
    """
    theirs = [] if isinstance(listing.cards, Absent) else listing.cards
    pairs = identified(ours, theirs)
    for card in (card for card in ours if card.id not in pairs):
        is_only_card = len(ours) == len(theirs) == 1
        found = theirs if is_only_card else _holding(workloads.get(card.id), listing)
        if len(found) == 1 and found[0] not in pairs.values() and _may_be(found[0], card):
            pairs[card.id] = found[0]
    return pairs


def identified(ours: Sequence[Accelerator], theirs: Sequence[ListedCard]) -> dict[str, ListedCard]:
    """Pairs by UUID, then by address. Equally many chips at one address pair up in order."""
    pairs = {
        card.id: listed
        for card in ours
        for listed in theirs
        if listed.uuid and listed.uuid.lower() == card.id.lower()
    }
    rest = [listed for listed in theirs if listed not in pairs.values()]
    for address in {listed.bus_address for listed in rest} - {None}:
        mine = [card.id for card in ours if card.bus_address == address and card.id not in pairs]
        others = [listed for listed in rest if listed.bus_address == address]
        if len(mine) == len(others):
            pairs |= zip(mine, others, strict=True)
    return pairs


def _holding(pid: int | None, listing: Listing) -> list[ListedCard]:
    """The cards on which the tool lists this pid, if its list can be trusted."""
    cards, processes = listing
    if isinstance(cards, Absent) or isinstance(processes, Absent) or processes.doubt:
        return []
    keys = {key for row in processes.rows if row.pid == pid for key in row.cards}
    return [listed for listed in cards if listed.key in keys] if len(keys) == 1 else []


def _may_be(listed: ListedCard, card: Accelerator) -> bool:
    """False if the tool's card has a UUID or an address that shows it to be another."""
    return not listed.uuid and not (listed.bus_address and isinstance(card.bus_address, str))


def is_part_of(listed: ListedCard, card: Accelerator) -> bool:
    """Some tools list each partition as a card, and number it in the address's last digit."""
    return (
        isinstance(card.partitions, tuple)
        and bool(card.partitions)
        and isinstance(card.bus_address, str)
        and (listed.bus_address or "")[:-1] == card.bus_address[:-1]
    )

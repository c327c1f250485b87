"""Which of a tool's cards is which of ours. Never by index: tools and libraries count apart."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.model.snapshot import Accelerator
from accelscope.vendors.smi.listing import ListedCard


def matched(ours: Sequence[Accelerator], theirs: Sequence[ListedCard]) -> dict[str, ListedCard]:
    """By our id. Chips that share an address pair up in order, if both sides count as many."""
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


def is_part_of(listed: ListedCard, card: Accelerator) -> bool:
    """Some tools list each partition as a card, and number it in the address's last digit."""
    return (
        isinstance(card.partitions, tuple)
        and bool(card.partitions)
        and isinstance(card.bus_address, str)
        and (listed.bus_address or "")[:-1] == card.bus_address[:-1]
    )

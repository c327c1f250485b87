"""Which free devices a container should get. Pure policy: it knows nothing of the server."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from accelscope.kubernetes.units import unit_of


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

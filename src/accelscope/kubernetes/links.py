"""Reads the direct links between cards, and chooses the whole cards that a container gets."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from accelscope.host.files import Host
from accelscope.model.plan import CardRef, SliceError
from accelscope.vendors.catalog import VISIBLE_DEVICES, optional_part
from accelscope.vendors.common import kfd_links
from accelscope.workers.call import NoAnswer, call_in_child
from accelscope.workers.start_times import start_timeout

# The number of links between two cards, by their ids. A pair with none is left out.
Links = Mapping[frozenset[str], int]

_MAX_CHOICES = 13_000  # Every way to choose 8 of 16 cards.


def read_links(root: str, cards: Sequence[CardRef], timeout: float) -> Links:
    """Counts the links between one vendor's cards. Raises SliceError if its driver fails."""
    maker = cards[0].manufacturer
    if maker in VISIBLE_DEVICES and VISIBLE_DEVICES[maker].counts_kfd_nodes:
        return count_links(cards, kfd_links.far_ends(Host(root), cards))
    if not optional_part(maker, "links", "far_ends"):
        return {}
    try:
        ends = call_in_child(_far_ends, (root, cards), timeout, (), start_timeout(timeout))
    except NoAnswer as error:
        raise SliceError(f"the driver {error}") from None
    return count_links(cards, ends)


def _far_ends(root: str, cards: Sequence[CardRef]) -> Mapping[str, Sequence[str]]:
    far_ends = optional_part(cards[0].manufacturer, "links", "far_ends")
    try:
        return dict(far_ends(Host(root), cards))
    except SliceError:
        raise
    except Exception as error:  # Links are optional, so no failure may stop the plugin.
        raise SliceError(f"reading them failed with {error!r}") from None


def count_links(cards: Sequence[CardRef], far_ends: Mapping[str, Sequence[str]]) -> Links:
    """Counts the links that lead from one card to another, or from both to the same switch.

    Any far end that is not one of `cards` is taken as a switch.
    """
    addresses = {card.bus_address for card in cards}
    links = {}
    for one, other in itertools.combinations(cards, 2):
        shared = Counter(far_ends[one.id]) & Counter(far_ends[other.id])
        count = sum(n for end, n in shared.items() if end not in addresses)
        if count := count + far_ends[one.id].count(other.bus_address):
            links[frozenset((one.id, other.id))] = count
    return links


def preferred_cards(
    free: Collection[str],
    required: Collection[str],
    count: int,
    numa: Mapping[str, int | None],
    links: Links,
) -> list[str]:
    """Chooses the cards with the most links among them, and then on the fewest NUMA nodes.

    Of equal choices it takes the one that leaves the other cards best linked and least spread, for
    the next container.
    """
    spare = sorted(set(free) - set(required))
    needed = min(max(count - len(required), 0), len(spare))
    everyone = [*required, *spare]
    weights = {a: {b: links.get(frozenset((a, b)), 0) for b in everyone} for a in everyone}
    to_spare = {card: sum(weights[card][other] for other in spare) for card in spare}
    on_node = Counter(map(numa.get, spare))

    def linked(cards: Iterable[str]) -> int:
        return sum(weights[a][b] for a, b in itertools.combinations(cards, 2))

    def cost(added: Sequence[str]) -> tuple[int, int, int, int]:
        chosen, taken = [*required, *added], Counter(map(numa.get, added))
        links_lost = sum(to_spare[card] for card in added) - linked(added)
        togetherness_left = sum((n - taken[node]) ** 2 for node, n in on_node.items())
        return -linked(chosen), len(set(map(numa.get, chosen))), links_lost, -togetherness_left

    def grown_from(first: str) -> list[str]:
        added = [first]
        while len(added) < needed:
            added = min(([*added, card] for card in spare if card not in added), key=cost)
        return added

    choices: Iterable[Sequence[str]] = itertools.combinations(spare, needed)
    if math.comb(len(spare), needed) > _MAX_CHOICES:
        choices = map(grown_from, spare[:: math.ceil(len(spare) / 8)])
    return [*required, *min(choices, key=cost)]

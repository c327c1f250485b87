"""Compares each of a card's figures with a reference, or with the median of matching cards.

No table of models is needed: cards with the same PCI ids, engine and power limit should perform
alike. Figures from different engines are never compared.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.reports import evidence
from accelscope.reports.by_card import slot_of
from accelscope.reports.cards import Card, host_of
from accelscope.reports.figures import BURN, LAUNCH, PEERS, ReportFigure, figures
from accelscope.reports.format import mapping, text_of

INCOMING = "interconnect.incoming_bps"
LEAST_ALIKE = 3  # Of two cards that differ, neither is known to be the odd one.


class FigureBaseline(NamedTuple):
    """The value that a figure is held against."""

    value: float
    cards: int  # How many cards it is the median of.
    is_reference: bool

    @property
    def source(self) -> str:
        return (
            "the reference" if self.is_reference else f"the median of {self.cards} matching cards"
        )


class Compared(NamedTuple):
    """One figure of a card, with its baseline if there is one."""

    figure: ReportFigure
    baseline: FigureBaseline | None

    @property
    def change(self) -> float | None:
        """The difference from the baseline as a share of it, or None if that is undefined."""
        value = self.figure.value
        if not (self.baseline and self.baseline.value and isinstance(value, int | float)):
            return None
        return value / self.baseline.value - 1

    @property
    def shortfall(self) -> float:
        """By what share the figure is worse than its baseline. It is negative if it is better."""
        return round(-(self.change or 0) * self.figure.better, 9)

    @property
    def difference(self) -> str:
        """The change as a signed percentage, or an empty text if there is none."""
        return "" if self.change is None else f"{round(self.change, 3) + 0:+.1%}"

    def __str__(self) -> str:
        assert self.baseline is not None
        figure, change = self.figure, self.change
        against = f"{self.baseline.source}, {figure.unit(self.baseline.value)}"
        if change is None or figure.path == PEERS:
            return f"{figure.label} is {figure.text}, against {against}"
        side = "below" if change < 0 else "above"
        return f"{figure.label} is {figure.text}, {units.percent(abs(change))} {side} {against}"


def model_of(card: Card) -> Hashable:
    """Returns what a reference must share with a card. Off PCI, the name stands for the ids."""
    model = (card.pci_ids or "").lower() or card.name or card.path
    return model, evidence.engine(card), evidence.is_partition(card) and card.physical_bytes


def likeness(card: Card) -> Hashable:
    """Returns what matching cards share."""
    watts = evidence.power_limit(card)
    return model_of(card), None if watts is None else round(watts)


class Baselines:
    """Finds the baselines of any card, from the reference's cards or else from the fleet's."""

    def __init__(self, fleet: Sequence[Card], reference: Sequence[Card] = ()) -> None:
        self._pools = (_Pool(reference, model_of, True), _Pool(fleet, likeness, False))

    def references_of(self, card: Card) -> list[Card]:
        return self._pools[0].like(card)

    def like(self, card: Card) -> list[Card]:
        """Lists the fleet's cards that are like this one, including itself."""
        return self._pools[1].like(card)

    def compared(self, card: Card) -> list[Compared]:
        """Returns every figure of the card, each with its baseline."""
        places = _link_places(card)
        found = []
        for figure in self._pools[1].figures(card):
            if figure.path in places:
                baselines = (pool.link(card, places[figure.path]) for pool in self._pools)
            else:
                baselines = (pool.figure(card, figure) for pool in self._pools)
            found.append(Compared(figure, next(filter(None, baselines), None)))
        return found


class _Pool:
    """The figures of a set of cards, grouped by likeness."""

    def __init__(
        self, cards: Sequence[Card], key: Callable[[Card], Hashable], is_reference: bool
    ) -> None:
        self._key, self._is_reference = key, is_reference
        self._cards: dict[Hashable, list[Card]] = {}
        values: dict[Hashable, list[float]] = {}
        links: dict[Hashable, list[list[float]]] = {}
        self._incoming: dict[tuple[str, str], list[float]] = {}
        for card in cards:
            for to, rate in _measured_links(card).items():
                self._incoming.setdefault((slot_of(card)[0], to.lower()), []).append(rate)
        for card in cards:
            self._cards.setdefault(key(card), []).append(card)
            for name, value in _values(card, self.figures(card)):
                values.setdefault((key(card), name), []).append(value)
            if (rates := _all_links(card)) is not None:
                links.setdefault((key(card), _machine_size(card)), []).append(rates)
        least = 1 if is_reference else LEAST_ALIKE
        self._figures = {
            name: self._median(found) for name, found in values.items() if len(found) >= least
        }
        self._peers: dict[Hashable, FigureBaseline] = {}
        self._links: dict[Hashable, list[FigureBaseline]] = {}
        for group, lists in links.items():
            if len(lists) >= least:
                usual = statistics.median_high(map(len, lists))
                self._peers[group] = FigureBaseline(usual, len(lists), is_reference)
                whole = (rates for rates in lists if len(rates) == usual)
                self._links[group] = [*map(self._median, zip(*whole, strict=True))]

    def like(self, card: Card) -> list[Card]:
        return self._cards.get(self._key(card), [])

    def figures(self, card: Card) -> list[ReportFigure]:
        """Returns the card's figures, with the median of the links that lead to it.

        A card that receives slowly gives all others one slow link, so none of them stands out.
        """
        found, rates = figures(card), self._incoming.get(slot_of(card), [])
        if len(rates) > 1 and len(rates) == len(_measured_links(card)):
            rate = statistics.median_high(rates)
            after = max(n for n, each in enumerate(found, 1) if each.path.startswith(PEERS))
            found.insert(
                after,
                ReportFigure("Links", "Typical incoming link", INCOMING, rate, units.bandwidth, 1),
            )
        return found

    def figure(self, card: Card, figure: ReportFigure) -> FigureBaseline | None:
        if figure.path == PEERS:
            return self._peers.get((self._key(card), _machine_size(card)))
        return self._figures.get((self._key(card), _name(card, figure, figure.is_burst)))

    def link(self, card: Card, place: int) -> FigureBaseline | None:
        """Returns the baseline of a card's slowest link, second slowest link, and so on.

        A sound machine may have links of several speeds, as when bridges join its cards in pairs.
        One median for all links would fail the slow kind, or miss a broken link of the fast kind.
        """
        usual = self._links.get((self._key(card), _machine_size(card)))
        return usual[min(place, len(usual) - 1)] if usual else None

    def _median(self, values: Sequence[float]) -> FigureBaseline:
        return FigureBaseline(statistics.median(values), len(values), self._is_reference)


def _name(card: Card, figure: ReportFigure, is_burst: bool) -> Hashable:
    """Names the figures that compare. Launch times depend on the host's CPU."""
    if figure.path == INCOMING:
        return figure.path, _machine_size(card)
    if figure.group == BURN:
        return figure.path, _burn_conditions(card, figure)
    cpu = host_of(card.report.box).get("cpu_model") if figure.group == LAUNCH else None
    return figure.path, is_burst, cpu


def _burn_conditions(card: Card, figure: ReportFigure) -> Hashable:
    """Returns what two burn-ins must share for a figure to compare.

    A card copies to one peer then, over a link that may be of the machine's fast or slow kind.
    """
    burn, rates, is_fast = evidence.burn(card), _measured_links(card), None
    if figure.path.endswith("peer_bps") and rates:
        peer = text_of(mapping(burn.get("links")).get("peer_bus_address"))
        is_fast = rates.get(peer or "", 0) > max(rates.values()) / 2
    return text_of(burn.get("precision")), evidence.amount(burn.get("devices")), is_fast


def _values(card: Card, own: Sequence[ReportFigure]) -> Iterator[tuple[Hashable, float]]:
    for figure in own:
        if isinstance(figure.value, int | float) and not figure.path.startswith(PEERS):
            yield _name(card, figure, figure.is_burst), figure.value
        if figure.burst is not None:
            yield _name(card, figure, True), figure.burst


def _measured_links(card: Card) -> dict[str, float]:
    peers = {} if isinstance(card.peers, Absent) else card.peers
    return {to: rate for to, rate in peers.items() if not isinstance(rate, Absent)}


def _all_links(card: Card) -> list[float] | None:
    """Returns the card's link rates from the slowest up, or None if some were not measured."""
    rates = _measured_links(card)
    if isinstance(card.peers, Absent) or len(rates) < len(card.peers):
        return None
    return None if evidence.unmeasured_peers(card) else sorted(rates.values())


def _link_places(card: Card) -> dict[str, int]:
    rates = _measured_links(card)
    order = sorted(rates, key=rates.__getitem__)
    return {f"{PEERS}.{to}.bps": place for place, to in enumerate(order)}


def _machine_size(card: Card) -> int:
    """Counts the devices in the card's machine that have its driver, and so may be its peers."""
    box = card.report.box
    listed = box.payload["driver_versions"] if box and box.payload else ()
    return sum(each["driver_version"] == card.driver_version for each in listed)

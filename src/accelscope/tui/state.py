"""The nodes and cards that the screen shows, and which card is chosen.

What the charts remember. An absent figure is None, which is drawn as a gap.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Ancestor, BackendState, Snapshot
from accelscope.model.units import epoch_seconds
from accelscope.views.cells import card_labels
from accelscope.views.wording import device_word

LENGTH = 400  # More than any chart is wide.


class Point(NamedTuple):
    cores_utilization_percent: float | None = None
    memory_used_bytes: float | None = None
    power_usage_watts: float | None = None
    temperature_celsius: float | None = None
    cores_clock_megahertz: float | None = None
    pcie_receive_bytes_per_second: float | None = None


class History:
    def __init__(self) -> None:
        self._points: deque[Point] = deque(maxlen=LENGTH)

    def add(self, card: Accelerator | None) -> None:
        figures = (getattr(card, name) for name in Point._fields) if card else ()
        self._points.append(Point(*(None if isinstance(f, Absent) else f for f in figures)))

    def forget_newest(self) -> None:
        if self._points:
            self._points.pop()

    def is_blank(self) -> bool:
        return len(self._points) == LENGTH and not any(point != Point() for point in self._points)

    def newest(self, figure: str, count: int) -> list[float | None]:
        return list(map(attrgetter(figure), islice(reversed(self._points), count)))[::-1]


def fractions(values: list[float | None], top: float) -> list[float | None]:
    return [None if value is None else value / top for value in values]


Key = tuple[str, str]  # The source of a node's snapshots, and a card's id there.
_MOST_CARDS_GONE = 64  # For each node. One that keeps inventing ids must not fill our memory.


class ScreenCard(NamedTuple):
    key: Key
    figures: Accelerator
    label: str  # As short as tells it from the others.
    title: str  # The same, with its maker's word for it.
    history: History
    now: float | None  # The time of its node's snapshot.
    spacing: float  # Between its node's snapshots, if we ask more often than it makes one.
    ancestors: tuple[Ancestor, ...] | Absent  # Those of all processes of its node.


class ScreenState:
    def __init__(self, sources: Sequence[str]) -> None:
        self.nodes: dict[str, Snapshot | Absent | None] = dict.fromkeys(sources)
        self.cards: list[ScreenCard] = []
        self._histories: dict[Key, History] = {}
        self._repeats: set[str] = set()
        self._spacings: dict[str, float] = dict.fromkeys(sources, 0.0)
        self._chosen: Key | None = None
        self._position = 0

    @property
    def chosen(self) -> ScreenCard | None:
        """A card whose id changes, as when it recovers, is followed by its place."""
        for position, card in enumerate(self.cards):
            if card.key == self._chosen:
                self._position = position
        return self.cards[min(self._position, len(self.cards) - 1)] if self.cards else None

    @property
    def chosen_source(self) -> str:
        """The node of the chosen card. With no card, it is the first node that answers."""
        if card := self.chosen:
            return card.key[0]
        return max(self.nodes, key=lambda source: isinstance(self.nodes[source], Snapshot))

    @property
    def has_a_recording(self) -> bool:
        """An agent may serve one, too."""
        return any(isinstance(n, Snapshot) and n.source != "live" for n in self.nodes.values())

    def node_label(self, source: str) -> str:
        """Returns the node's host name, or its address if another node has the same name."""
        names = {key: news.node for key, news in self.nodes.items() if isinstance(news, Snapshot)}
        return names[source] if list(names.values()).count(names[source]) == 1 else source

    def choose(self, card: ScreenCard) -> None:
        self._chosen = card.key

    def choose_next(self, step: int) -> None:
        if cards := self.from_the_chosen():
            self.choose(cards[step % len(cards)])

    def from_the_chosen(self) -> list[ScreenCard]:
        chosen = self.chosen
        position = next((n for n, card in enumerate(self.cards) if card is chosen), 0)
        return self.cards[position:] + self.cards[:position]

    def update(self, source: str, news: Snapshot | Absent, step: int = 1) -> None:
        """`step` is -1 where a replay went back."""
        before, self.nodes[source] = self.nodes[source], news
        if isinstance(before, Snapshot) and isinstance(news, Snapshot) and source:
            if before.timestamp == news.timestamp:  # One measurement is charted once.
                self._repeats.add(source)
                self._list_cards()
                return
            then, now = epoch_seconds(before.timestamp), epoch_seconds(news.timestamp)
            if source in self._repeats and then and now:
                self._spacings[source] = round(now - then)
        cards = () if isinstance(news, Absent) else news.accelerators
        present = {(source, card.id): card for card in cards}
        for key in present:
            if key not in self._histories:
                self._histories[key] = History()
        for key, history in list(self._histories.items()):
            if key[0] == source and step < 0:
                history.forget_newest()
            elif key[0] == source:
                history.add(present.get(key))
                if key not in present and history.is_blank():
                    del self._histories[key]
        gone = [key for key in self._histories if key[0] == source and key not in present]
        for key in gone[:-_MOST_CARDS_GONE]:
            del self._histories[key]
        self._list_cards()

    def add_gap(self, readings: int) -> None:
        for history in self._histories.values():
            for _ in range(min(readings, LENGTH)):
                history.add(None)

    def complaints(self) -> list[tuple[str, Absent]]:
        """Nodes and backends that have no card to show their trouble on."""
        found = []
        for source, news in self.nodes.items():
            if isinstance(news, Absent):
                found.append((f"{source} is unreachable" if source else "No reading", news))
            elif news is None and source:
                found.append((source, Absent(Reason.TIMED_OUT, "it has not answered yet")))
            elif news is not None:
                manufacturers = {card.manufacturer for card in news.accelerators}
                node = f"{news.node}: " if len(self.nodes) > 1 else ""
                found += [
                    (f"{node}{each.name} failed", Absent(each.reason, each.detail or each.name))
                    for each in news.backends
                    if each.state is BackendState.FAILED
                    and each.reason
                    and each.name not in manufacturers
                ]
        return found

    def _list_cards(self) -> None:
        self.cards = []
        nodes = {source: news for source, news in self.nodes.items() if isinstance(news, Snapshot)}
        names = [news.node for news in nodes.values()]
        for source, news in nodes.items():
            node = news.node if names.count(news.node) == 1 else source
            lead = f"{node} " if len(self.nodes) > 1 else ""
            now, spacing = epoch_seconds(news.timestamp), self._spacings[source]
            for card, label in zip(news.accelerators, card_labels(news.accelerators), strict=True):
                word, key = device_word(card), (source, card.id)
                title = f"{label} {word}" if ":" in label else f"{word} {label}"
                history = self._histories.setdefault(key, History())
                self.cards.append(
                    ScreenCard(
                        key, card, lead + label, lead + title, history, now, spacing, news.ancestors
                    )
                )

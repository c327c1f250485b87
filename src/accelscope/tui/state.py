"""Holds each node's newest snapshot, the cards on the screen, and which card is selected."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Ancestor, BackendState, Snapshot
from accelscope.model.units import epoch_seconds
from accelscope.tui.history import LENGTH, RecentValues
from accelscope.views.cells import card_labels
from accelscope.views.wording import device_word

Key = tuple[str, str]  # The source of a node's snapshots, and a card's id there.
# Per node, so that a node whose card ids keep changing cannot fill the memory.
_MAX_REMOVED_CARDS = 64


class ScreenCard(NamedTuple):
    """A card's newest metrics, with the names and the history that the screen shows for it."""

    key: Key
    figures: Accelerator
    label: str  # The shortest name that is unique on the screen.
    title: str  # The label with the vendor's word for the device, as in "GPU 0".
    history: RecentValues
    now: float | None  # The time of its node's snapshot.
    spacing: float  # Seconds between its node's snapshots if polling is faster than that, else 0.
    ancestors: tuple[Ancestor, ...] | Absent  # The ancestors of every process on its node.


class ScreenState:
    """The data behind the screen.

    `nodes` maps each source to its newest snapshot, to the reason that there is none, or to None
    before its first answer.
    """

    def __init__(self, sources: Sequence[str]) -> None:
        self.nodes: dict[str, Snapshot | Absent | None] = dict.fromkeys(sources)
        self.cards: list[ScreenCard] = []
        self._histories: dict[Key, RecentValues] = {}
        self._repeats: set[str] = set()
        self._spacings: dict[str, float] = dict.fromkeys(sources, 0.0)
        self._chosen: Key | None = None
        self._position = 0

    @property
    def chosen(self) -> ScreenCard | None:
        """The selected card. If its id changes, as after a recovery, its position is kept."""
        for position, card in enumerate(self.cards):
            if card.key == self._chosen:
                self._position = position
        return self.cards[min(self._position, len(self.cards) - 1)] if self.cards else None

    @property
    def chosen_source(self) -> str:
        """The source of the selected card, or with no card, the first source that answers."""
        if card := self.chosen:
            return card.key[0]
        return max(self.nodes, key=lambda source: isinstance(self.nodes[source], Snapshot))

    @property
    def has_a_recording(self) -> bool:
        """Whether any snapshot is recorded. A remote agent can serve a recording too."""
        return any(isinstance(n, Snapshot) and n.source != "live" for n in self.nodes.values())

    def node_label(self, source: str) -> str:
        """Returns the node's host name, or its address if another node has the same name."""
        names = {
            key: content.node
            for key, content in self.nodes.items()
            if isinstance(content, Snapshot)
        }
        return names[source] if list(names.values()).count(names[source]) == 1 else source

    def choose(self, card: ScreenCard) -> None:
        self._chosen = card.key

    def choose_next(self, step: int) -> None:
        if cards := self.from_the_chosen():
            self.choose(cards[step % len(cards)])

    def from_the_chosen(self) -> list[ScreenCard]:
        """Returns all cards, rotated so that the selected card is first."""
        chosen = self.chosen
        position = next((n for n, card in enumerate(self.cards) if card is chosen), 0)
        return self.cards[position:] + self.cards[:position]

    def update(self, source: str, content: Snapshot | Absent, step: int = 1) -> None:
        """Stores a source's snapshot and extends its cards' histories.

        `step` is -1 when a replay goes back, which removes the newest point instead.
        """
        before, self.nodes[source] = self.nodes[source], content
        if isinstance(before, Snapshot) and isinstance(content, Snapshot) and source:
            if before.timestamp == content.timestamp:  # Do not chart the same reading twice.
                self._repeats.add(source)
                self._list_cards()
                return
            then, now = epoch_seconds(before.timestamp), epoch_seconds(content.timestamp)
            if source in self._repeats and then and now:
                self._spacings[source] = round(now - then)
        cards = () if isinstance(content, Absent) else content.accelerators
        present = {(source, card.id): card for card in cards}
        for key in present:
            if key not in self._histories:
                self._histories[key] = RecentValues()
        for key, history in list(self._histories.items()):
            if key[0] == source and step < 0:
                history.forget_newest()
            elif key[0] == source:
                history.add(present.get(key))
                if key not in present and history.is_blank():
                    del self._histories[key]
        gone = [key for key in self._histories if key[0] == source and key not in present]
        for key in gone[:-_MAX_REMOVED_CARDS]:
            del self._histories[key]
        self._list_cards()

    def clear_charts(self) -> None:
        self._histories.clear()
        self.nodes = dict.fromkeys(self.nodes)

    def add_gap(self, readings: int) -> None:
        """Adds blank points to every chart, for readings that were missed."""
        for history in self._histories.values():
            for _ in range(min(readings, LENGTH)):
                history.add(None)

    def failures(self) -> list[tuple[str, Absent]]:
        """Lists the failures of nodes and backends that have no card row to show them on."""
        found = []
        for source, content in self.nodes.items():
            if isinstance(content, Absent):
                is_a_gap = content.reason is Reason.NO_BASELINE  # In the node's history.
                trouble = f"{source} {'has no reading' if is_a_gap else 'is unreachable'}"
                found.append((trouble if source else "No reading", content))
            elif content is None and source:
                found.append((source, Absent(Reason.TIMED_OUT, "it has not answered yet")))
            elif content is not None:
                manufacturers = {card.manufacturer for card in content.accelerators}
                node = f"{content.node}: " if len(self.nodes) > 1 else ""
                found += [
                    (f"{node}{each.name} failed", Absent(each.reason, each.detail or each.name))
                    for each in content.backends
                    if each.state is BackendState.FAILED
                    and each.reason
                    and each.name not in manufacturers
                ]
        return found

    def _list_cards(self) -> None:
        self.cards = []
        nodes = {
            source: content
            for source, content in self.nodes.items()
            if isinstance(content, Snapshot)
        }
        names = [content.node for content in nodes.values()]
        for source, content in nodes.items():
            node = content.node if names.count(content.node) == 1 else source
            prefix = f"{node} " if len(self.nodes) > 1 else ""
            now, spacing = epoch_seconds(content.timestamp), self._spacings[source]
            for card, label in zip(
                content.accelerators, card_labels(content.accelerators), strict=True
            ):
                word, key = device_word(card), (source, card.id)
                title = f"{label} {word}" if ":" in label else f"{word} {label}"
                history = self._histories[key] = self._histories.get(key) or RecentValues()
                self.cards.append(
                    ScreenCard(
                        key,
                        card,
                        prefix + label,
                        prefix + title,
                        history,
                        now,
                        spacing,
                        content.ancestors,
                    )
                )

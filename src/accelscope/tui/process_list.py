"""Filters, groups and sorts the rows of the process table, and tracks the cursor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from accelscope.model.absent import Absent
from accelscope.model.snapshot import GROUPINGS, Ancestor, Owner, Process
from accelscope.model.usage import Usage, owner_of, sum_up
from accelscope.tui.state import Key, ScreenCard
from accelscope.tui.tags import Tags
from accelscope.tui.tree import tree_of
from accelscope.views.cells import age_of
from accelscope.views.wording import command_text, owner_text


class ProcessRow(NamedTuple):
    """One process on one card."""

    card: ScreenCard
    process: Process
    lead: str = ""  # The line-drawing prefix of this row in the tree.

    @property
    def members(self) -> list[ProcessRow]:
        return [self]

    @property
    def identity(self) -> object:
        """A key that stays the same across snapshots, so that the cursor can follow the row."""
        return self.card.key, self.process.pid, self.process.start_time, self.process.partition

    @property
    def age(self) -> float | Absent:
        return age_of(self.process, self.card.now)

    def matches(self, words: str) -> bool:
        process, owner = self.process, self.process.owner
        texts = [str(process.pid), process.user, process.name, process.command, self.card.title]
        if isinstance(owner, Owner):
            texts += [owner_text(owner), *filter(None, (owner.container, owner.container_id))]
        haystack = " ".join(text for text in texts if isinstance(text, str)).casefold()
        return all(word in haystack for word in words.casefold().split())


class GroupRow(NamedTuple):
    """The summed usage of one user, pod, container or job."""

    identity: object
    usage: Usage
    members: list[ProcessRow]

    @property
    def processes(self) -> int:
        return len({(row.card.key[0], row.process.pid) for row in self.members})

    def matches(self, words: str) -> bool:
        return any(row.matches(words) for row in self.members)


class AncestorRow(NamedTuple):
    """A process that uses no card, shown in the tree because its descendants do."""

    ancestor: Ancestor
    members: list[ProcessRow]
    lead: str

    @property
    def identity(self) -> object:
        return self.members[0].card.key[0], self.ancestor.pid

    def matches(self, words: str) -> bool:
        name = self.ancestor.name
        haystack = f"{self.ancestor.pid} {name if isinstance(name, str) else ''}".casefold()
        return all(word in haystack for word in words.casefold().split())


Row = ProcessRow | GroupRow | AncestorRow


class SortOrder(NamedTuple):
    """A column's sort key and its default direction."""

    key: Callable[[Any], Any]
    greatest_first: bool = True


def _owner_key(row: ProcessRow) -> str | Absent:
    owner = row.process.owner
    return owner if isinstance(owner, Absent) else owner_text(owner)


def _idle_time_key(row: GroupRow) -> tuple[float, int] | Absent:
    """Ranks by the idle time. Without a history, the idle memory decides."""
    seconds, memory = row.usage.idle_seconds, row.usage.idle_memory_bytes
    if isinstance(seconds, Absent):
        return memory if isinstance(memory, Absent) else (0, memory)
    return seconds, 0 if isinstance(memory, Absent) else memory


# Keyed by the column's title.
PROCESS_ORDERS = {
    "MEMORY": SortOrder(lambda row: row.process.memory_used_bytes),
    "BUSY": SortOrder(lambda row: row.process.cores_utilization_percent),
    "IDLE": SortOrder(lambda row: row.process.idle_seconds),
    "CPU": SortOrder(lambda row: row.process.cpu_percent),
    "HOST MEM": SortOrder(lambda row: row.process.host_memory_bytes),
    "TIME": SortOrder(lambda row: row.age),
    "PID": SortOrder(lambda row: row.process.pid, False),
    "USER": SortOrder(lambda row: row.process.user, False),
    "CARD": SortOrder(
        lambda row: (row.card.key[0], row.card.figures.manufacturer, row.card.figures.index), False
    ),
    "OWNER": SortOrder(_owner_key, False),
    "COMMAND": SortOrder(lambda row: command_text(row.process, brief=True), False),
}
GROUP_ORDERS = {
    "MEMORY": SortOrder(lambda row: row.usage.memory_used_bytes),
    "BUSY": SortOrder(lambda row: row.usage.cores_utilization_percent),
    "IDLE FOR": SortOrder(_idle_time_key),
    "IDLE MEMORY": SortOrder(lambda row: row.usage.idle_memory_bytes),
    "PROCESSES": SortOrder(lambda row: row.processes),
    "NAME": SortOrder(lambda row: row.usage.name, False),
}


class ProcessTableState:
    """The state of the process table: filters, grouping, sort order, tags, rows and cursor."""

    def __init__(self, grouping: str | None = None, flags: str = "") -> None:
        self.flags = flags  # The command line's filters, which no key clears.
        self.grouping = grouping
        self.sort_by = "MEMORY"
        self.is_inverted = False
        self.words = ""
        self.only_card: ScreenCard | None = None
        self.only_owner: tuple[str, object, str] | None = None  # A grouping, identity and name.
        self.is_tree = False
        self.tags = Tags()
        self.rows: Sequence[Row] = []
        self.total = 0  # The number of process rows before any filter.
        self.cursor = 0
        self.top = 0
        self._followed: object = None

    @property
    def orders(self) -> dict[str, SortOrder]:
        return GROUP_ORDERS if self.grouping else PROCESS_ORDERS

    @property
    def is_descending(self) -> bool:
        return self.orders[self.sort_by].greatest_first != self.is_inverted

    @property
    def current(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    def active_filters(self) -> list[str]:
        """Describes each filter that the user set on the screen."""
        card = self.only_card and self.only_card.title
        owner = self.only_owner and f"{self.only_owner[0]} {self.only_owner[2]}"
        return [text for text in (card, owner, self.words and f'"{self.words}"') if text]

    def shows(self, card: Key) -> bool:
        return self.only_card is None or self.only_card.key == card

    def clear_filters(self) -> None:
        self.words, self.only_card, self.only_owner = "", None, None

    def sort(self, title: str) -> None:
        if title in self.orders:
            self.sort_by, self.is_inverted = title, False
            self._back_to_the_top()

    def invert(self) -> None:
        self.is_inverted = not self.is_inverted
        self._back_to_the_top()

    def group_by(self, grouping: str | None) -> None:
        self.grouping, self.is_tree = grouping, self.is_tree and not grouping
        self.sort(self.sort_by if self.sort_by in self.orders else "MEMORY")

    def toggle_tree(self) -> None:
        if self.grouping:
            self.group_by(None)
        self.is_tree = not self.is_tree

    def next_grouping(self) -> None:
        cycle = (None, *GROUPINGS, None)
        self.group_by(cycle[cycle.index(self.grouping) + 1])

    def move_to(self, position: int) -> None:
        """Moves the cursor to a row, and keeps it on that row when the order changes."""
        self.cursor = max(min(position, len(self.rows) - 1), 0)
        self._followed = (self.current.identity,) if self.current else None

    def find(self, words: str, skip: int) -> bool:
        """Moves to the next match, starting `skip` rows below the cursor and wrapping around."""
        for offset in range(len(self.rows)):
            position = (self.cursor + skip + offset) % len(self.rows)
            if self.rows[position].matches(words):
                self.move_to(position)
                return True
        return False

    def rebuild(self, cards: Sequence[ScreenCard]) -> None:
        """Recomputes the rows from the cards' process lists."""
        rows = [
            ProcessRow(card, process)
            for card in cards
            if not isinstance(card.figures.processes, Absent)
            for process in card.figures.processes
        ]
        self.total = len(rows)
        self.tags.follow(cards)
        if self.active_filters():
            rows = [row for row in rows if self._passes(row)]
        ordered = self._sorted(_grouped(self.grouping, rows) if self.grouping else rows)
        self.rows = _as_tree(ordered) if self.is_tree else ordered
        if self._followed is not None:
            matches = (n for n, row in enumerate(self.rows) if (row.identity,) == self._followed)
            self.cursor = next(matches, self.cursor)
        self.cursor = max(min(self.cursor, len(self.rows) - 1), 0)

    def visible(self, height: int) -> range:
        """Scrolls the cursor into view, and returns the indexes of the visible rows."""
        self.top = max(
            min(self.top, self.cursor, len(self.rows) - height), self.cursor - height + 1, 0
        )
        return range(self.top, min(self.top + height, len(self.rows)))

    def _back_to_the_top(self) -> None:
        self.cursor, self._followed = 0, None

    def _passes(self, row: ProcessRow) -> bool:
        if self.only_owner and owner_of(self.only_owner[0], row.process)[0] != self.only_owner[1]:
            return False
        return self.shows(row.card.key) and (not self.words or row.matches(self.words))

    def _sorted(self, rows: list[Any]) -> list[Any]:
        """Sorts by the current column. Rows with an absent value come last in both directions."""
        key, known, unknown = self.orders[self.sort_by].key, [], []
        for row in rows:
            value = key(row)
            if value is None or isinstance(value, Absent):
                unknown.append(row)
            else:
                known.append((value, row))
        known.sort(key=lambda pair: pair[0], reverse=self.is_descending)
        return [row for _, row in known] + unknown


def _as_tree(rows: list[ProcessRow]) -> list[Row]:
    """Makes a tree for each node, since a pid means something only on its own node."""
    nodes: dict[str, list[ProcessRow]] = {}
    for row in rows:
        nodes.setdefault(row.card.key[0], []).append(row)
    tree: list[Row] = []
    for listed in nodes.values():
        for branch, lead in tree_of([row.process for row in listed], listed[0].card.ancestors):
            if branch.ancestor and not branch.own:
                tree.append(AncestorRow(branch.ancestor, [listed[n] for n in branch.below], lead))
            tree += [ProcessRow(listed[n].card, listed[n].process, lead) for n in branch.own]
    return tree


def _grouped(grouping: str, rows: list[ProcessRow]) -> list[GroupRow]:
    groups: dict[object, tuple[str | Absent | None, list[ProcessRow]]] = {}
    for row in rows:
        identity, name = owner_of(grouping, row.process)
        groups.setdefault(identity, (name, []))[1].append(row)
    return [
        GroupRow(identity, sum_up(name, [(m.card.figures, m.process) for m in members]), members)
        for identity, (name, members) in groups.items()
    ]

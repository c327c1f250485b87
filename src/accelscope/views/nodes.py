"""Formats the cards of several nodes as one table, for `accelscope --nodes`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, BackendState, Snapshot
from accelscope.views.cells import LONG_IDLE_SECONDS, Cells, card_labels
from accelscope.views.layout import Cell, Column, Page, Terminal
from accelscope.views.wording import duration_text

_COLUMNS = (
    Column("NODE", least=12),
    Column("CARD"),
    Column("NAME", least=12, drop=1),
    Column("STATE"),
    Column("USED/TOTAL", right=True),
    Column("BUSY", right=True, drop=2),
    Column("HELD BY", least=14),
)
_STYLES = {"free": "green", "partly_free": "green", "unknown": "yellow", "unavailable": "red"}


class NodeCard(NamedTuple):
    """One row: a node's card, and whether it is free."""

    node: str  # The name under which the node was asked.
    card: Accelerator
    state: str
    why: str | None


def nodes_text(
    nodes: Mapping[str, Snapshot | Absent],
    cards: Sequence[NodeCard],
    terminal: Terminal,
    banner: str | None,
) -> str:
    """Returns the cards in the order given, and then each node that has none to show."""
    page = Page(terminal)
    show = Cells(terminal, page.mark)
    answered = {name: node for name, node in nodes.items() if isinstance(node, Snapshot)}
    hosts = [node.node for node in answered.values()]
    names = {
        name: node.node if hosts.count(node.node) == 1 else name for name, node in answered.items()
    }
    labels = {
        (name, card.id): label
        for name, node in answered.items()
        for card, label in zip(node.accelerators, card_labels(node.accelerators), strict=True)
    }
    if banner:
        page.say(banner, "yellow")
    free = sum(row.state == "free" for row in cards)
    counts = [f"{len(answered)} of {len(nodes)} nodes", f"{free} of {len(cards)} cards free"]
    page.say(terminal.glyph(" · ", " | ").join(counts), "bold")
    if cards:
        page.gap()
    page.table(
        _COLUMNS,
        [
            [
                Cell(names[row.node]),
                Cell(labels[row.node, row.card.id], "cyan"),
                show.text(row.card.name),
                Cell(row.state.replace("_", " "), _STYLES.get(row.state)),
                show.memory(row.card)[1],
                show.percent(row.card.cores_utilization_percent),
                _holders(row),
            ]
            for row in cards
        ],
    )
    notes = [note for name, node in nodes.items() for note in _notes(name, node, bool(banner))]
    if notes:
        page.gap()
    for note in notes:
        page.say(*note)
    return page.text()


def _holders(row: NodeCard) -> Cell:
    """Names the users of a card, or says why a card with none is not free."""
    processes = () if isinstance(row.card.processes, Absent) else row.card.processes
    if row.state == "free" or row.why is None:
        return Cell()
    if not processes or row.state in ("unknown", "unavailable"):
        return Cell(row.why, "dim")
    texts = []
    for user in dict.fromkeys(p.user if isinstance(p.user, str) else None for p in processes):
        own = [p for p in processes if (p.user if isinstance(p.user, str) else None) == user]
        # The user is idle only for as long as all of their processes have been.
        idle = min(0 if isinstance(p.idle_seconds, Absent) else p.idle_seconds for p in own)
        note = f" (idle {duration_text(idle)})" if idle >= LONG_IDLE_SECONDS else ""
        texts.append(f"{user or 'an unknown user'}{note}")
    return Cell(", ".join(texts), "yellow" if any("(idle" in text for text in texts) else None)


def _notes(name: str, node: Snapshot | Absent, is_labelled: bool) -> list[tuple[str, str]]:
    if isinstance(node, Absent):
        return [(unreachable_text(name, node), "red")]
    notes = [
        (f"{name}: the {each.name} backend failed ({each.reason}): {each.detail}", "red")
        for each in node.backends
        if each.state is BackendState.FAILED
    ]
    if not (notes or node.accelerators):
        notes.append((f"{name} has no card to show.", "dim"))
    if node.source != "live" and not is_labelled:
        notes.append((f"{name} serves a recording, not a live reading.", "yellow"))
    return notes


def unreachable_text(name: str, why: Absent) -> str:
    """Says why a node has no snapshot. A gap in its history is `no_baseline`."""
    if why.reason is Reason.NO_BASELINE:
        return f"{name}: {why.detail}"
    return f"{name} is unreachable ({why.reason}): {why.detail}"

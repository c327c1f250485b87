"""Arranges processes under their parents, for the process tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accelscope.model.absent import Absent
from accelscope.model.ancestry import ancestors_of, by_pid
from accelscope.model.snapshot import Ancestor, Process

_DEEPEST_INDENT = 12


class Branch:
    """One process of the tree.

    `own` and `below` are indexes into the list of processes: this process's rows, and those of its
    descendants.
    """

    def __init__(self, ancestor: Ancestor | None) -> None:
        self.ancestor = ancestor
        self.own: list[int] = []  # One row per card that the process uses, so a shell has none.
        self.below: list[int] = []
        self.children: list[Branch] = []


def tree_of(
    processes: Sequence[Process], ancestors: tuple[Ancestor, ...] | Absent
) -> Iterator[tuple[Branch, str]]:
    """Yields each branch before its children, with the line-drawing prefix of its row.

    Siblings are ordered by where the first process under each appears in `processes`.
    """
    known = by_pid(ancestors) | {
        process.pid: Ancestor(process.pid, process.name, process.parent_pid)
        for process in processes
        if isinstance(process.parent_pid, int)
    }
    root, branches = Branch(None), dict[int, Branch]()
    for position, process in enumerate(processes):
        parent = root
        for pid in [*(each.pid for each in reversed(ancestors_of(process, known))), process.pid]:
            if pid not in branches:
                branches[pid] = Branch(known.get(pid))
                parent.children.append(branches[pid])
            parent = branches[pid]
            (parent.own if pid == process.pid else parent.below).append(position)
    waiting = [(branch, "", "") for branch in reversed(root.children)]
    while waiting:
        branch, prefix, indent = waiting.pop()
        yield branch, prefix
        indent = indent[-2 * _DEEPEST_INDENT :]
        for number, child in enumerate(reversed(branch.children)):
            joint, line = ("├ ", "│ ") if number else ("└ ", "  ")
            waiting.append((child, indent + joint, indent + line))

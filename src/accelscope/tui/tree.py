"""Arranges processes under their parents, for the process tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accelscope.model.absent import Absent
from accelscope.model.ancestry import ancestors_of, by_pid
from accelscope.model.snapshot import Ancestor, Process

_DEEPEST_INDENT = 12


class Branch:
    """One process of the tree. `own` and `below` are positions in the list of processes."""

    def __init__(self, ancestor: Ancestor | None) -> None:
        self.ancestor = ancestor
        self.own: list[int] = []  # One for each card that it uses, so none for a shell.
        self.below: list[int] = []
        self.children: list[Branch] = []


def tree_of(
    processes: Sequence[Process], ancestors: tuple[Ancestor, ...] | Absent
) -> Iterator[tuple[Branch, str]]:
    """Yields each branch before its children, with the lines that lead to it.

    Siblings keep the order in which the first process under each of them is given.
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
        branch, lead, indent = waiting.pop()
        yield branch, lead
        indent = indent[-2 * _DEEPEST_INDENT :]
        for number, child in enumerate(reversed(branch.children)):
            joint, line = ("├ ", "│ ") if number else ("└ ", "  ")
            waiting.append((child, indent + joint, indent + line))

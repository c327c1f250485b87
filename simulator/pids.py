"""Gives each process of a scenario a pid, and runs the real ones."""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
from pathlib import Path

from simulator.scenario import CONTAINERS, Row, rows
from simulator.schema import AUTO, Json


class Pids:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._described = itertools.count(41001)
        # High in the kernel's range: possible for a driver to report, and seldom in use.
        self._unused = (pid for pid in itertools.count(4_100_000) if not _exists(pid))
        self._chosen: dict[object, int] = {}
        self._sleepers: set[int] = set()
        self._lifeline = os.pipe()

    def assign(self, scenario: Json) -> None:
        """A process with no pid keeps the one that its place had in the last scenario."""
        real = scenario["proc"] == "real"
        listed = list(rows(scenario))
        taken = {row.process["pid"] for row in listed}
        earlier, self._chosen = self._chosen, {}
        for row in listed:
            place = (row.place, real, row.process["exists"])
            pid = earlier.get(place)
            if row.process["pid"] is None:
                while pid is None or pid in taken:
                    pid = self._new(row, real)
                row.process["pid"] = pid
            if pid is not None and row.process["pid"] == pid:
                self._chosen[place] = pid

    def end_unlisted(self, scenario: Json) -> None:
        living = {row.process["pid"] for row in rows(scenario) if row.process["exists"]}
        self._end(self._sleepers - living)

    def close(self) -> None:
        self._end(set(self._sleepers))
        for fd in self._lifeline:
            os.close(fd)

    def _new(self, row: Row, real: bool) -> int:
        if not real:
            return next(self._described)
        return self._spawn(row.nodes) if row.process["exists"] else next(self._unused)

    def _spawn(self, nodes: list[str]) -> int:
        """A sleeper is `cat` on a pipe that only we can write, so it cannot outlive us."""
        actions: list[tuple[object, ...]] = [(os.POSIX_SPAWN_DUP2, self._lifeline[0], 0)]
        paths = [os.devnull, os.devnull, *(f"{self._root}{node}" for node in nodes)]
        for fd, path in enumerate(paths, 1):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            # A live machine's nodes have no driver that could open them.
            is_node = fd > 2 and Path(path).is_char_device()
            flags = os.O_PATH | os.O_NOFOLLOW if is_node else os.O_RDWR | os.O_CREAT
            actions.append((os.POSIX_SPAWN_OPEN, fd, path, flags, 0o644))
        pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=actions, setpgroup=0, setsigmask=())
        self._sleepers.add(pid)
        return pid

    def _end(self, pids: set[int]) -> None:
        self._sleepers -= pids
        running = []
        for pid in pids:
            # If the caller has reaped it, the number may be someone else's by now.
            with contextlib.suppress(ChildProcessError):
                if os.waitpid(pid, os.WNOHANG)[0] == 0:
                    os.kill(pid, signal.SIGKILL)
                    running.append(pid)
        for pid in running:
            os.waitpid(pid, 0)


def as_listed(vendor: str, section: Json, namespace: str) -> Json:
    """The section with the processes that its driver lists to a reader in a container."""
    if namespace not in CONTAINERS or not _gives_callers_pids(vendor, section):
        return section
    cards = []
    for card in section["cards"]:
        inside = [each for each in card["processes"] if each["container_pid"] is not None]
        listed = {"processes": [each | {"pid": each["container_pid"]} for each in inside]}
        cards.append(card | _whole_cards_figures(card) | listed)
    return section | {"cards": cards}


def _gives_callers_pids(vendor: str, section: Json) -> bool:
    """NVIDIA's open module drops a process that pid_vnr does not find (gpu_rmapi.c)."""
    if section["pids"] is not None:
        return bool(section["pids"] == "caller")
    if vendor == "nvidia":
        return [int(part) for part in section["driver_version"].split(".")[:2]] >= [535, 113]
    return vendor == "thead"


def _whole_cards_figures(card: Json) -> Json:
    """The figures that are summed from processes still count those that are not listed."""
    processes, figures = card["processes"], {}
    if card.get("memory_used_bytes") == AUTO:
        figures["memory_used_bytes"] = sum(each["memory_bytes"] or 0 for each in processes)
    if card.get("utilization_percent") == AUTO:
        load = sum(each.get("sm_percent") or 0 for each in processes)
        figures["utilization_percent"] = min(100, load)
    return figures


def _exists(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")

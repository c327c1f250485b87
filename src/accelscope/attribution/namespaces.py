"""Maps a driver's pid to a process in /proc when accelscope runs in a container.

A pid is valid in one pid namespace only. The driver, accelscope and the mounted /proc may each use
a different namespace, in which the same number is another process.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from enum import IntEnum

from accelscope.host.files import Host
from accelscope.host.procfs import runs_in_initial_namespace, shows_initial_namespace, status_of
from accelscope.model.absent import Absent, Reason

_FIX = "run with the host's (--pid=host, hostPID: true)"
_HOSTS_PID = Absent(
    Reason.OTHER_NAMESPACE,
    f"the driver's pid may be the host's, and this is another pid namespace; {_FIX}",
)
_LOCAL_PID = Absent(
    Reason.OTHER_NAMESPACE,
    f"no process in this pid namespace is known to have the driver's pid; {_FIX}",
)


class Numbering(IntEnum):
    """The pid namespace in which a driver numbers the processes that it lists."""

    UNKNOWN = 0
    CALLERS = 1
    HOSTS = 2


class Namespaces:
    """Knows which pid namespaces accelscope and /proc use, and translates pids between them."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.shows_the_host = shows_initial_namespace(host)
        self.runs_on_the_host = runs_in_initial_namespace(host)
        self.is_the_host = self.shows_the_host and self.runs_on_the_host
        # Maps each pid of this namespace to the host's pid. Filled only if /proc is the host's.
        self._host_pids: dict[int, int] = {}
        self._lists_a_foreign_pid = False

    def refresh(self, pids: Collection[int]) -> list[int]:
        """Returns every pid in /proc that these drivers' pids could refer to."""
        if not self.shows_the_host:
            self._lists_a_foreign_pid = not all(self._host.exists(f"/proc/{pid}") for pid in pids)
        elif pids and not self.runs_on_the_host:
            self._host_pids = self._read_host_pids()
        return [*pids, *(self._host_pids[pid] for pid in pids if pid in self._host_pids)]

    def find(
        self, pid: int, numbering: Numbering, holds_node: Callable[[int], bool | None]
    ) -> int | Absent:
        """Returns the pid in /proc for a driver's pid, or why the match is uncertain.

        `holds_node` says whether a process has the card's device node open, and returns None if its
        files cannot be read.
        """
        if self.is_the_host:
            return pid
        if self.shows_the_host:
            return self._in_the_hosts_proc(pid, numbering, holds_node)
        if numbering == Numbering.CALLERS and not self.runs_on_the_host:
            return pid if holds_node(pid) else _LOCAL_PID
        # If any listed pid is missing from /proc, the driver uses another namespace.
        may_be_local = numbering != Numbering.HOSTS and not self._lists_a_foreign_pid
        return pid if may_be_local and holds_node(pid) else _HOSTS_PID

    def own_pid(self, host_pid: int) -> int | Absent:
        """Translates a pid of the host to accelscope's own pid namespace."""
        local = (own for own, on_host in self._host_pids.items() if on_host == host_pid)
        return next(local, Absent(Reason.OTHER_NAMESPACE, "it is outside this pid namespace"))

    def _in_the_hosts_proc(
        self, pid: int, numbering: Numbering, holds_node: Callable[[int], bool | None]
    ) -> int | Absent:
        if numbering == Numbering.HOSTS:
            return pid
        local = self._host_pids.get(pid)
        if numbering == Numbering.CALLERS:
            return local if local is not None and holds_node(local) else _LOCAL_PID
        candidates = [n for n in {pid, local} if n is not None and holds_node(n) is not False]
        return candidates[0] if len(candidates) == 1 and holds_node(candidates[0]) else _LOCAL_PID

    def _read_host_pids(self) -> dict[int, int]:
        """Reads NSpid, which lists a process's pid in each namespace, innermost last (proc.rst)."""
        host, found = self._host, {}
        local = host.link("/proc/self/ns/pid")
        for name in host.names("/proc"):
            if name.isdecimal() and host.link(f"/proc/{name}/ns/pid") == local:
                numbers = status_of(host, name).get("NSpid", "").split()
                if len(numbers) > 1 and numbers[-1].isdecimal():
                    found[int(numbers[-1])] = int(name)
        return found

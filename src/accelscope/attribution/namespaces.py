"""Which process in /proc a driver's pid stands for, when we run in a container.

A pid is a number in one pid namespace. The driver's, ours and that of the /proc that we read may
all differ, and the same number is then another process.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from enum import IntEnum

from accelscope.host.files import Host
from accelscope.host.procfs import runs_in_initial_namespace, shows_initial_namespace, status_of
from accelscope.model.absent import Absent, Reason

_REMEDY = "run with the host's (--pid=host, hostPID: true)"
_HOSTS_PID = Absent(
    Reason.OTHER_NAMESPACE,
    f"the driver's pid may be the host's, and this is another pid namespace; {_REMEDY}",
)
_OUR_PID = Absent(
    Reason.OTHER_NAMESPACE,
    f"no process of our own pid namespace is known to be the driver's pid; {_REMEDY}",
)


class Numbering(IntEnum):
    """The pid namespace in which a driver numbers the processes that it lists."""

    UNKNOWN = 0
    CALLERS = 1
    HOSTS = 2


class Namespaces:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.shows_the_host = shows_initial_namespace(host)
        self.runs_on_the_host = runs_in_initial_namespace(host)
        self.is_the_host = self.shows_the_host and self.runs_on_the_host
        # Under the host's /proc: the host's pid of each process of our namespace, by our pid.
        self._host_pids: dict[int, int] = {}
        self._lists_a_foreign_pid = False

    def refresh(self, pids: Collection[int]) -> list[int]:
        """The processes of /proc that these pids may stand for."""
        if not self.shows_the_host:
            self._lists_a_foreign_pid = not all(self._host.exists(f"/proc/{pid}") for pid in pids)
        elif pids and not self.runs_on_the_host:
            self._host_pids = self._read_host_pids()
        return [*pids, *(self._host_pids[pid] for pid in pids if pid in self._host_pids)]

    def find(
        self, pid: int, numbering: Numbering, holds_node: Callable[[int], bool | None]
    ) -> int | Absent:
        """The process's pid in /proc. `holds_node` gives None where the files cannot be read."""
        if self.is_the_host:
            return pid
        if self.shows_the_host:
            return self._in_the_hosts_proc(pid, numbering, holds_node)
        if numbering == Numbering.CALLERS and not self.runs_on_the_host:
            return pid if holds_node(pid) else _OUR_PID
        # One pid that is not here shows that the driver does not use this namespace's numbers.
        may_be_ours = numbering != Numbering.HOSTS and not self._lists_a_foreign_pid
        return pid if may_be_ours and holds_node(pid) else _HOSTS_PID

    def own_pid(self, host_pid: int) -> int | Absent:
        """Our number for a process of the host's /proc."""
        ours = (own for own, theirs in self._host_pids.items() if theirs == host_pid)
        return next(ours, Absent(Reason.OTHER_NAMESPACE, "it is outside our pid namespace"))

    def _in_the_hosts_proc(
        self, pid: int, numbering: Numbering, holds_node: Callable[[int], bool | None]
    ) -> int | Absent:
        if numbering == Numbering.HOSTS:
            return pid
        ours = self._host_pids.get(pid)
        if numbering == Numbering.CALLERS:
            return ours if ours is not None and holds_node(ours) else _OUR_PID
        candidates = [n for n in {pid, ours} if n is not None and holds_node(n) is not False]
        return candidates[0] if len(candidates) == 1 and holds_node(candidates[0]) else _OUR_PID

    def _read_host_pids(self) -> dict[int, int]:
        """NSpid lists a process's pid in each namespace, and its own comes last (proc.rst)."""
        host, found = self._host, {}
        ours = host.link("/proc/self/ns/pid")
        for name in host.names("/proc"):
            if name.isdecimal() and host.link(f"/proc/{name}/ns/pid") == ours:
                numbers = status_of(host, name).get("NSpid", "").split()
                if len(numbers) > 1 and numbers[-1].isdecimal():
                    found[int(numbers[-1])] = int(name)
        return found

"""Looks up the name, user, command and owner of each pid that a driver lists, with a cache."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from accelscope.attribution.cgroup import NOWHERE, Placement
from accelscope.attribution.jobs import Jobs
from accelscope.attribution.namespaces import Namespaces, Numbering
from accelscope.attribution.owners import (
    Origin,
    find_container,
    find_origin,
    has_names_on_disk,
    merge_owner,
)
from accelscope.attribution.process import (
    TICKS_PER_SECOND,
    Findings,
    Wanted,
    boot_time,
    read_process,
    start_text,
)
from accelscope.attribution.runtimes import RuntimeFiles
from accelscope.attribution.timed_reads import TimedReader
from accelscope.attribution.tree import Member, ProcessTree
from accelscope.attribution.users import account
from accelscope.host.files import Host
from accelscope.host.procfs import Stat, hidden_processes
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Ancestor, Owner
from accelscope.model.tuples import NamedTuple

# Names, users, command lines and owners are cached this long. CPU and memory are never cached.
NAMES_KEPT_SECONDS = 5.0
_CLOCK_SLACK_SECONDS = 3 / TICKS_PER_SECOND
_FIRST_READING = Absent(Reason.NO_BASELINE, "CPU use needs two readings of the process")
_REUSED = Absent(Reason.EXITED, "the process ended, and a later one has its pid")
_NO_NAME = Absent(Reason.UNSUPPORTED, "the process gave itself an empty name")
_OTHER_NUMBERS = Absent(
    Reason.OTHER_NAMESPACE, "the driver and /proc number the processes in different pid namespaces"
)
_ENDING = Absent(Reason.EXITED, "the process is a zombie, and has left its cgroup")


class ProcessInfo(NamedTuple):
    """The fields of `Process` that come from the host."""

    name: str | Absent
    user: str | Absent
    uid: int | Absent
    owner: Owner | Absent | None
    command: str | Absent
    start_time: str | Absent
    cpu_percent: float | Absent
    host_memory_bytes: int | Absent
    parent_pid: int | Absent
    working_directory: str | Absent


def _absent_info(why: Absent) -> ProcessInfo:
    """Returns a `ProcessInfo` in which every field is absent for the same reason."""
    return ProcessInfo(*[why] * len(ProcessInfo._fields))


class _Known(NamedTuple):
    """The cached result for one process."""

    who: ProcessInfo
    stat: Stat
    read_at: float
    named_at: float
    devices: frozenset[str] | Absent  # Read only outside the initial pid namespace.
    ancestors: Sequence[Member]


class Attributor:
    """Describes the processes on the cards. Call `refresh` once per reading, then `who` per pid.

    Every read that can block has a timeout, so one stuck process does not delay the rest.
    """

    def __init__(self, host: Host, timeout: float) -> None:
        self._host = host
        self._namespaces = Namespaces(host)
        self.runs_in_initial_namespace = self._namespaces.runs_on_the_host
        # On the host, every way of numbering processes gives the pids in /proc.
        self.needs_numbering = not self._namespaces.is_the_host
        self._known: dict[int, _Known] = {}
        self._unknown: dict[int, Absent] = {}
        self._uptime_offset: float | None = None
        self._tree = ProcessTree(host)
        self._files, self._jobs = RuntimeFiles(self._tree), Jobs(self._tree)
        self._placed: dict[int, tuple[Member, Placement]] = {}
        self._members: dict[Placement, int] = {}
        self._findings: dict[int, Findings] = {}
        self._listed: set[int] = set()  # The pids that `who` has matched since the last refresh.
        self._has_renumbered = False
        # The cached ancestors, with the set of pids that they were listed for.
        self._ancestors: tuple[set[int], tuple[Ancestor, ...]] | None = None
        self._processes = TimedReader("the process's files in /proc", self._read_process, timeout)
        self._users = TimedReader("the user database", self._read_user, timeout)
        self._owners = TimedReader("the container runtime's files", self._read_owner, timeout)
        self._origins = TimedReader(
            "the files of the process's ancestors", self._read_origin, timeout
        )

    def refresh(self, pids: Iterable[int]) -> None:
        """Reads these processes from /proc, and forgets all others."""
        timed_out, is_stuck = self._processes.timed_out, self._processes.is_stuck_on
        self._findings = {pid: Findings(timed_out) for pid in self._namespaces.refresh(list(pids))}
        # Reading cmdline is what blocks, so a stuck process is retried without that file.
        self._processes.read_all((pid, not is_stuck((pid, True))) for pid in self._findings)
        before, self._known, self._unknown = self._known, {}, {}
        self._listed, self._has_renumbered = set(), False
        to_name = []
        for pid, found in self._findings.items():
            stat, old = found.stat, before.get(pid)
            if isinstance(stat, Absent):
                self._unknown[pid] = stat
            elif found.is_named or old is None:
                to_name.append((pid, stat, found, _cpu_percent(old, stat, found.read_at)))
            else:
                cpu = _cpu_percent(old, stat, found.read_at)
                who = ProcessInfo(
                    *old.who[:6], cpu, stat.resident_bytes, stat.parent, old.who.working_directory
                )
                self._known[pid] = _Known(
                    who, stat, found.read_at, old.named_at, old.devices, old.ancestors
                )
        if to_name:
            self._ancestors = None
            self._look_up_names(to_name)
        self._explain_the_missing()
        self._uptime_offset = self._read_uptime_offset()

    def who(
        self,
        pid: int,
        listed_by: float,
        nodes: tuple[str, ...] | None,
        numbering: Numbering = Numbering.UNKNOWN,
    ) -> ProcessInfo:
        """Returns what the last refresh found for a pid.

        `listed_by` is the monotonic time by which the pid had been listed: a process that started
        later has reused the pid. `nodes` holds the card's device nodes for a pid from a driver, and
        is None for a pid that was found in /proc.
        """
        if nodes is None:
            return self._who(pid, listed_by)
        found = self._namespaces.find(pid, numbering, lambda each: self._holds(each, nodes))
        if isinstance(found, Absent):
            return _absent_info(found)
        who = self._who(found, listed_by)
        # Give the parent's pid in the same namespace as the process's pid.
        if found != pid and isinstance(who.parent_pid, int):
            self._has_renumbered = True
            return who._replace(parent_pid=self._namespaces.own_pid(who.parent_pid))
        return who

    def ancestors(self) -> tuple[Ancestor, ...] | Absent:
        """Returns the ancestors of the processes that `who` has matched since the refresh."""
        if self._has_renumbered:
            return _OTHER_NUMBERS
        if self._ancestors is None or self._ancestors[0] != self._listed:
            self._ancestors = self._listed.copy(), self._list_ancestors()
        return self._ancestors[1]

    def _list_ancestors(self) -> tuple[Ancestor, ...]:
        # If two processes share an ancestor, the more recent read of that ancestor wins.
        listed = sorted(
            (self._known[pid] for pid in self._listed), key=lambda known: known.named_at
        )
        stats = {pid: stat for known in listed for pid, stat in known.ancestors}
        return tuple(
            Ancestor(pid, stat.name or _NO_NAME, stat.parent) for pid, stat in sorted(stats.items())
        )

    def _holds(self, pid: int, nodes: tuple[str, ...]) -> bool | None:
        """Whether the process has one of these device nodes open, or None if that is unknown."""
        if (known := self._known.get(pid)) is None:
            return False if self._unknown[pid].reason is Reason.EXITED else None
        if isinstance(known.devices, Absent):
            return None
        return any(path.startswith(nodes) for path in known.devices)

    def _who(self, pid: int, listed_by: float) -> ProcessInfo:
        known = self._known.get(pid)
        if known is None:
            return _absent_info(self._unknown[pid])
        if self._uptime_offset is not None:
            started = known.stat.start_ticks / TICKS_PER_SECOND - self._uptime_offset
            # A start after the read only shows that /proc/uptime is a container's, not a reuse.
            if listed_by < started - _CLOCK_SLACK_SECONDS <= known.read_at:
                return _absent_info(_REUSED)
        self._listed.add(pid)
        return known.who

    def _look_up_names(self, processes: list[tuple[int, Stat, Findings, float | Absent]]) -> None:
        """Looks up the users, owners and ancestors of these processes, and caches them."""
        # Copy these now, since a thread that timed out may still write to the findings.
        identities = {pid: (found.uid, found.placement) for pid, _, found, _ in processes}
        users = self._users.read_all(uid for uid, _ in identities.values() if isinstance(uid, int))
        self._tree = ProcessTree(self._host)
        self._files, self._jobs = RuntimeFiles(self._tree), Jobs(self._tree)
        self._placed = {
            pid: (Member(pid, stat), placement)
            for pid, stat, _, _ in processes
            if isinstance(placement := identities[pid][1], Placement)
        }
        self._members = {
            placement: pid
            for pid, (_, placement) in self._placed.items()
            if has_names_on_disk(placement)
        }
        containers, origins = (
            self._owners.read_all(self._members),
            self._origins.read_all(self._placed),
        )
        booted = boot_time(self._host)
        for pid, stat, found, cpu in processes:
            uid, placement = identities[pid]
            owner: Owner | Absent | None
            if isinstance(placement, Absent):
                owner = placement
            elif placement == NOWHERE and stat.is_zombie:
                owner = _ENDING
            else:
                owner = merge_owner(placement, containers.get(placement), origins[pid])
            who = ProcessInfo(
                stat.name or _NO_NAME,
                uid if isinstance(uid, Absent) else users[uid],
                uid,
                owner,
                found.command,
                start_text(booted, stat),
                cpu,
                stat.resident_bytes,
                stat.parent,
                found.directory,
            )
            origin = origins.get(pid)
            ancestry = origin.ancestors if isinstance(origin, Origin) else ()
            self._known[pid] = _Known(
                who, stat, found.read_at, found.read_at, found.devices, ancestry
            )

    def _explain_the_missing(self) -> None:
        """Reports missing processes as hidden, not as exited, if /proc hides other users'."""
        missing = [pid for pid, why in self._unknown.items() if why.reason is Reason.EXITED]
        if not missing:
            return
        if why := hidden_processes(self._host):
            self._unknown.update(dict.fromkeys(missing, why))

    def _read_uptime_offset(self) -> float | None:
        """Returns uptime minus monotonic time. Start times in /proc are counted in uptime."""
        before = time.monotonic()  # Read first, so that a delay never makes a pid look reused.
        text = self._host.text("/proc/uptime")
        seconds = text.partition(" ")[0] if isinstance(text, str) else ""
        whole, _, fraction = seconds.partition(".")
        is_number = seconds.isascii() and whole.isdecimal() and fraction.isdecimal()
        return float(seconds) - before if is_number else None

    def _read_process(self, key: tuple[int, bool]) -> None:
        pid, with_command = key
        old = self._known.get(pid)

        def needs_names(stat: Stat) -> bool:
            if old is None or time.monotonic() >= old.named_at + NAMES_KEPT_SECONDS:
                return True
            is_same = stat.start_ticks == old.stat.start_ticks and stat.name == old.stat.name
            return not is_same or stat.is_zombie

        wanted = Wanted(needs_names, not self._namespaces.is_the_host, with_command)
        read_process(self._host, pid, wanted, self._findings[pid])

    def _read_user(self, uid: int) -> str:
        found = account(self._host, uid)
        return found.name if found else str(uid)

    def _read_owner(self, placement: Placement) -> Owner | None:
        return find_container(self._host, self._files, placement, self._members[placement])

    def _read_origin(self, pid: int) -> Origin:
        return find_origin(self._tree, self._jobs, *self._placed[pid])


def _cpu_percent(old: _Known | None, stat: Stat, read_at: float) -> float | Absent:
    if old is None or old.stat.start_ticks != stat.start_ticks:
        return _FIRST_READING
    ticks = stat.cpu_ticks - old.stat.cpu_ticks
    if ticks < 0 or read_at <= old.read_at:
        return _FIRST_READING
    return round(100 * ticks / TICKS_PER_SECOND / (read_at - old.read_at), 1)

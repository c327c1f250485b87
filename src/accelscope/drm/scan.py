"""Scans /proc for the open file descriptors of DRM and accel nodes."""

from __future__ import annotations

import os
import stat
from typing import NamedTuple

from accelscope.drm.devices import is_node
from accelscope.host.files import Host, why_failed
from accelscope.host.procfs import SEE_OTHERS, hidden_processes, open_files, shows_initial_namespace
from accelscope.model.absent import Absent, Reason

GONE = (FileNotFoundError, ProcessLookupError, NotADirectoryError)
_NODE_FOLDERS = ("/dev/dri", "/dev/accel")
_NEVER_NODES = ("/dev/pts/", "/dev/shm/", "/dev/mqueue/", "/dev/hugepages/")
_OTHER_NAMESPACE = Absent(
    Reason.OTHER_NAMESPACE,
    "this /proc shows one pid namespace only; share the host's, as with --pid=host",
)


class Descriptor(NamedTuple):
    """One process's open descriptor of a device node."""

    pid: int
    number: str
    target: str
    node: str
    is_certain: bool  # The node was found by device number, and not by a name that may mislead.


class Scan(NamedTuple):
    """The descriptors that a scan found, and why some may be missing."""

    descriptors: list[Descriptor]
    incomplete: Absent | None
    # Pids with /dev/kfd open. They may run work that fdinfo does not count.
    kfd_holders: frozenset[int] = frozenset()


def scan(host: Host) -> Scan:
    names = host.listing("/proc")
    if isinstance(names, Absent):
        return Scan([], names)
    self_pid = own_pid(host)
    nodes = _NodeFinder(host)
    descriptors: list[Descriptor] = []
    failures = []
    for name in names:
        if not (name.isascii() and name.isdecimal()) or int(name) == self_pid:
            continue
        try:
            descriptors += nodes.held_by(int(name))
        except GONE:
            continue
        except OSError as error:
            failures.append(why_failed(f"/proc/{name}/fd", error, SEE_OTHERS))
    namespace = None if shows_initial_namespace(host) else _OTHER_NAMESPACE
    incomplete = hidden_processes(host) or _summary(failures) or namespace
    return Scan(descriptors, incomplete, frozenset(nodes.kfd_holders))


def own_pid(host: Host) -> int | None:
    """Returns this process's pid as this /proc shows it, which may differ from getpid().

    accelscope opens device nodes itself, and must not list itself as a user of the GPU.
    """
    link = host.link("/proc/self")
    return int(link) if link and link.isdecimal() else None


def _summary(failures: list[Absent]) -> Absent | None:
    if not failures:
        return None
    count = "1 process" if len(failures) == 1 else f"{len(failures)} processes"
    if all(failure.reason is Reason.PERMISSION for failure in failures):
        return Absent(Reason.PERMISSION, f"the open files of {count} are private; {SEE_OTHERS}")
    first = next(failure for failure in failures if failure.reason is not Reason.PERMISSION)
    return Absent(first.reason, f"the open files of {count} could not be read; {first.detail}")


class _NodeFinder:
    """Finds the device nodes among a process's open files, and notes who has /dev/kfd open."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._names: dict[int, str | None] = {}
        self.kfd_holders: set[int] = set()

    def held_by(self, pid: int) -> list[Descriptor]:
        folder = os.open(self._host.path(f"/proc/{pid}/fd"), os.O_RDONLY | os.O_DIRECTORY)
        try:
            held = []
            for number, target in open_files(folder):
                if target == "/dev/null" or not target.startswith("/dev/"):
                    continue
                if target.startswith(_NEVER_NODES):
                    continue
                parent, _, name = target.rpartition("/")
                if target == "/dev/kfd":
                    self.kfd_holders.add(pid)
                elif node := self._by_number(folder, number):
                    held.append(Descriptor(pid, number, target, node, True))
                elif parent in _NODE_FOLDERS and is_node(name):
                    held.append(Descriptor(pid, number, target, name, False))
            return held
        finally:
            os.close(folder)

    def _by_number(self, folder: int, number: str) -> str | None:
        """Looks up the node's real name by its device number.

        A container may give a node any name, even the name of another card's node.
        """
        try:
            status = os.stat(number, dir_fd=folder)
        except OSError:
            return None
        if not stat.S_ISCHR(status.st_mode):
            return None
        device = status.st_rdev
        if device not in self._names:
            link = self._host.link(f"/sys/dev/char/{os.major(device)}:{os.minor(device)}")
            name = (link or "").rpartition("/")[2]
            self._names[device] = name if is_node(name) else None
        return self._names[device]

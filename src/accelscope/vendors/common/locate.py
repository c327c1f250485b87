"""Finding a vendor's library without running any of its code."""

from __future__ import annotations

import ctypes
import errno
import os
from collections.abc import Sequence

from accelscope.host.files import Host, read_bytes
from accelscope.model.absent import Absent, Reason

_TRIPLET = f"{os.uname().machine}-linux-gnu"
SYSTEM_FOLDERS = (
    *(f"/lib/{_TRIPLET}", f"/usr/lib/{_TRIPLET}"),
    *("/lib64", "/usr/lib64", "/lib", "/usr/lib"),
)
_CACHE = "/etc/ld.so.cache"
_STUB_WARNING = b"is a stub library"  # NVML's stub prints this when it is called.
_LARGEST_STUB_BYTES = 512 * 1024
_MOST_FOLDERS_NAMED = 8


def candidates(
    sonames: Sequence[str], directories: Sequence[str], host: Host | None = None
) -> list[str]:
    """The names to load, in order.

    Bare names come first, so that the dynamic loader and LD_LIBRARY_PATH decide. With `host`, the
    same places under its root come last, if that root is this machine's.
    """
    found = [*sonames, *_in_folders(Host(), sonames, directories)]
    if host and _is_this_machine(host):
        found += filter(os.path.exists, under_root(host, sonames, directories))
    return found


def under_root(host: Host, sonames: Sequence[str], directories: Sequence[str]) -> list[str]:
    """Where the host's own programs would find the library, as paths that we can open."""
    paths = [path for name in sonames for path in system_paths(host, name)]
    paths += _in_folders(host, sonames, directories)
    return [host.path(host.within_root(path)) for path in paths]


def loader_paths(name: str) -> list[str]:
    """Every place where our loader would look for a bare name, in its order."""
    return [*(f"{folder}/{name}" for folder in _library_path()), *system_paths(Host(), name)]


def system_paths(host: Host, name: str) -> list[str]:
    """From the loader's cache, whose every format keeps paths as C strings, and its own folders."""
    try:
        strings = read_bytes(host.path(host.within_root(_CACHE))).split(b"\0")
    except OSError:
        strings = []
    ending = os.fsencode(f"/{name}")
    cached = [os.fsdecode(s) for s in strings if s.endswith(ending) and s.startswith(b"/")]
    return [*cached, *(f"{folder}/{name}" for folder in SYSTEM_FOLDERS)]


def is_stub(path: str) -> bool:
    """Whether it is a toolkit's library for linking against, which fails every call."""
    if os.path.basename(os.path.dirname(os.path.realpath(path))) == "stubs":
        return True
    try:
        return os.path.getsize(path) <= _LARGEST_STUB_BYTES and _STUB_WARNING in read_bytes(path)
    except OSError:
        return False


def why_missing(
    sonames: Sequence[str], directories: Sequence[str], host: Host | None = None
) -> Absent | None:
    """None if some candidate exists. Vendors that are not installed then cost no worker."""
    # Our own loader read LD_LIBRARY_PATH at our start, and a worker's reads it as it is now.
    for folder in _library_path():
        if any(os.path.exists(f"{folder}/{name}") for name in sonames):
            return None
    refusals = []
    for name in candidates(sonames, directories, host):
        if "/" in name:
            if os.path.exists(name):
                return None
            continue
        try:
            # With RTLD_NOLOAD the loader searches as usual and then maps nothing. It fails
            # either way, and only its message tells a missing file from an unloaded one.
            ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
        except OSError as error:
            if os.strerror(errno.ENOENT) in str(error):
                refusals.append(str(error))
                continue
        return None
    if len(directories) > _MOST_FOLDERS_NAMED:
        places = " or in the usual folders, which `accelscope doctor` lists"
    else:
        folders = [folder for entry in directories for folder in _expand(Host(), entry)]
        places = f" or in {', '.join(folders)}" if folders else ""
    return Absent(
        Reason.NO_LIBRARY,
        f"{sonames[0]} was not found on the loader's path{places} ({refusals[0]})",
    )


def _library_path() -> list[str]:
    return [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]


def _is_this_machine(host: Host) -> bool:
    """A root may be a copy of another machine's files, and none of its code may run here."""
    if not host.root:
        return False
    boot = host.boot_id()
    return boot is not None and boot == Host().boot_id()


def _in_folders(host: Host, sonames: Sequence[str], directories: Sequence[str]) -> list[str]:
    folders = (folder for entry in directories for folder in _expand(host, entry))
    return [f"{folder}/{name}" for folder in folders for name in sonames]


def _expand(host: Host, directory: str) -> list[str]:
    """`$NAME/lib` counts only where NAME is set. `/a/b-*/lib` is each such, the last first."""
    if directory.startswith("$"):
        variable, slash, rest = directory[1:].partition("/")
        return [os.environ[variable] + slash + rest] if os.environ.get(variable) else []
    if directory.startswith("/home/") and _is_another_users(host, directory):
        return []
    start, star, rest = directory.partition("*")
    if not star:
        return [directory]
    parent, _, prefix = start.rpartition("/")
    names = host.names(host.within_root(parent))
    folders = (f"{parent}/{name}{rest}" for name in reversed(names) if name.startswith(prefix))
    return [folder for folder in folders if os.path.isdir(host.path(host.within_root(folder)))]


def _is_another_users(host: Host, directory: str) -> bool:
    """GKE's /home/kubernetes is root's. Elsewhere it may be a user's, who could plant a library."""
    home = "/".join(directory.split("/")[:3])
    try:
        return os.stat(host.path(host.within_root(home))).st_uid not in (0, os.geteuid())
    except OSError:
        return False

"""Finds a vendor's library without running any of its code."""

from __future__ import annotations

import ctypes
import errno
import os
from collections.abc import Iterator, Sequence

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
_MAX_FOLDERS_NAMED = 8


def candidates(
    sonames: Sequence[str], directories: Sequence[str], host: Host | None = None
) -> Iterator[str]:
    """Yields the names and paths to try loading, in order.

    Bare names come first, so that the dynamic loader and LD_LIBRARY_PATH decide. The same folders
    under the host root come last, and only if that root belongs to this machine.
    """
    yield from sonames
    yield from _in_folders(Host(), sonames, directories)
    if host and _is_this_machine(host):
        yield from filter(os.path.exists, under_root(host, sonames, directories))


def under_root(host: Host, sonames: Sequence[str], directories: Sequence[str]) -> list[str]:
    """Returns the paths, under the host root, where the host's programs would find the library."""
    paths = [path for name in sonames for path in system_paths(host, name)]
    paths += _in_folders(host, sonames, directories)
    return [host.path(host.within_root(path)) for path in paths]


def loader_paths(name: str) -> list[str]:
    """Returns every path that this process's loader would try for a bare name, in order."""
    return [*(f"{folder}/{name}" for folder in _library_path()), *system_paths(Host(), name)]


def system_paths(host: Host, name: str) -> list[str]:
    """Returns a library's paths in ld.so.cache, followed by those in the default folders.

    The cache needs no real parser, because all its formats store paths as C strings.
    """
    try:
        strings = read_bytes(host.path(host.within_root(_CACHE))).split(b"\0")
    except OSError:
        strings = []
    ending = os.fsencode(f"/{name}")
    cached = [os.fsdecode(s) for s in strings if s.endswith(ending) and s.startswith(b"/")]
    return [*cached, *(f"{folder}/{name}" for folder in SYSTEM_FOLDERS)]


def is_stub(path: str) -> bool:
    """Whether a library is a toolkit's link-time stub, in which every call fails."""
    if os.path.basename(os.path.dirname(os.path.realpath(path))) == "stubs":
        return True
    try:
        return os.path.getsize(path) <= _LARGEST_STUB_BYTES and _STUB_WARNING in read_bytes(path)
    except OSError:
        return False


def why_missing(
    sonames: Sequence[str], directories: Sequence[str], host: Host | None = None
) -> Absent | None:
    """Says why a library cannot be found, or returns None if a candidate exists.

    This avoids starting a worker for a vendor that is not installed.
    """
    # This process's loader read LD_LIBRARY_PATH at startup, but a worker will see its current
    # value.
    for folder in _library_path():
        if any(os.path.exists(f"{folder}/{name}") for name in sonames):
            return None
    errors = []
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
                errors.append(str(error))
                continue
        return None
    if len(directories) > _MAX_FOLDERS_NAMED:
        searched = " or in the usual folders, which `accelscope doctor --paths` lists"
    else:
        folders = [folder for entry in directories for folder in _expand(Host(), entry)]
        searched = f" or in {', '.join(folders)}" if folders else ""
    return Absent(
        Reason.NO_LIBRARY,
        f"{sonames[0]} was not found on the loader's path{searched} ({errors[0]})",
    )


def _library_path() -> list[str]:
    return [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]


def _is_this_machine(host: Host) -> bool:
    """Whether the host root belongs to the running machine.

    A root may be a copy of another machine's files, whose code must not run here.
    """
    if not host.root:
        return False
    boot = host.boot_id()
    return boot is not None and boot == Host().boot_id()


def _in_folders(host: Host, sonames: Sequence[str], directories: Sequence[str]) -> list[str]:
    folders = (folder for entry in directories for folder in _expand(host, entry))
    return [f"{folder}/{name}" for folder in folders for name in sonames]


def _expand(host: Host, directory: str) -> list[str]:
    """Expands one entry of a vendor's `directories` into real folders.

    `$NAME/lib` is dropped if NAME is unset. `/a/b-*/lib` gives every match, in reverse order.
    """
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
    """Whether a folder is in the home of another user, who could plant a library there.

    On GKE, /home/kubernetes belongs to root. Elsewhere it may be an ordinary user's home.
    """
    home = "/".join(directory.split("/")[:3])
    try:
        return os.stat(host.path(host.within_root(home))).st_uid not in (0, os.geteuid())
    except OSError:
        return False

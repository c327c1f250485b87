"""Finds a driver's libraries, tools and folders on the host, and plans their container mounts.

Libraries are mounted in the folders that every image's loader searches.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from accelscope.host.files import Host
from accelscope.model.plan import Mount, SliceError
from accelscope.vendors.catalog import Vendor
from accelscope.vendors.common.elf import SharedObject, shared_object
from accelscope.vendors.common.locate import (
    SYSTEM_FOLDERS,
    candidates,
    is_stub,
    loader_paths,
    under_root,
)

# With no ld.so.cache and no LD_LIBRARY_PATH, glibc searches the first folder on Debian and the
# second on Red Hat. Both are searched last, so an image's own copy wins. /lib is left out because
# it is usually a link to /usr/lib.
IMAGE_FOLDERS = ("/usr/lib", "/usr/lib64")

Libraries = Mapping[str, str]  # Maps the name that programs load to the library's path.


def find(host: Host, sonames: Sequence[str], directories: Sequence[str] = ()) -> str | None:
    """Returns the path of a usable library, or None.

    Searches the loader's path, then `directories`, then the same folders under the host root.
    """
    names = candidates(sonames, directories)
    local = (path for name in names for path in ([name] if "/" in name else loader_paths(name)))
    # A local symlink is not resolved, so that a plan survives a driver upgrade.
    return _first(local) or _first(under_root(host, sonames, directories))


def required(host: Host, vendor: Vendor, sonames: Sequence[str] = ()) -> str:
    """Like `find`, but raises `SliceError`. The default is the vendor's monitoring library."""
    names = sonames or vendor.sonames
    if path := find(host, names, vendor.directories):
        return path
    raise SliceError(
        f"containers need {names[0]}, and no usable one is on the loader's path or in the usual "
        f"folders; install {vendor.install}, or name its folder in LD_LIBRARY_PATH"
    )


def beside(library: str, patterns: Iterable[str]) -> dict[str, str]:
    """Finds the libraries in `library`'s folder whose names match the regular expressions.

    Other folders are not searched, because their files may belong to another driver version.
    """
    return inside(_folders_of(library), patterns)


def inside(folders: Iterable[str], patterns: Iterable[str]) -> dict[str, str]:
    """Finds the libraries in `folders` whose names match the regular expressions."""
    wanted = re.compile("|".join(patterns))
    found: dict[str, str] = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            for name in filter(wanted.fullmatch, sorted(os.listdir(folder))):
                if name not in found and (path := _first([f"{folder}/{name}"])):
                    found[name] = path
    return found


def mounts_of(
    host: Host, libraries: Libraries, family: tuple[str, ...] = (), folders: Sequence[str] = ()
) -> tuple[Mount, ...]:
    """Returns mounts for `libraries`, and for the other driver libraries that they link to.

    Dependencies are looked for beside each library and in `folders`. One that is in the system's
    folders is left to the image, unless its name starts with a prefix in `family`.
    """
    found = dict(libraries)
    queue = list(dict.fromkeys(found.values()))
    for path in queue:
        parsed = shared_object(path)
        for name in parsed.needed if isinstance(parsed, SharedObject) else ():
            is_family = name.startswith(family)
            if name in found or "/" in name or (not is_family and _is_system_library(host, name)):
                continue
            other = _first(_in([*_folders_of(path), *folders], name))
            if is_family and not (other := other or find(host, [name])):
                raise SliceError(f"{path} needs {name}, which was not found; reinstall the driver")
            if other:
                found[name] = other
                queue.append(other)
    return tuple(
        Mount(path, f"{folder}/{name}") for name, path in found.items() for folder in IMAGE_FOLDERS
    )


def tool(name: str, target: str, folders: Sequence[str] = ()) -> tuple[Mount, ...]:
    """Returns a mount for a vendor's command if the host has it. Programs run without it."""
    for path in _in([*os.get_exec_path(), *folders], name):
        if os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.X_OK):
            return (Mount(path, target),)
    return ()


def _is_system_library(host: Host, name: str) -> bool:
    return any(
        os.path.lexists(each)
        for path in _in(SYSTEM_FOLDERS, name)
        for each in (path, host.path(path))
    )


def _in(folders: Iterable[str], name: str) -> list[str]:
    return [os.path.join(folder, name) for folder in folders]


def _first(paths: Iterable[str]) -> str | None:
    """Returns the first library that is built for this architecture and is not a stub."""
    usable = (path for path in paths if isinstance(shared_object(path), SharedObject))
    return next((os.path.abspath(path) for path in usable if not is_stub(path)), None)


def _folders_of(path: str) -> list[str]:
    return [os.path.dirname(path), os.path.dirname(os.path.realpath(path))]


def folder(host: Host, path: str, install: str) -> Mount:
    """Returns a mount for a required folder, or raises `SliceError` saying what to install."""
    found = optional_folders(host, path)
    if not found:
        raise SliceError(f"containers need {path}, which the host lacks; install {install}")
    return found[0]


def optional_folders(host: Host, *paths: str) -> tuple[Mount, ...]:
    """Returns a read-only mount, at the same path, for each folder that exists."""
    mounts = []
    for path in paths:
        if source := next(filter(os.path.isdir, (path, host.path(host.within_root(path)))), None):
            mounts.append(Mount(source, path))
    return tuple(mounts)


def optional_files(host: Host, *paths: str) -> tuple[Mount, ...]:
    """Returns a read-only mount, at the same path, for each file that the host has."""
    mounts = (Mount(host.path(host.within_root(path)), path) for path in paths)
    return tuple(mount for mount in mounts if os.path.exists(mount.source))


def as_runtime_sees(host: Host, path: str) -> str:
    """Converts a path under the host root to the path that the container runtime must use.

    The runtime runs on the host, so the prefix is removed if the host's filesystem is mounted
    there. If the host root is a plain folder, the runtime sees the same path as this process.
    """
    if not host.root or not path.startswith(f"{host.root}/"):
        return path
    within = path if os.path.isdir(path) else os.path.dirname(path)
    is_mounted = os.stat(within).st_dev != os.stat(os.path.dirname(host.root)).st_dev
    return path.removeprefix(host.root) if is_mounted else path

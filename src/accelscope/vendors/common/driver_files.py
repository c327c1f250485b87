"""Finding a driver's libraries, and mounting them where any image's loader looks.

A driver's folders, and their paths as the container runtime sees them.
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

# With no cache and no variable, glibc searches the first on Debian and the second on Red Hat.
# Both come last, so an image's own copy wins. /lib is left out: it is mostly a link to /usr/lib.
IMAGE_FOLDERS = ("/usr/lib", "/usr/lib64")

Libraries = Mapping[str, str]  # The path of each, by the name under which programs ask for it.


def find(host: Host, sonames: Sequence[str], directories: Sequence[str] = ()) -> str | None:
    """In the loader's order, then in `directories`, and then in the same places of the host."""
    names = candidates(sonames, directories)
    ours = (path for name in names for path in ([name] if "/" in name else loader_paths(name)))
    # A link of ours is kept as it is, so that a plan outlives an upgrade of the driver.
    return _first(ours) or _first(under_root(host, sonames, directories))


def required(host: Host, vendor: Vendor, sonames: Sequence[str] = ()) -> str:
    """By default the library that the vendor's cards are read with."""
    names = sonames or vendor.sonames
    if path := find(host, names, vendor.directories):
        return path
    raise SliceError(
        f"containers need {names[0]}, and no usable one is on the loader's path or in the usual "
        f"folders; install {vendor.install}, or name its folder in LD_LIBRARY_PATH"
    )


def beside(library: str, patterns: Iterable[str]) -> dict[str, str]:
    """By regular expression. Those of another folder may belong to another driver version."""
    return inside(_folders_of(library), patterns)


def inside(folders: Iterable[str], patterns: Iterable[str]) -> dict[str, str]:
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
    """With the driver's other libraries that these link to, which lie beside them or in `folders`.

    One that the system's folders have is the image's to bring, unless it starts as `family` does.
    """
    found = dict(libraries)
    queue = list(dict.fromkeys(found.values()))
    for path in queue:
        parsed = shared_object(path)
        for name in parsed.needed if isinstance(parsed, SharedObject) else ():
            is_family = name.startswith(family)
            if name in found or "/" in name or (not is_family and _is_the_systems(host, name)):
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
    """The vendor's command, if the host has it. No program needs it to run."""
    for path in _in([*os.get_exec_path(), *folders], name):
        if os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.X_OK):
            return (Mount(path, target),)
    return ()


def _is_the_systems(host: Host, name: str) -> bool:
    return any(
        os.path.lexists(each)
        for path in _in(SYSTEM_FOLDERS, name)
        for each in (path, host.path(path))
    )


def _in(folders: Iterable[str], name: str) -> list[str]:
    return [os.path.join(folder, name) for folder in folders]


def _first(paths: Iterable[str]) -> str | None:
    """The loader too passes over a library of another architecture. A stub is of no use either."""
    usable = (path for path in paths if isinstance(shared_object(path), SharedObject))
    return next((os.path.abspath(path) for path in usable if not is_stub(path)), None)


def _folders_of(path: str) -> list[str]:
    return [os.path.dirname(path), os.path.dirname(os.path.realpath(path))]


def folder(host: Host, path: str, install: str) -> Mount:
    found = optional_folders(host, path)
    if not found:
        raise SliceError(f"containers need {path}, which the host lacks; install {install}")
    return found[0]


def optional_folders(host: Host, *paths: str) -> tuple[Mount, ...]:
    """Those that exist, read-only and at the same path."""
    mounts = []
    for path in paths:
        if source := next(filter(os.path.isdir, (path, host.path(host.within_root(path)))), None):
            mounts.append(Mount(source, path))
    return tuple(mounts)


def optional_files(host: Host, *paths: str) -> tuple[Mount, ...]:
    """Those that the host has, read-only and at the same path."""
    mounts = (Mount(host.path(host.within_root(path)), path) for path in paths)
    return tuple(mount for mount in mounts if os.path.exists(mount.source))


def as_runtime_sees(host: Host, path: str) -> str:
    """What is mounted under the host root is the host's own, where the runtime lives.

    A host root that is a plain folder is at the same path for the runtime as for us.
    """
    if not host.root or not path.startswith(f"{host.root}/"):
        return path
    within = path if os.path.isdir(path) else os.path.dirname(path)
    is_mounted = os.stat(within).st_dev != os.stat(os.path.dirname(host.root)).st_dev
    return path.removeprefix(host.root) if is_mounted else path

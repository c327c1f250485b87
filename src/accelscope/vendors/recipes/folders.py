"""A driver's folders, and their paths as the container runtime sees them."""

from __future__ import annotations

import os

from accelscope.host.files import Host
from accelscope.model.plan import Mount, SliceError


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

"""The operator's enforcing library, loaded into every process through /etc/ld.so.preload."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping, Sequence

from accelscope.model.plan import NONE, PRELOAD, Enforcement, File, Mount, Plan, SliceError
from accelscope.vendors.recipes.elf import shared_object


def located(given: str, names: Sequence[str]) -> dict[str, str]:
    """The path of each of `names`. `given` is the first of them, or the folder of them all."""
    given = os.path.abspath(given)
    is_folder = os.path.isdir(given)
    folder = given if is_folder else os.path.dirname(given)
    paths = {name: os.path.join(folder, name) for name in names}
    if not is_folder and given not in paths.values():
        paths[names[0]] = given
    for path in paths.values():
        check(path)
    return paths


def check(path: str) -> None:
    """The loader skips a preload that it cannot use, and the program then runs with no cap."""
    fault = shared_object(path)
    if isinstance(fault, str):
        raise SliceError(f"the preload library {path} {fault}")
    if not os.stat(path).st_mode & stat.S_IROTH:
        raise SliceError(
            f"the preload library {path} is not readable by all, so a container's other users "
            f"would run without it; run chmod a+r on it"
        )


def is_sound(plan: Plan) -> bool:
    """Whether its libraries still pass `check`. An upgrade may have left one cut short."""
    try:
        for mount in plan.mounts:
            if mount.target in plan.preloads and os.path.exists(mount.source):
                check(mount.source)
    except SliceError:
        return False
    return True


def preloaded(plan: Plan, paths: Mapping[str, str], folder: str, after: Sequence[str] = ()) -> Plan:
    """Mounts `paths` in the container's `folder`. `after` are libraries that must load first."""
    mounts = [Mount(path, f"{folder}/{name}") for name, path in paths.items()]
    targets = tuple(mount.target for mount in mounts)
    listing = File("ld.so.preload", "".join(f"{path}\n" for path in (*after, *targets)))
    return plan._replace(
        mounts=(*plan.mounts, *mounts, Mount(listing.path, "/etc/ld.so.preload")),
        files=(*plan.files, listing),
        preloads=targets,
    )


def enforcement(paths: Mapping[str, str] | None, limits_cores: bool) -> Enforcement:
    holder = PRELOAD if paths else NONE
    return Enforcement(holder, holder if limits_cores else NONE)


def lacking(manufacturer: str, library: str) -> str:
    return f"only {library} enforces this cap; pass --preload-library {manufacturer}=PATH"

"""The cards of all backends as one list."""

from __future__ import annotations

from accelscope.sampling.backend import BackendWatch, Sighting
from accelscope.vendors.catalog import NVIDIA

Seen = tuple[BackendWatch, Sighting]


def merged(seen: list[Seen]) -> list[Seen]:
    return _numbered_apart(_each_card_once(seen))


def _numbered_apart(seen: list[Seen]) -> list[Seen]:
    """A maker's other DRM devices, such as an NPU, come after those that its own tool counts."""
    taken = {watch.name: 0 for watch, _ in seen if watch.vendor}
    for watch, sighting in seen:
        if watch.vendor:
            taken[watch.name] = max(taken[watch.name], sighting.identity["index"] + 1)
    numbered = []
    for watch, sighting in seen:
        identity = sighting.identity
        if not watch.vendor and identity.get("manufacturer") in taken:
            index = identity["index"] + taken[identity["manufacturer"]]
            sighting = sighting._replace(identity=identity | {"index": index})
        numbered.append((watch, sighting))
    return numbered


def _precedence(one: Seen) -> tuple[bool, ...]:
    """A reading beats a fault. Other makers ship libraries under NVIDIA's name, so theirs win."""
    watch, sighting = one
    return sighting.reading.fault is not None, watch.vendor is None, watch.vendor is NVIDIA


def _each_card_once(seen: list[Seen]) -> list[Seen]:
    holders: dict[str, Seen] = {}
    dropped = set()
    for watch, sighting in sorted(seen, key=_precedence):
        for key in ("id", "bus_address"):
            if isinstance(mark := sighting.identity.get(key), str):
                other_watch, other = holders.setdefault(mark, (watch, sighting))
                # One library may list several dies at one address. Those stay.
                is_outdated = key == "id" and sighting.reading.fault is not None
                if other is not sighting and (other_watch is not watch or is_outdated):
                    dropped.add(id(sighting))
    return [(watch, sighting) for watch, sighting in seen if id(sighting) not in dropped]

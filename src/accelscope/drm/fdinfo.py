"""Parses /proc/PID/fdinfo/FD of a DRM client (Documentation/gpu/drm-usage-stats.rst)."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from accelscope.host.pci import normal_address

Units = Mapping[str, int]

_BARE: Units = {"": 1}
_TIME: Units = {"ns": 1}
_FREQUENCY: Units = {"": 1, "Hz": 1, "KHz": 10**3, "MHz": 10**6}
_SIZE: Units = {"": 1, "KiB": 2**10, "MiB": 2**20}
_UNITS = {
    # Names may hold dashes, so the longer of two prefixes must come first.
    "engine-capacity": _BARE,
    "engine": _TIME,
    "total-cycles": _BARE,
    "cycles": _BARE,
    "maxfreq": _FREQUENCY,
    **dict.fromkeys(("total", "memory", "resident", "shared", "active", "purgeable"), _SIZE),
}
_KEY = re.compile(f"drm-({'|'.join(_UNITS)})-(.+)")
_VALUE = re.compile(r"([0-9]{1,20})[ \t]*([A-Za-z]*)")
_DEDICATED = re.compile(r"vram[0-9]*|local[0-9]+")
_SHARED_WITH_HOST = re.compile(r"memory|system[0-9]*|gtt")


class Counters(NamedTuple):
    """One client's cumulative usage counters, by engine."""

    busy_ns: Mapping[str, int]
    cycles: Mapping[str, int]
    total_cycles: Mapping[str, int]
    max_hertz: Mapping[str, int]
    capacity: Mapping[str, int]
    timed: frozenset[str]  # Engines that have a `drm-engine-*` line, even a malformed one.


class Fdinfo(NamedTuple):
    """The DRM keys of one fdinfo file."""

    driver: str | None
    pci_address: str | None
    client_id: int | None
    counters: Counters
    region_bytes: Mapping[str, int]
    has_own_memory: bool  # The file names a region of dedicated memory, even an empty one.


def parse(text: str) -> Fdinfo:
    """Parses an fdinfo file. A malformed line is skipped, and does not affect the other lines."""
    plain: dict[str, str] = {}
    tables: dict[str, dict[str, int]] = {kind: {} for kind in _UNITS}
    timed = set()
    has_own_memory = False
    for line in text.split("\n"):
        key, colon, value = line.partition(":")
        if not (colon and key.startswith("drm-")):
            continue
        value = value.strip(" \t\r")
        if not (found := _KEY.fullmatch(key)):
            plain[key] = value
            continue
        kind, name = found.groups()
        if not name.isprintable() or "\ufffd" in name:
            continue
        if kind == "engine":
            timed.add(name)
        elif _UNITS[kind] is _SIZE and _DEDICATED.fullmatch(name):
            has_own_memory = True
        if (number := quantity(value, _UNITS[kind])) is not None:
            tables[kind][name] = number
    return Fdinfo(
        plain.get("drm-driver"),
        normal_address(plain.get("drm-pdev", "")),
        quantity(plain.get("drm-client-id", "")),
        Counters(
            tables["engine"],
            tables["cycles"],
            tables["total-cycles"],
            tables["maxfreq"],
            tables["engine-capacity"],
            frozenset(timed),
        ),
        tables["total"] | tables["memory"] | tables["resident"],
        has_own_memory,
    )


def quantity(text: str, units: Units = _BARE) -> int | None:
    """Parses an unsigned integer and its unit. Returns None if it is malformed or out of range."""
    found = _VALUE.fullmatch(text)
    if not found or found[2] not in units:
        return None
    number = int(found[1]) * units[found[2]]
    # A size with its top bit set is a count that fell below zero.
    return number if number < (2**63 if units is _SIZE else 2**64) else None


def memory_bytes(info: Fdinfo, is_apu: bool) -> int | None:
    """Adds up the client's use of the device's working memory, whether dedicated or shared."""

    def counts(region: str) -> bool:
        if is_apu:  # An APU's "vram" is a small carve-out, and large buffers are in gtt.
            return region in ("vram", "gtt")
        return bool((_DEDICATED if info.has_own_memory else _SHARED_WITH_HOST).fullmatch(region))

    sizes = [size for region, size in info.region_bytes.items() if counts(region)]
    return sum(sizes) if sizes else None

"""Defines a request for a slice, and validates it before it reaches a path or a file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from accelscope.model.absent import Absent
from accelscope.model.plan import CardRef, SliceError
from accelscope.model.snapshot import Accelerator, label_of

if TYPE_CHECKING:
    from accelscope.slicing.capacity import Use

USER, PREFLIGHT, DEVICE_PLUGIN, DRA_DRIVER = "user", "preflight", "device-plugin", "dra-driver"
NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"  # CDI's rule, without the colon.


class SliceRequest(NamedTuple):
    """The name, card and caps of a slice to create."""

    name: str
    card: CardRef
    memory_bytes: int
    cores_percent: int | None = None
    preload_library: str | None = None
    allow_unenforced: bool = False
    holder: str = USER
    notes: Mapping[str, str] = {}
    use: Use | None = None  # The card's current use. None plans for an empty card.
    # False if nobody asked for the share of the cores, and pacing is not proven on the card.
    may_pace: bool = True


def checked_name(name: str) -> str:
    """Returns `name` if it is a valid slice name, or raises SliceError."""
    if not re.fullmatch(NAME, name):
        raise SliceError(
            f"{name[:80]!r} is no slice name: give up to 63 letters, digits, '-', '_' and '.', "
            "with a letter or digit at each end"
        )
    return name


def record_name(device_ids: Iterable[str]) -> str:
    """Names a pod's slice or card. The same ids give the same name, in any order and any run."""
    import hashlib  # It is slow to load, and a plain reading seldom needs it.

    return "k8s-" + hashlib.sha256("\n".join(sorted(set(device_ids))).encode()).hexdigest()[:16]


def checked(request: SliceRequest) -> SliceRequest:
    """Returns `request` if its name and caps are valid, or raises SliceError."""
    checked_name(request.name)
    if request.memory_bytes < 1:
        raise SliceError("a slice needs some memory")
    if request.cores_percent is not None and not 1 <= request.cores_percent <= 100:
        raise SliceError(f"{request.cores_percent}% of the cores is not from 1 to 100")
    return request


def card_of(accelerator: Accelerator) -> CardRef:
    """Returns the fields of a card that slicing needs. Raises SliceError if its size is unknown."""
    total, address = accelerator.memory_total_bytes, accelerator.bus_address
    if isinstance(total, Absent):
        raise SliceError(
            f"the memory of {label_of(accelerator)} is not known ({total.reason}: {total.detail})"
        )
    return CardRef(
        accelerator.id,
        accelerator.manufacturer,
        accelerator.index,
        address if isinstance(address, str) else None,
        total,
    )


def cards_of(accelerators: Iterable[Accelerator]) -> list[CardRef]:
    """Applies `card_of` to each card whose total memory is known."""
    return [card_of(each) for each in accelerators if isinstance(each.memory_total_bytes, int)]

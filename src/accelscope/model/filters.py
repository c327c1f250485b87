"""Narrowing a snapshot to some cards or users."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Backend, BackendState, label_of


class UnreadableDevice(LookupError):
    """No card has the name, but one that could not be read may have it. That is no typo."""


def cards_named(name: str, cards: Sequence[Accelerator]) -> list[Accelerator]:
    """By id, bus address, MANUFACTURER:INDEX or index. A bare index may name several."""
    wanted = name.strip().lower()
    return [card for card in cards if wanted in _names(card)]


def one_card(name: str, cards: Sequence[Accelerator]) -> Accelerator:
    found = cards_named(name, cards)
    if len(found) == 1:
        return found[0]
    choices = ", ".join(label_of(card) for card in found or cards)
    if found:
        raise ValueError(f"the device {name!r} is ambiguous; it may be {choices}")
    raise ValueError(f"there is no device {name!r}; this machine has {choices or 'no card'}")


def resolve_device(
    name: str, cards: Sequence[Accelerator], backends: Sequence[Backend]
) -> Accelerator:
    """The card that `--device` names. Raises ValueError for a wrong name, or UnreadableDevice."""
    try:
        return one_card(name, cards)
    except ValueError:
        if not cards_named(name, cards) and (why := _why_unnamed(name, cards, backends)):
            raise UnreadableDevice(f"the device {name!r} cannot be found: {why}") from None
        raise


def _why_unnamed(
    name: str, cards: Sequence[Accelerator], backends: Sequence[Backend]
) -> str | None:
    """Why some card may lack its name: one that is not read cannot say its id."""
    prefix = name.strip().lower().partition(":")[0]
    for backend in [b for b in backends if b.name == prefix] or backends:
        if backend.reason or (backend.state is BackendState.OK and backend.detail):
            return f"{backend.name} is {backend.state}: {backend.detail}"
    for card in cards if ":" not in name and not name.strip().isdecimal() else ():
        why = card.memory_used_bytes
        is_asleep = isinstance(why, Absent) and why.reason is Reason.SUSPENDED
        if is_asleep and card.id.startswith(card.manufacturer):
            return f"{label_of(card)} is asleep and has not said its id"
    return None


def _names(card: Accelerator) -> set[str]:
    names = {card.id.lower(), label_of(card), str(card.index)}
    if isinstance(card.bus_address, str):
        domain, _, rest = card.bus_address.partition(":")
        names |= {card.bus_address, f"{domain:0>8}:{rest}"}  # The second is nvidia-smi's form.
        if not domain.strip("0"):
            names.add(rest)
    if not isinstance(card.partitions, Absent):
        names |= {partition.id.lower() for partition in card.partitions}
    return names


def of_users(users: Collection[str], card: Accelerator) -> Accelerator:
    """A process whose user is unknown may be theirs, so it makes the list incomplete."""
    if isinstance(card.processes, Absent):
        return card
    kept = tuple(p for p in card.processes if p.user in users or str(p.uid) in users)
    gaps = (p.user for p in card.processes if isinstance(p.user, Absent))
    doubt = next(gaps, None)
    if doubt is not None:
        doubt = Absent(doubt.reason, f"a process of an unknown user is left out: {doubt.detail}")
    return replace(card, processes=kept, processes_incomplete=card.processes_incomplete or doubt)

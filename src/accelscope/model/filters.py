"""Finds the cards that `--device` names, and filters a card's processes by `--user` or `--idle`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Backend, BackendState, label_of


class UnreadableDevice(LookupError):
    """No card has the name, but a card that could not be read may. So it need not be a typo."""


def cards_named(name: str, cards: Sequence[Accelerator]) -> list[Accelerator]:
    """Returns the cards with this id, bus address, MANUFACTURER:INDEX or index.

    A bare index may match several cards.
    """
    wanted = name.strip().lower()
    return [card for card in cards if wanted in _names(card)]


def one_card(name: str, cards: Sequence[Accelerator]) -> Accelerator:
    """Returns the only card with this name. Raises ValueError if there is none, or several."""
    found = cards_named(name, cards)
    if len(found) == 1:
        return found[0]
    choices = ", ".join(label_of(card) for card in found or cards)
    if found:
        raise ValueError(f"the card {name!r} is ambiguous; it may be {choices}")
    raise ValueError(f"there is no card {name!r}; this machine has {choices or 'none'}")


def resolve_device(
    name: str, cards: Sequence[Accelerator], backends: Sequence[Backend]
) -> Accelerator:
    """Returns the card that `--device` names. Raises ValueError or UnreadableDevice."""
    try:
        return one_card(name, cards)
    except ValueError:
        if not cards_named(name, cards) and (why := _why_unnamed(name, cards, backends)):
            raise UnreadableDevice(f"the device {name!r} cannot be found: {why}") from None
        raise


def _why_unnamed(
    name: str, cards: Sequence[Accelerator], backends: Sequence[Backend]
) -> str | None:
    """Returns a reason if an unread card, whose id is therefore unknown, may have this name."""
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


def idle_for(seconds: float, card: Accelerator) -> Accelerator:
    """Returns the card with only the processes that have been idle for at least this long.

    A process that was not timed may be one of them, so it makes the list incomplete.
    """
    from accelscope.model.usage import is_idle

    if isinstance(card.processes, Absent):
        return card
    kept, incomplete = [], card.processes_incomplete
    for process in card.processes:
        if not isinstance(idle := process.idle_seconds, Absent):
            kept += [process] * (idle >= seconds)
        elif incomplete is None and is_idle(process) is not False:
            detail = f"a process whose idle time is unknown is left out: {idle.detail}"
            incomplete = Absent(idle.reason, detail)
    return replace(card, processes=tuple(kept), processes_incomplete=incomplete)


def of_users(users: Collection[str], card: Accelerator) -> Accelerator:
    """Returns the card with only these users' processes.

    A process whose user is unknown may belong to them, so it makes the list incomplete.
    """
    if isinstance(card.processes, Absent):
        return card
    kept = tuple(p for p in card.processes if p.user in users or str(p.uid) in users)
    reasons = (p.user for p in card.processes if isinstance(p.user, Absent))
    incomplete = next(reasons, None)
    if incomplete is not None:
        incomplete = Absent(
            incomplete.reason, f"a process of an unknown user is left out: {incomplete.detail}"
        )
    return replace(
        card, processes=kept, processes_incomplete=card.processes_incomplete or incomplete
    )

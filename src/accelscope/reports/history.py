"""Which reports are of one card."""

from __future__ import annotations

import re
from collections.abc import Iterable

from accelscope.reports.cards import Card, host_of
from accelscope.reports.verifying import run_of

_NVIDIA = "10de:"
_PLACEHOLDER = r"(?i)(gpu-|0x)?[-0 ]*|(0x)?f+|\[?n/?a\]?|none|null|unknown|not specified"


def histories(cards: Iterable[Card]) -> list[list[Card]]:
    """Each card's reports, the newest first. A copy of a report counts once."""
    found: list[list[Card]] = []
    by_mark: dict[object, list[list[Card]]] = {}
    for card in _newest_first(cards):
        marks = [slot_of(card), _real(card.uuid), _real(card.serial)]
        candidates = (history for mark in marks if mark for history in by_mark.get(mark, ()))
        history = next((each for each in candidates if _belongs(card, each)), None)
        if history is None:
            found.append(history := [])
            for mark in marks:
                by_mark.setdefault(mark, []).append(history)
        history.append(card)
    return sorted(found, key=lambda history: _place_order(history[0]))


def slot_of(card: Card) -> tuple[str, str]:
    return card.hostname or str(card.path.parent), card.bus_address.lower()


def has_replaced(newer: Card, older: Card) -> bool:
    """Whether another card now sits where the older was. Partitions share a slot and a serial."""
    return (
        newer.probed_at > older.probed_at
        and _is_same_machine(newer, older)
        and slot_of(newer) == slot_of(older)
        and not (_real(newer.serial) and newer.serial == older.serial)
    )


def _newest_first(cards: Iterable[Card]) -> list[Card]:
    ordered = sorted(
        cards,
        # Times are whole seconds. Of two runs in one second, the one set aside lies deeper.
        key=lambda card: (
            -card.probed_at.timestamp(),
            bool(card.report.problems),
            len(card.path.parts),
        ),
    )
    distinct: dict[object, Card] = {}
    for card in ordered:
        distinct.setdefault(card.report.digest or card.path, card)
    return [*distinct.values()]


def _belongs(card: Card, history: list[Card]) -> bool:
    """Two chips on one board share a serial, but one run never reports a card twice."""
    is_other_run = all(run_of(each.report) != run_of(card.report) for each in history)
    return is_other_run and _is_same_card(card, history[0])


def _is_same_card(one: Card, other: Card) -> bool:
    if one.pci_ids and other.pci_ids and one.pci_ids.lower() != other.pci_ids.lower():
        return False
    uuids, serials = (_agree(getattr(one, key), getattr(other, key)) for key in ("uuid", "serial"))
    if uuids is False or serials is False:
        return False
    if _is_same_machine(one, other):
        return bool(uuids or serials) or slot_of(one) == slot_of(other)
    # Some runtimes build a UUID from the model and the address, so it repeats across machines.
    return bool(serials or (uuids and (one.pci_ids or "").lower().startswith(_NVIDIA)))


def _is_same_machine(one: Card, other: Card) -> bool:
    ids = (host_of(card.report.box).get("dmi_string") for card in (one, other))
    return slot_of(one)[0] == slot_of(other)[0] and _agree(*ids) is not False


def _agree(one: str | None, other: str | None) -> bool | None:
    return _real(one) == _real(other) if _real(one) and _real(other) else None


def _real(mark: str | None) -> str | None:
    return None if mark is None or re.fullmatch(_PLACEHOLDER, mark) else mark.lower()


def _place_order(card: Card) -> tuple[object, ...]:
    """gpu-9 comes before gpu-10."""
    host, address = slot_of(card)
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(8), host), address, str(card.path)

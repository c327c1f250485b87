"""Groups appraisal reports by the physical card that they describe, across runs and hosts.

A card is recognized by its UUID, its serial, or its slot: its host and bus address.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from accelscope.model.units import when
from accelscope.reports.cards import Card, host_of
from accelscope.reports.dating import started
from accelscope.reports.evidence import failures, is_partition
from accelscope.reports.verification import Unreported, run_of

_NVIDIA = "10de:"
_PLACEHOLDER = r"(?i)(gpu-|0x)?[-0 ]*|(0x)?f+|\[?n/?a\]?|none|null|unknown|not specified"


def histories(cards: Iterable[Card]) -> list[list[Card]]:
    """Returns each card's reports, with the newest first and misdated ones last.

    Copies of a report count once.
    """
    found: list[list[Card]] = []
    by_key: dict[object, list[list[Card]]] = {}
    for card in _newest_first(cards):
        keys = [slot_of(card), _uuid_key(card), normalized_id(card.serial)]
        candidates = (history for key in keys if key for history in by_key.get(key, ()))
        history = next((each for each in candidates if _belongs(card, each)), None)
        if history is None:
            found.append(history := [])
            for key in keys:
                by_key.setdefault(key, []).append(history)
        history.append(card)
    return sorted(found, key=lambda history: _place_order(history[0]))


def slot_of(card: Card) -> tuple[str, str]:
    """Returns the card's host and bus address. A report with no host name uses its folder."""
    return card.hostname or str(card.path.parent), card.bus_address.lower()


def has_replaced(newer: Card, older: Card) -> bool:
    """Whether another device has taken the older card's slot.

    Partitions of one card share a slot and a serial, and do not replace each other.
    """
    is_same_board = normalized_id(newer.serial) and newer.serial == older.serial
    are_siblings = is_partition(newer) == is_partition(older) and (
        is_partition(newer) or is_same_board
    )
    return (
        newer.probed_at > older.probed_at
        and not newer.report.misdated
        and _is_same_machine(newer, older)
        and slot_of(newer) == slot_of(older)
        and not are_siblings
    )


def missing_reports(
    unreported: Iterable[Unreported], cards: Iterable[Card]
) -> list[tuple[Unreported, str]]:
    """Lists the devices that their host's newest run has no report of, each with a message."""
    reported = {slot_of(card): card.probed_at for card in reversed(_newest_first(cards))}
    found: dict[tuple[str, str], tuple[Unreported, str]] = {}
    for each in sorted(unreported, key=lambda each: started(each.box)):
        slot = host_of(each.box)["hostname"] or str(each.box.path.parent), each.bus_address.lower()
        if slot not in reported or (each.times_chosen > 1 and reported[slot] == started(each.box)):
            found[slot] = each, each.detail
        elif reported[slot] < started(each.box):
            found[slot] = each, f"{each.detail}; the newest is of {when(reported[slot])}"
    return [*found.values()]


def _newest_first(cards: Iterable[Card]) -> list[Card]:
    ordered = sorted(
        cards,
        # Times are whole seconds. Of two runs in one second, the earlier is in a subfolder.
        key=lambda card: (
            bool(card.report.misdated),
            -card.probed_at.timestamp(),
            bool(card.report.problems),
            len(card.path.parts),
            not failures(card),
        ),
    )
    distinct: dict[object, Card] = {}
    for card in ordered:
        distinct.setdefault(card.report.digest or card.path, card)
    return [*distinct.values()]


def _belongs(card: Card, history: list[Card]) -> bool:
    """Whether the report continues this history.

    Partitions may share every identifier, but one run never reports the same card twice.
    """
    is_other_run = all(run_of(each.report) != run_of(card.report) for each in history)
    return is_other_run and _is_same_card(card, history[0])


def _is_same_card(older: Card, newer: Card) -> bool:
    if older.pci_ids and newer.pci_ids and older.pci_ids.lower() != newer.pci_ids.lower():
        return False
    uuids, serials = (
        _agree(getattr(older, key), getattr(newer, key)) for key in ("uuid", "serial")
    )
    if uuids is False or serials is False:
        return False
    if _is_same_machine(older, newer):
        is_moved = serials and not _is_still_occupied(older, newer)
        return bool(uuids or is_moved) or slot_of(older) == slot_of(newer)
    return bool(serials or (uuids and _uuid_key(older) == _uuid_key(newer)))


def _uuid_key(card: Card) -> object:
    """Returns a key for the UUID, which includes the host unless the UUID is globally unique.

    Some runtimes build a UUID from the model and the address, so it repeats across hosts.
    """
    is_universal = has_universal_uuid(card)
    return (uuid := normalized_id(card.uuid)) and (uuid, None if is_universal else slot_of(card)[0])


def _is_still_occupied(older: Card, newer: Card) -> bool:
    """Whether the newer run still lists a device at the older report's address.

    If so, the same serial at another address is more likely the board's other chip than a move.
    """
    box = newer.report.box
    present = box.payload["present_devices"] if box and box.payload else ()
    return older.bus_address.lower() in map(str.lower, present)


def _is_same_machine(one: Card, other: Card) -> bool:
    ids = (host_of(card.report.box).get("dmi_string") for card in (one, other))
    return slot_of(one)[0] == slot_of(other)[0] and _agree(*ids) is not False


def _agree(one: str | None, other: str | None) -> bool | None:
    """Whether two identifiers are equal, or None if either is missing or a placeholder."""
    return (
        normalized_id(one) == normalized_id(other)
        if normalized_id(one) and normalized_id(other)
        else None
    )


def normalized_id(text: str | None) -> str | None:
    """Returns a serial or UUID in lower case, or None for a placeholder such as N/A."""
    return None if text is None or re.fullmatch(_PLACEHOLDER, text) else text.lower()


def has_universal_uuid(card: Card) -> bool:
    """Whether the card's UUID is known to be unique across hosts, as NVIDIA's are."""
    return (card.pci_ids or "").lower().startswith(_NVIDIA)


def _place_order(card: Card) -> tuple[object, ...]:
    host, address = slot_of(card)
    return natural_order(host), address, str(card.path)


def natural_order(host: str) -> str:
    """Returns a key that sorts gpu-9 before gpu-10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(8), host)

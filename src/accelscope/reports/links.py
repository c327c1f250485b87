"""What a card report must have in common with its box."""

from __future__ import annotations

import re

from accelscope.reports.format import Json, evidence_of


def address_of(card: Json) -> str:
    return str(card["capability"]["identity"]["bus_address"])


def file_stem(address: str) -> str:
    return f"card-{re.sub('[^0-9A-Za-z.]+', '-', address)[:100]}"


def strangers(card: Json, box: Json) -> list[str]:
    """A sentence for the card, and for each of its peers, that the box does not list."""
    present = {address.lower() for address in box["present_devices"]}
    peers = card["capability"]["interconnect"]["peers"] or ()
    named = [("the card", address_of(card)), *(("its peer", p["peer_bus_address"]) for p in peers)]
    return [
        f"{who} {address} is not among the box's present_devices"
        for who, address in named
        if address.lower() not in present
    ]


def names_chosen_devices(box: Json) -> bool:
    return isinstance(evidence_of(box).get("chosen_devices"), list)


def times_chosen(address: str, box: Json) -> int:
    """How many reports of this address the run set out to write: one for each partition."""
    chosen = evidence_of(box).get("chosen_devices")
    listed = chosen if isinstance(chosen, list) else []
    return sum(str(each).lower() == address.lower() for each in listed)

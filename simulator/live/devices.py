"""Which cards a starting runtime finds, and the slice that it is in on each."""

from __future__ import annotations

import contextlib
from pathlib import Path

from simulator.live.books import IGNORED, NOT_LOADED, Seat
from simulator.live.clients import Client
from simulator.live.driver import Driver, NoDevice


def seats_for(client: Client, driver: Driver) -> list[Seat]:
    container = client.container()
    present = [index for index in driver.order(client) if not driver.cards[index].get("lost")]
    if container:
        present = [i for i in present if all(driver.can_open(client, n) for n in driver.needs(i))]
    name = Path(f"/proc/{client.pid}/comm").read_text(errors="replace").rstrip("\n")
    # Where nothing is preloaded, a library that is not loaded leaves the injection ignored.
    is_ignored = driver.has(IGNORED) or (driver.has(NOT_LOADED) and not driver.preloads)
    seats = []
    for ordinal, index in enumerate(_chosen(client, driver, present)):
        with contextlib.suppress(NoDevice):
            limits = None if is_ignored else driver.slice_of(client, index, ordinal)
            seats.append(Seat(client, index, container, limits, name))
    return seats


def hold_nodes(seats: list[Seat], driver: Driver, root: Path) -> None:
    for node in dict.fromkeys(node for seat in seats for node in driver.needs(seat.card)):
        seats[0].client.hold(node if seats[0].container else f"{root}{node}")


def _chosen(client: Client, driver: Driver, cards: list[int]) -> list[int]:
    """Each variable picks among what the one before left. A bad entry ends its list."""
    for variable in driver.variables:
        if (text := client.getenv(variable)) is None:
            continue
        earlier, cards = cards, []
        for word in map(str.strip, text.split(",")):
            if word.isdecimal():
                found = earlier[int(word) :][:1]
            elif driver.id_prefix and word.startswith(driver.id_prefix):
                found = [i for i in earlier if (driver.cards[i]["uuid"] or "").startswith(word)]
            else:
                found = []
            if len(found) != 1 or found[0] in cards:
                break
            cards += found
    return cards

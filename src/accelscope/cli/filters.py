"""--manufacturer, --device and --user."""

from __future__ import annotations

from dataclasses import replace

from accelscope.cli.errors import Failed, WrongUsage
from accelscope.cli.options import Options, Parser
from accelscope.model.selection import cards_named, of_users, one_card
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.vendors.catalog import MANUFACTURERS


def declare_filters(parser: Parser) -> None:
    parser.values("--manufacturer", "NAME", "only this maker's cards, such as nvidia or intel")
    parser.values("--device", "D", "only this card: an id, a bus address, MAKER:INDEX or INDEX")
    parser.values("--user", "NAME", "only this user's processes, by name or uid")


class Filter:
    def __init__(self, options: Options, is_strict: bool = True) -> None:
        self.manufacturers: tuple[str, ...] = tuple(name.lower() for name in options.manufacturer)
        self._devices: tuple[str, ...] = options.device
        self._users: tuple[str, ...] = options.user
        named = {"manufacturer": self.manufacturers, "device": self._devices, "user": self._users}
        self.flags = " ".join(
            f"--{flag} {','.join(names)}" for flag, names in named.items() if names
        )
        self._is_checked = not is_strict

    def __call__(self, snapshot: Snapshot) -> Snapshot:
        """The first snapshot must have the cards that were named. Later, one may come and go."""
        cards = list(snapshot.accelerators)
        known = sorted({*MANUFACTURERS, *(card.manufacturer for card in cards)})
        if self.manufacturers:
            cards = [card for card in cards if card.manufacturer in self.manufacturers]
        if not self._is_checked:
            self._is_checked = True
            for name in self.manufacturers:
                if name not in known:
                    raise WrongUsage(f"--manufacturer: {name!r} is not one of {', '.join(known)}")
            try:
                for name in self._devices:
                    one_card(name, cards)
            except ValueError as error:
                raise self._blamed(snapshot, cards, f"--device: {error}") from None
        if self._devices:
            chosen = {id(card) for name in self._devices for card in cards_named(name, cards)}
            cards = [card for card in cards if id(card) in chosen]
        if self._users:
            cards = [of_users(self._users, card) for card in cards]
        return replace(snapshot, accelerators=tuple(cards))

    def _blamed(self, snapshot: Snapshot, cards: list[Accelerator], message: str) -> Exception:
        """A card that cannot be read cannot say its id, and that is no fault of the user's."""
        is_missing = any(not cards_named(name, cards) for name in self._devices)
        for backend in snapshot.backends if is_missing else ():
            if backend.reason:
                return Failed(f"{message}. {backend.name} is {backend.state}: {backend.detail}")
        return WrongUsage(message)

"""--manufacturer, --device and --user."""

from __future__ import annotations

from dataclasses import replace

from accelscope.cli.errors import Failed, WrongUsage
from accelscope.cli.options import Options, Parser
from accelscope.model.absent import Reason
from accelscope.model.selection import cards_named, of_users, one_card
from accelscope.model.snapshot import Accelerator, BackendState, Snapshot
from accelscope.vendors.catalog import MANUFACTURERS

_UNANSWERED = (Reason.TIMED_OUT, Reason.STALE, Reason.NOT_REQUESTED)


def declare_filters(parser: Parser) -> None:
    parser.values("--manufacturer", "NAME", "only this maker's cards, such as nvidia or intel")
    parser.values("--device", "D", "only this card: an id, a bus address, MAKER:INDEX or INDEX")
    parser.values("--user", "NAME", "only this user's processes, by name or uid")


class Filter:
    def __init__(self, options: Options, is_strict: bool = True, can_wait: bool = False) -> None:
        """With `can_wait`, more snapshots follow, so a named card may answer in a later one."""
        self.manufacturers: tuple[str, ...] = tuple(name.lower() for name in options.manufacturer)
        self._devices: tuple[str, ...] = options.device
        self._users: tuple[str, ...] = options.user
        named = {"manufacturer": self.manufacturers, "device": self._devices, "user": self._users}
        self.flags = " ".join(
            f"--{flag} {','.join(names)}" for flag, names in named.items() if names
        )
        self._is_strict = is_strict
        self._can_wait = can_wait
        self._is_checked = not is_strict
        self._found: set[str] = set()
        self._followed: dict[tuple[str, str], list[Accelerator]] = {}

    def __call__(self, snapshot: Snapshot) -> Snapshot:
        """The cards that were named must be there at the start. Later, one may come and go."""
        cards = list(snapshot.accelerators)
        known = sorted({*MANUFACTURERS, *(card.manufacturer for card in cards)})
        if self.manufacturers:
            cards = [card for card in cards if card.manufacturer in self.manufacturers]
        if not self._is_checked:
            self._is_checked = True
            for name in self.manufacturers:
                if name not in known:
                    raise WrongUsage(f"--manufacturer: {name!r} is not one of {', '.join(known)}")
        if self._devices:
            if self._is_strict:
                self._check_devices(snapshot, cards)
            chosen = {id(c) for name in self._devices for c in self._follow(name, snapshot, cards)}
            cards = [card for card in cards if id(card) in chosen]
        if self._users:
            cards = [of_users(self._users, card) for card in cards]
        return replace(snapshot, accelerators=tuple(cards))

    def _check_devices(self, snapshot: Snapshot, cards: list[Accelerator]) -> None:
        may_come = self._can_wait and any(b.reason in _UNANSWERED for b in snapshot.backends)
        for name in self._devices:
            if name in self._found or (may_come and not cards_named(name, cards)):
                continue
            try:
                one_card(name, cards)
            except ValueError as error:
                raise self._blamed(snapshot, cards, f"--device: {error}") from None
            self._found.add(name)

    def _follow(self, name: str, snapshot: Snapshot, cards: list[Accelerator]) -> list[Accelerator]:
        """A name is resolved once on each node, since losing a card renumbers the others."""
        key = ("" if self._is_strict else snapshot.node, name)
        if key in self._followed:
            return [card for old in self._followed[key] for card in _same_card(old, cards)]
        named = cards_named(name, cards)
        if named and all(_can_be_followed(card, snapshot) for card in named):
            self._followed[key] = named
        return named

    def _blamed(self, snapshot: Snapshot, cards: list[Accelerator], message: str) -> Exception:
        """A card that cannot be read cannot say its id, and that is no fault of the user's."""
        is_missing = any(not cards_named(name, cards) for name in self._devices)
        for backend in snapshot.backends if is_missing else ():
            if backend.reason:
                return Failed(f"{message}. {backend.name} is {backend.state}: {backend.detail}")
        return WrongUsage(message)


def _can_be_followed(card: Accelerator, snapshot: Snapshot) -> bool:
    """Not while its id is made of its index, or its index is a guess from the order of the bus."""
    if card.id == f"{card.manufacturer}-{card.bus_address}":
        failed = (b.name for b in snapshot.backends if b.state is BackendState.FAILED)
        return card.manufacturer not in failed
    return card.id != f"{card.manufacturer}-{card.index}"


def _same_card(old: Accelerator, cards: list[Accelerator]) -> list[Accelerator]:
    """A card that cannot be read may have only its address."""
    by_id = [card for card in cards if card.id == old.id]
    if by_id or not isinstance(old.bus_address, str):
        return by_id
    return [card for card in cards if card.bus_address == old.bus_address]

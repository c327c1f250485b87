"""Declares --manufacturer, --device and --user, and applies them and --idle to snapshots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from accelscope.cli.options import Options, Parser
from accelscope.cli.output import Failed, WrongUsage
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.filters import (
    UnreadableDevice,
    cards_named,
    idle_for,
    of_users,
    resolve_device,
)
from accelscope.model.snapshot import Accelerator, BackendState, Snapshot
from accelscope.vendors.catalog import MANUFACTURERS

_UNANSWERED = (Reason.TIMED_OUT, Reason.STALE, Reason.NOT_REQUESTED)


def declare_card_filters(parser: Parser) -> None:
    parser.heading("filters (each can be repeated, or take a list with commas)")
    meaning = "include only this vendor's cards, such as nvidia or amd"
    parser.values("--manufacturer", "VENDOR", meaning, also="--vendor")
    parser.values(
        "--device", "CARD", "include only this card: an id, a bus address, VENDOR:INDEX or an index"
    )


def declare_filters(parser: Parser) -> None:
    declare_card_filters(parser)
    parser.values("--user", "USER", "include only this user's processes; give a name or a uid")


class Filter:
    """A callable that reduces a snapshot to the cards and processes that the flags name."""

    def __init__(self, options: Options, is_strict: bool = True, can_wait: bool = False) -> None:
        """Reads the flags.

        With `is_strict`, a name that matches nothing is an error. `can_wait` says that more
        snapshots will follow, so a named card may still appear in a later one.
        """
        self.manufacturers: tuple[str, ...] = tuple(name.lower() for name in options.manufacturer)
        self._devices: tuple[str, ...] = options.device
        self._users: tuple[str, ...] = options.user
        named = {"manufacturer": self.manufacturers, "device": self._devices, "user": self._users}
        self.flags = " ".join(
            f"--{flag} {','.join(names)}" for flag, names in named.items() if names
        )
        self.idle: float | None = getattr(options, "idle", None)
        if self.idle:
            from accelscope.model.times import duration_flag

            self.flags = f"{self.flags} --idle {duration_flag(self.idle)}".lstrip()
        self._host = Host(options.host_root)
        self._is_strict = is_strict
        self._can_wait = can_wait
        self._is_checked = not is_strict
        self._found: set[str] = set()
        self._followed: dict[tuple[str, str], list[Accelerator]] = {}

    def __call__(self, snapshot: Snapshot) -> Snapshot:
        """Filters a snapshot. A named card must exist at first, but may come and go later."""
        cards = list(snapshot.accelerators)
        known = sorted({*MANUFACTURERS, *(card.manufacturer for card in cards)})
        if self.manufacturers:
            cards = [card for card in cards if card.manufacturer in self.manufacturers]
        if not self._is_checked:
            self._is_checked = True
            for name in self.manufacturers:
                if name not in known:
                    raise WrongUsage(f"--manufacturer: {name!r} is not one of {', '.join(known)}")
            if self._users:
                self._check_users(snapshot)
        if self._devices:
            if self._is_strict:
                self._check_devices(snapshot, cards)
            chosen = {id(c) for name in self._devices for c in self._follow(name, snapshot, cards)}
            cards = [card for card in cards if id(card) in chosen]
        if self._users:
            cards = [of_users(self._users, card) for card in cards]
        if self.idle:
            cards = [idle_for(self.idle, card) for card in cards]
        ancestors = snapshot.ancestors
        if self._users or self.idle or len(cards) < len(snapshot.accelerators):
            from accelscope.model.ancestry import ancestors_for_cards

            ancestors = ancestors_for_cards(cards, ancestors)
        return replace(snapshot, accelerators=tuple(cards), ancestors=ancestors)

    def _check_devices(self, snapshot: Snapshot, cards: list[Accelerator]) -> None:
        may_come = self._can_wait and any(b.reason in _UNANSWERED for b in snapshot.backends)
        for name in self._devices:
            if name in self._found or (may_come and not cards_named(name, cards)):
                continue
            device_of(name, cards, snapshot)
            self._found.add(name)

    def _follow(self, name: str, snapshot: Snapshot, cards: list[Accelerator]) -> list[Accelerator]:
        """Resolves a name once per node and tracks that card, since a lost card shifts indexes."""
        key = ("" if self._is_strict else snapshot.node, name)
        if key in self._followed:
            return [card for old in self._followed[key] for card in _same_card(old, cards)]
        named = cards_named(name, cards)
        if named and all(_can_be_followed(card, snapshot) for card in named):
            self._followed[key] = named
        return named

    def _check_users(self, snapshot: Snapshot) -> None:
        """Rejects an unknown user, since a typo would look like a user with no processes."""
        if self._can_wait and snapshot.source != "live":
            return  # The user may appear later in a recording from another machine.
        from accelscope.attribution.users import has_account

        lists = (card.processes for card in snapshot.accelerators)
        seen = {p.user for listed in lists if not isinstance(listed, Absent) for p in listed}
        for name in self._users:
            if not (name.isdecimal() or name in seen or has_account(self._host, name)):
                raise WrongUsage(f"--user: no such user: {name!r}")


def device_of(name: str, cards: Sequence[Accelerator], snapshot: Snapshot) -> Accelerator:
    """Resolves `--device` among `cards`, and raises the error that has the right exit status."""
    try:
        return resolve_device(name, cards, snapshot.backends)
    except UnreadableDevice as error:
        raise Failed(f"--device: {error}") from None
    except ValueError as error:
        raise WrongUsage(f"--device: {error}") from None


def _can_be_followed(card: Accelerator, snapshot: Snapshot) -> bool:
    """Whether the card's identity is stable enough to track.

    It is not if its id is made from its index, or if its backend failed and its index is only a
    guess from the bus order.
    """
    if card.id == f"{card.manufacturer}-{card.bus_address}":
        failed = (b.name for b in snapshot.backends if b.state is BackendState.FAILED)
        return card.manufacturer not in failed
    return card.id != f"{card.manufacturer}-{card.index}"


def _same_card(old: Accelerator, cards: list[Accelerator]) -> list[Accelerator]:
    """Finds a card again by id, or by bus address, which is all that an unreadable card has."""
    by_id = [card for card in cards if card.id == old.id]
    if by_id or not isinstance(old.bus_address, str):
        return by_id
    return [card for card in cards if card.bus_address == old.bus_address]

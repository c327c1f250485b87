"""A vendor's part in a live machine: `DRIVER` in its driver.py is a subclass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from simulator.live.books import FAULTS, Seat, Slice
from simulator.live.clients import Client
from simulator.schema import Json
from simulator.tree import Tree, device_number
from simulator.vendor import Library

MIB = 1 << 20

Answer = tuple[int | str | bytes, ...]


class NoDevice(Exception):
    """The runtime starts, and does not find this card."""


class Driver:
    """One for each machine. It keeps what a real driver would: settings, slices and users."""

    runtimes: Sequence[Library] = ()
    preloads: Sequence[Library] = ()
    # Folders of the host tree, and the libraries in each by soname. {triplet} is the machine's.
    installed: dict[str, Sequence[str]] = {}
    # The runtime comes with the driver, and not with a container's image.
    runtime_is_injected = False
    # A tool whose output inside a container differs from that on the host.
    tool_name: str | None = None
    # Picks cards, by number or by id, among those whose nodes the process has.
    variables: Sequence[str] = ()
    id_prefix: str | None = None
    # A driver that holds slices adds NO_RECLAIM.
    faults: Sequence[str] = FAULTS
    # The card key for memory that no process can have.
    reserve = "memory_reserved_bytes"

    def __init__(self) -> None:
        self.section: Json = {}
        self.seats: list[Seat] = []
        self._settings: dict[tuple[int, str], Any] = {}

    @property
    def cards(self) -> list[Json]:
        return self.section["cards"]

    def has(self, fault: str) -> bool:
        return fault in self.section["slice_faults"]

    def setting(self, index: int, key: str) -> Any:
        """A card's key, unless the driver has been told otherwise since."""
        return self._settings.get((index, key), self.cards[index][key])

    def set(self, index: int, key: str, value: object) -> None:
        self._settings[index, key] = value

    def users(self, index: int, key: object = None) -> list[Seat]:
        """Those with a context on a card, or in one of its slices."""
        on_card = [seat for seat in self.seats if seat.card == index and seat.has_context]
        return [seat for seat in on_card if key in (None, seat.key)]

    def needs(self, index: int) -> list[str]:
        """The nodes without which a runtime does not find this card."""
        raise NotImplementedError

    def other_nodes(self) -> list[str]:
        return []

    def number(self, node: str) -> int:
        return device_number(node)

    def can_open(self, client: Client, node: str) -> bool:
        return client.may_open(node, self.number(node))

    def order(self, client: Client) -> list[int]:
        """The cards as the runtime numbers them."""
        return list(range(len(self.cards)))

    def slice_of(self, client: Client, index: int, ordinal: int) -> Slice | None:
        """What the process's surroundings say. May raise NoDevice."""
        return None

    def admits(self, seat: Seat) -> bool:
        """Whether this process may have a context, beside the card's other users."""
        return True

    def row(self, seat: Seat) -> Json:
        """More keys for a live process, as a scenario would give them."""
        return {}

    def figures(self, index: int) -> Json:
        """More keys for a card, for the vendor's state(), files() and tools()."""
        return {}

    def files(self) -> Tree:
        """More of the host tree, by absolute path."""
        return {}

    def tool(self, seats: list[Seat]) -> str | None:
        """What `tool_name` prints in a container with these cards. None: as on the host."""
        return None

    def programs(self, folder: Path) -> Tree:
        """More of the machine's `folder`, by relative path."""
        return {}

    def knobs(self) -> dict[str, Callable[[str], object]]:
        """Those of `files` that take writes, in the order in which they are used."""
        return {}

    def slices(self) -> list[Json]:
        """Those that the driver holds, whether or not a process is in them."""
        return []

    def manage(self, verb: str, words: list[str]) -> Answer:
        """A request from the monitoring library, which is answered by the method `on_VERB`."""
        answer: Answer = getattr(self, f"on_{verb}")(*words)
        return answer

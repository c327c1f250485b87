"""What a vendor's folder tells the simulator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from simulator.schema import Json
from simulator.tree import Tree


@dataclass(frozen=True)
class Library:
    soname: str
    sources: Sequence[Path]
    aliases: Sequence[str] = ()
    missing: Sequence[str] = ()
    # Relative to the machine's folder: "lib" is on the loader's path, "root/..." is not.
    folder: str = "lib"
    # Sonames that the loader must find before it maps this library.
    needs: Sequence[str] = ()
    # Files that the sources include from another folder.
    includes: Sequence[Path] = ()
    # Without it there are no state, faults or call log.
    has_core: bool = True


class Vendor:
    """Override what applies. `section` is the vendor's part of the scenario, defaults filled in."""

    pci_vendor: int
    pci_device: int
    pci_class: int
    kernel_driver: str
    # Keys and defaults, beyond the common ones, of the section and of a process on a card.
    options: Json = {}
    process: Json = {}

    def card(self, index: int) -> Json:
        """Keys and defaults of a card, beyond the common ones."""
        return {}

    def complete(self, section: Json, where: str) -> None:
        """Check and fill what is nested deeper. Completing twice must change nothing."""

    def libraries(self, section: Json) -> list[Library]:
        return []

    def state(self, section: Json) -> Json:
        """What the libraries read through sim.h."""
        return section

    def nodes(self, card: Json) -> list[str]:
        """The device nodes that a process on this card holds open."""
        return []

    def files(self, section: Json) -> Tree:
        """More of the host tree, by absolute path."""
        return {}

    def tools(self, section: Json) -> dict[str, str]:
        """Scripts to put on PATH, by name. They are rewritten on every update."""
        return {}

"""rocm-smi's lines like `GPU[0] : PCI Bus: 0000:26:00.0`, which hy-smi copies."""

from __future__ import annotations

import re

from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent
from accelscope.model.units import MIB
from accelscope.vendors.smi.cells import lines_of, name_of, percent_of, size_of
from accelscope.vendors.smi.listing import NOT_PRINTED, Ask, ListedCard, Size, not_understood

_LINE = re.compile(r"(?:GPU|HCU|DCU)\[([0-9]{1,4})\]\s*: *([^:]*):(.*)")


def keyed_cards(ask: Ask, with_names: bool) -> list[ListedCard] | Absent:
    """What a comparison can do without is asked apart, so that its refusal costs nothing else."""
    text = ask("--showbus", "--showmeminfo", "vram")
    if isinstance(text, Absent):
        return text
    extra = ask("--showuse", *["--showproductname"] * with_names)
    by_card: dict[str, dict[str, str]] = {}
    for line in lines_of(text if isinstance(extra, Absent) else f"{text}\n{extra}"):
        if found := _LINE.fullmatch(line):
            key = re.sub("^(hcu|dcu) ", "gpu ", found[2].strip().lower())
            by_card.setdefault(found[1], {})[key] = found[3].strip()
    cards = [_card(number, values) for number, values in by_card.items()]
    if not cards or any(card.bus_address is None for card in cards):
        return not_understood("a card has no bus address" if cards else "no line names a card")
    return cards


def _card(number: str, values: dict[str, str]) -> ListedCard:
    return ListedCard(
        number,
        normal_address(values.get("pci bus", "").partition(" ")[0]),  # A serial may follow it.
        name=name_of(values["card series"]) if "card series" in values else NOT_PRINTED,
        memory_total=_size(values, "vram total memory"),
        memory_used=_size(values, "vram total used memory"),
        cores_percent=percent_of(values.get("gpu use (%)", "N/A")),
    )


def _size(values: dict[str, str], key: str) -> Size | Absent:
    for suffix, unit in (("b", 1), ("mib", MIB)):
        if (text := values.get(f"{key} ({suffix})")) is not None:
            return size_of(text, unit)
    return not_understood(f"no line gives the {key} in B or MiB")

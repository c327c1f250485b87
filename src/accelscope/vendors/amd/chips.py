"""Tells families of AMD chips apart by PCI device id (amdgpu_drv.c and pci.ids)."""

from __future__ import annotations

_VEGA = (range(0x66A0, 0x66B0), range(0x6860, 0x6880), range(0x69A0, 0x69B0))
_NAVI_AND_INSTINCT = range(0x7310, 0x8000)
_INSTINCT = (range(0x7388, 0x7391), range(0x7408, 0x7411), range(0x74A0, 0x74C0))


def has_pcie_switch(device_id: int | None) -> bool:
    """Tells whether the card has a built-in PCIe switch, as every discrete chip since Vega does."""
    return device_id is not None and any(device_id in ids for ids in (*_VEGA, _NAVI_AND_INSTINCT))


def is_instinct(device_id: int | None) -> bool:
    """Tells whether the chip is an Instinct, from the MI100 to the MI325."""
    return device_id is not None and any(device_id in ids for ids in _INSTINCT)

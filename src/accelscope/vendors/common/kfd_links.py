"""Reads which cards XGMI joins, from the `io_links` of KFD's topology. It reads only sysfs."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, driver_name
from accelscope.model.plan import CardRef
from accelscope.vendors.common import kfd

_XGMI = 11  # CRAT_IOLINK_TYPE_XGMI, in amdkfd/kfd_crat.h.


def far_ends(host: Host, cards: Sequence[CardRef]) -> dict[str, list[str]]:
    """Returns, by card id, the bus address of each other card that it is linked to."""
    topology = kfd.read_topology(host, {})
    addresses = {
        node.folder: address
        for address in filter(None, (card.bus_address for card in cards))
        for node in kfd.nodes_of(host, topology, address, driver_name(host, f"{DEVICES}/{address}"))
    }
    linked: dict[str | None, set[str]] = {}
    for folder, address in addresses.items():
        for name in host.names(f"{folder}/io_links"):
            text = host.text(f"{folder}/io_links/{name}/properties")
            link = kfd.parse_properties(text) if isinstance(text, str) else {}
            other = addresses.get(f"{kfd.NODES}/{link.get('node_to')}", address)
            if link.get("type") == _XGMI and other != address:  # Partitions are linked too.
                linked.setdefault(address, set()).add(other)
    return {card.id: sorted(linked.get(card.bus_address, ())) for card in cards}

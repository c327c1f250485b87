"""From the scenario's cards to MTML's devices, among which MPC instances count too."""

from __future__ import annotations

import re
import zlib

from simulator.schema import AUTO, Json

MAX_DEVICES = 128
ENGINES = ("2D", "TA", "3D", "CMP", "TRANSFER")

_PLAIN, _PARENT, _INSTANCE = 0, 1, 2
_FIRST_INSTANCE_MINOR = 64
_LINK = ("pcie_max_width", "pcie_width", "pcie_max_generation", "pcie_generation")


def devices(section: Json) -> list[Json]:
    """In the library's order: each card, and then its instances."""
    found: list[Json] = []
    for number, card in enumerate(section["cards"]):
        instances, parent = card["mpc_instances"], None
        whole = {**card, "card": number, **_totals(card, card["processes"])}
        if not instances:
            found.append(whole | {"mpc_type": _PLAIN})
        elif card["mpc_parent_visible"]:
            parent = len(found)
            children = [parent + 1 + position for position in range(len(instances))]
            found.append(whole | {"mpc_type": _PARENT, "children": children, "processes": []})
        for position, instance in enumerate(instances):
            inside = [each for each in card["processes"] if each["mpc_instance"] == position]
            own = {"mpc_type": _INSTANCE, "parent": parent, "processes": inside}
            own["minor"] = _FIRST_INSTANCE_MINOR + len(found)
            found.append(whole | instance | own | _totals(card | instance, inside))
    return found


def _totals(holder: Json, processes: list[Json]) -> Json:
    used, busy = holder["memory_used_bytes"], holder["utilization_percent"]
    if used == AUTO:
        held = sum(process["memory_bytes"] or 0 for process in processes)
        used = min(held, holder["memory_total_bytes"] or 0)
    if busy == AUTO:
        busy = min(100, sum(process["sm_percent"] or 0 for process in processes))
    return {"memory_used_bytes": used, "utilization_percent": busy}


def library_state(section: Json) -> Json:
    listed = devices(section)
    shape = [[each["profile"] for each in card["mpc_instances"]] for card in section["cards"]]
    return {
        "driver_version": section["driver_version"],
        # When it changes, every object that the library gave out is void.
        "mpc_layout": zlib.crc32(repr([each for each in enumerate(shape) if each[1]]).encode()),
        "devices": [_device(device) for device in listed],
    }


def _device(device: Json) -> Json:
    place = [int(part, 16) for part in re.split("[:.]", device["address"])]
    ids = device["pci_device"] << 16 | device["pci_vendor"]
    return {
        **{
            key: value for key, value in device.items() if key not in ("processes", "mpc_instances")
        },
        "path": f"/dev/mtgpu.{device['minor']}",
        "pci": [*place, ids, *(device[key] or 0 for key in _LINK)],
        "fans": int(device["fan_percent"] is not None or device["fan_rpm"] is not None),
        "cores": 7680,
    }

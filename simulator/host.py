"""The host tree: sysfs, /etc and /proc as the scenario describes them."""

from __future__ import annotations

import os
import pwd

from simulator import procfs, vendors
from simulator.live import pids
from simulator.scenario import sections
from simulator.schema import Json, ScenarioError
from simulator.tree import Folder, Link, Tree


def host_tree(scenario: Json, boot_time: int, boot_id: str, more: Tree) -> Tree:
    """The scenario's own files and links come last, and so outrank `more`."""
    tree: Tree = {
        "/etc/hostname": f"{scenario['hostname']}\n",
        "/etc/passwd": _passwd(scenario),
        "/sys/bus/pci/devices": Folder(),
    }
    if scenario["live"]:
        tree.update(pids.fixed(boot_id))
    elif scenario["proc"] == "real":
        tree["/proc"] = Link("/proc")
    else:
        tree.update(procfs.described(scenario, boot_time))
    for name, section in sections(scenario):
        for card in section["cards"]:
            if card["in_sysfs"]:
                tree.update(_pci_entry(card))
        tree.update(vendors.find(name).files(section))
    tree.update(more)
    for key in ("files", "links"):
        for path, text in scenario[key].items():
            if not path.startswith("/") or not isinstance(text, str | None):
                raise ScenarioError(f"{key}: {path!r} must be absolute, and hold text or null")
            if text is None:
                tree.pop(path, None)
            else:
                tree[path] = text if key == "files" else Link(text)
    return tree


def _passwd(scenario: Json) -> str:
    users = dict(scenario["users"])
    if scenario["proc"] == "real":
        # The sleepers run as we do, and should bear the name that `ps` gives them.
        ours = {user.pw_name: user.pw_uid for user in pwd.getpwall() if user.pw_uid == os.getuid()}
        users = {name: uid for name, uid in users.items() if uid != os.getuid()} | ours
    return "".join(f"{name}:x:{uid}:{uid}::/home/{name}:/bin/sh\n" for name, uid in users.items())


def _pci_entry(card: Json) -> Tree:
    folder = f"/sys/bus/pci/devices/{card['address']}"
    driver = card["kernel_driver"]
    uevent = [f"DRIVER={driver}"] if driver else []
    uevent.append(f"PCI_ID={card['pci_vendor']:04X}:{card['pci_device']:04X}")
    uevent.append(f"PCI_SLOT_NAME={card['address']}")
    files = {
        "vendor": f"0x{card['pci_vendor']:04x}",
        "device": f"0x{card['pci_device']:04x}",
        "class": f"0x{card['pci_class']:06x}",
        "numa_node": card["numa_node"],
        "uevent": "\n".join(uevent),
        "power/runtime_status": "suspended" if card["suspended"] else "active",
    }
    tree: Tree = {f"{folder}/{name}": f"{text}\n" for name, text in files.items()}
    if driver:
        tree[f"{folder}/driver"] = Link(f"../../drivers/{driver}")
        tree[f"/sys/bus/pci/drivers/{driver}"] = Folder()
    return tree

"""Finds a scenario and completes it with the keys that all vendors share."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from simulator import faults, vendors
from simulator.schema import Json, ScenarioError, choose, fill, fill_each

Source = Json | str | os.PathLike[str]

_FOLDER = Path(__file__).parent / "scenarios"
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_GLOB = re.compile(r"[\w*?\[\]]+", re.ASCII)

_HOST: Json = {
    "about": "",
    "hostname": "gpu-01",
    "users": {"root": 0, "alice": 1001, "bob": 1002, "carol": 1003},
    "live": False,
    "proc": "described",
    "pid_namespace": "initial",
    "uptime_seconds": 864_000,
    "processes": [],
    "files": {},
    "links": {},
    "log_calls": False,
}
_SECTION: Json = {
    "library": "present",
    "missing": [],
    "faults": [],
    "slice_faults": [],
    "context_bytes": 0,
    "pids": str,
    "cards": [],
}
_PROCESS: Json = {
    "pid": int,
    "exists": True,
    "holds_device": True,
    "name": "python",
    "user": "alice",
    "command": ["python", "train.py"],
    "directory": "/work",
    "rss_bytes": 512 << 20,
    "cpu_ticks": 0,
    "started_seconds_ago": 3600,
    "cgroup": str,
    "pod": str,
    "podman": str,
    "docker": str,
    "slurm_job": int,
    "parent": 1,
    "session": int,
    "environment": [],
    "container_pid": int,
    "open_files": [],
}
# With these, `pid` is the host's, and `container_pid` puts a process in the reader's container.
CONTAINERS = ("container", "container_with_host_proc")
_OPEN_FILE: Json = {"path": "/dev/null", "fdinfo": ""}


class Row(NamedTuple):
    """A process as the scenario lists it. One pid may have a row on several cards."""

    place: tuple[str, int, int]
    process: Json
    nodes: list[str]


def named() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.json"))


def load(source: Source) -> Json:
    """A completed copy of the scenario, given as data, a name or a file."""
    given = source if isinstance(source, dict) else _read(source)
    known = {**_HOST, **dict.fromkeys(vendors.names(), dict)}
    scenario = fill(given, known, "scenario", required=_HOST)
    choose(scenario["proc"], ("described", "real"), "proc")
    if scenario["live"]:
        scenario["proc"] = "real"
    real = scenario["proc"] == "real"
    namespaces = ("initial",) if real else ("initial", "nested", *CONTAINERS)
    choose(scenario["pid_namespace"], namespaces, "pid_namespace")
    scenario["processes"] = _processes(scenario["processes"], {}, scenario, "processes")
    addresses = []
    for position, name in enumerate(vendors.names()):
        if scenario[name] is None:
            del scenario[name]
        else:
            scenario[name] = _section(scenario, name, position)
            addresses += [card["address"] for card in scenario[name]["cards"] if card["in_sysfs"]]
    if twice := {address for address in addresses if addresses.count(address) > 1}:
        raise ScenarioError(f"two cards have the address {min(twice)}")
    return scenario


def sections(scenario: Json) -> Iterator[tuple[str, Json]]:
    return ((name, section) for name, section in scenario.items() if name not in _HOST)


def rows(scenario: Json) -> Iterator[Row]:
    for position, process in enumerate(scenario["processes"]):
        yield Row(("", 0, position), process, [])
    for name, section in sections(scenario):
        for index, card in enumerate(section["cards"]):
            nodes = vendors.find(name).nodes(card)
            for position, process in enumerate(card["processes"]):
                yield Row((name, index, position), process, nodes * process["holds_device"])


def _read(source: str | os.PathLike[str]) -> object:
    path = _FOLDER / f"{source}.json" if source in named() else Path(source)
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        known = ", ".join(named())
        raise ScenarioError(f"{path}: {error.strerror}; the named scenarios are {known}") from None
    except ValueError as error:
        raise ScenarioError(f"{path} is not JSON: {error}") from None


def _section(scenario: Json, name: str, position: int) -> Json:
    vendor = vendors.find(name)
    section = fill(scenario[name], {**_SECTION, **vendor.options}, name)
    choose(section["library"], ("present", "absent", "broken"), f"{name}.library")
    choose(section["pids"] or "host", ("host", "caller"), f"{name}.pids")
    for pattern in section["missing"]:
        if not isinstance(pattern, str) or not _GLOB.fullmatch(pattern):
            raise ScenarioError(f"{name}.missing: {pattern!r} is not a symbol or a glob")
    for fault in section["slice_faults"]:
        choose(fault, vendors.driver(name).faults, f"{name}.slice_faults")
        if not scenario["live"]:
            raise ScenarioError(f'{name}.slice_faults: only a machine with "live": true has slices')
    cards = []
    for index, given in enumerate(section["cards"]):
        where = f"{name}.cards[{index}]"
        # Each vendor has a device number to itself, so default addresses never collide.
        common = {
            "address": f"0000:{(0x1A + 3 * index) % 256:02x}:{position:02x}.0",
            "pci_vendor": vendor.pci_vendor,
            "pci_device": vendor.pci_device,
            "pci_class": vendor.pci_class,
            "kernel_driver": vendor.kernel_driver,
            "numa_node": 0,
            "suspended": False,
            "in_sysfs": True,
            "processes": [],
        }
        required = common.keys() - {"kernel_driver"}
        card = fill(given, {**common, **vendor.card(index)}, where, required)
        if not _ADDRESS.fullmatch(card["address"]):
            raise ScenarioError(f"{where}.address: {card['address']!r} is not like '0000:1a:00.0'")
        listed = card["processes"]
        card["processes"] = _processes(listed, vendor.process, scenario, f"{where}.processes")
        cards.append(card)
    section["cards"] = cards
    section["faults"] = faults.complete(section["faults"], len(cards), f"{name}.faults")
    vendor.complete(section, name)
    return section


def _processes(given: list[object], extra: Json, scenario: Json, where: str) -> list[Json]:
    required = [key for key, default in _PROCESS.items() if not isinstance(default, type)]
    processes = fill_each(given, {**_PROCESS, **extra}, where, required)
    for position, process in enumerate(processes):
        here = f"{where}[{position}]"
        files = process["open_files"]
        process["open_files"] = fill_each(files, _OPEN_FILE, f"{here}.open_files", _OPEN_FILE)
        if not process["user"].isdecimal():
            choose(process["user"], scenario["users"], f"{here}.user")
        if process["pod"] is not None and process["pod"].count("/") != 2:
            raise ScenarioError(f"{here}.pod: expected NAMESPACE/POD/CONTAINER")
    return processes

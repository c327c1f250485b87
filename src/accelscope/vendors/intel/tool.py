"""Runs `intel_gpu_top -J` for each card and parses its JSON, for `crosscheck`.

The tool prints samples until it is stopped, and supports only the i915 driver.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from accelscope.model.absent import Absent, Reason
from accelscope.vendors.common.listing import (
    NOT_PRINTED,
    ListedCard,
    ListedProcess,
    Processes,
    RunTool,
    Size,
    Tool,
    ToolListing,
    not_understood,
)
from accelscope.vendors.common.tool_parsers import percent_of, pid_of, size_of

_BETWEEN_SAMPLES = re.compile(r"[\s,\[\]]*")  # Versions differ in brackets and commas.
_SESSION_MANAGERS = ("systemd", "systemd-logind", "elogind-daemon", "seatd")
_SHARED = Absent(
    Reason.UNSUPPORTED, "unlike accelscope, it gives a shared client to the session manager"
)
_NO_MEMORY = Absent(Reason.UNSUPPORTED, "this version of the tool or the kernel prints no memory")
_NO_CLIENTS = Absent(Reason.UNSUPPORTED, "this version of the tool or the kernel lists no clients")
_NEW_CLIENT = Absent(Reason.NO_BASELINE, "it prints zeros for a client that it has seen only once")


def read(ask: RunTool, addresses: Sequence[str]) -> ToolListing:
    cards: list[ListedCard] = []
    rows: list[ListedProcess] = []
    incomplete = Absent(Reason.UNSUPPORTED, "no card is on the PCI bus") if not addresses else None
    for address in addresses:
        text = ask("-J", "-s", "500", "-d", f"pci:slot={address}")
        sample = text if isinstance(text, Absent) else _last_sample(text)
        if isinstance(sample, Absent):
            incomplete = incomplete or sample
            cards.append(ListedCard(address, address, None, sample, sample, sample, sample))
            continue
        cards.append(ListedCard(address, address, cores_percent=_busiest_engine(sample)))
        clients = _clients(sample.get("clients"), address)
        if isinstance(clients, Absent):
            incomplete = incomplete or clients
        else:
            rows += clients
    if incomplete and not rows:
        return ToolListing(cards or incomplete, incomplete)
    is_shared = any(row.name in _SESSION_MANAGERS for row in rows)
    return ToolListing(cards, Processes(rows, incomplete or (_SHARED if is_shared else None)))


def _last_sample(text: str) -> dict[str, Any] | Absent:
    """Returns the last complete sample.

    The output is cut off where the tool was stopped, and the first sample covers almost no time.
    """
    decoder, at, last = json.JSONDecoder(strict=False), 0, None
    while between := _BETWEEN_SAMPLES.match(text, at):
        try:
            sample, at = decoder.raw_decode(text, between.end())
        except (ValueError, RecursionError):
            break
        if isinstance(sample, dict) and "period" in sample:
            last = sample
    return not_understood("there is no whole sample") if last is None else last


def _busiest_engine(sample: dict[str, Any]) -> float | Absent:
    engines = sample.get("engines")
    entries = engines.values() if isinstance(engines, dict) else ()
    loads = (percent_of(str(each.get("busy"))) for each in entries if isinstance(each, dict))
    return max((load for load in loads if not isinstance(load, Absent)), default=NOT_PRINTED)


def _clients(clients: object, address: str) -> list[ListedProcess] | Absent:
    if not isinstance(clients, dict):
        return _NO_CLIENTS
    rows = []
    for client in clients.values():
        if not isinstance(client, dict) or (pid := pid_of(str(client.get("pid")))) is None:
            return not_understood("a client has no pid")
        rows.append(ListedProcess(pid, (address,), _memory(client), str(client.get("name", ""))))
    return rows


def _memory(client: dict[str, Any]) -> Size | Absent:
    """Returns a client's resident memory: on the card if it is discrete, else in host memory."""
    regions = client.get("memory")
    if not isinstance(regions, dict):
        return _NO_MEMORY
    if "engine-classes" not in client:
        return _NEW_CLIENT
    region = regions.get("local", regions.get("system"))
    return size_of(str(region.get("resident")), 1) if isinstance(region, dict) else _NO_MEMORY


TOOLS = (Tool("intel_gpu_top", read, stop_after=('"period"', 3), lists_graphics=True),)

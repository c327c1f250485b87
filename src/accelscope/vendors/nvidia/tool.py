"""Runs nvidia-smi's CSV queries and parses them, for `crosscheck`."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent
from accelscope.model.units import MIB
from accelscope.vendors.common.listing import (
    DOWN,
    EITHER,
    UP,
    ListedCard,
    RunTool,
    Tool,
    ToolListing,
    not_understood,
)
from accelscope.vendors.common.tool_parsers import (
    name_of,
    percent_of,
    queried_processes,
    query,
    size_of,
    whole,
)

_CARDS = "uuid,pci.bus_id,memory.total,memory.used,utilization.gpu,name"
_PARTS = "uuid,memory.total,memory.reserved,memory.used,memory.free"


def read(ask: RunTool, _: Sequence[str]) -> ToolListing:
    rows = query(ask, "--query-gpu", _CARDS)
    if isinstance(rows, Absent) or not rows:
        why = rows or not_understood("there is no row of a card")
        assert isinstance(why, Absent)
        return ToolListing(why, why)
    processes = queried_processes(ask, "gpu_uuid,pid,used_memory")
    rounding = _rounding(ask)
    cards = [
        ListedCard(
            uuid,
            normal_address(address),
            uuid,
            name_of(name),
            size_of(total, MIB, rounding),
            size_of(used, MIB, rounding),
            percent_of(busy),
        )
        for uuid, address, total, used, busy, name in rows
    ]
    return ToolListing(cards, processes)


def _rounding(ask: RunTool) -> str:
    """Detects whether nvidia-smi rounds sizes up or down, which changed within the 550 series.

    Rounded up, the parts of the memory add up to more than the total. Rounded down, to less.
    """
    rows = query(ask, "--query-gpu", _PARTS)  # Drivers before 510 reject memory.reserved.
    ways = set()
    for _, *cells in () if isinstance(rows, Absent) else rows:
        sizes = [size for size in map(whole, cells) if size is not None]
        if len(sizes) == len(cells) and 0 < abs(excess := sum(sizes[1:]) - sizes[0]) <= 2:
            ways.add(UP if excess > 0 else DOWN)
    return ways.pop() if len(ways) == 1 else EITHER


TOOLS = (
    Tool(
        "nvidia-smi",
        read,
        ("/usr/lib/wsl/lib", "/usr/local/nvidia/bin"),
        version=(("--version",), r"NVIDIA-SMI version *: *(\S+)"),
        names_as_library=True,
    ),
)

"""Each maker's tools, best first."""

from __future__ import annotations

from accelscope.vendors.catalog import VENDORS, optional_part
from accelscope.vendors.smi.listing import Tool

MAKERS = (*(vendor.name for vendor in VENDORS), "intel")


def tools_of(manufacturer: str) -> tuple[Tool, ...]:
    tools: tuple[Tool, ...] = optional_part(manufacturer, "tool", "TOOLS") or ()
    return tools

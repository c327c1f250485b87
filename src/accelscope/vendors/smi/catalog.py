"""Each maker's tools, best first."""

from __future__ import annotations

from importlib import import_module

from accelscope.vendors.catalog import VENDORS
from accelscope.vendors.smi.listing import Tool

MAKERS = (*(vendor.name for vendor in VENDORS), "intel")


def tools_of(manufacturer: str) -> tuple[Tool, ...]:
    if manufacturer not in MAKERS:
        return ()
    tools: tuple[Tool, ...] = import_module(f"accelscope.vendors.{manufacturer}.tool").TOOLS
    return tools

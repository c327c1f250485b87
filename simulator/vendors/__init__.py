"""One folder a vendor. Its name is the scenario's key, and its `VENDOR` describes it."""

from __future__ import annotations

import importlib
import pkgutil

from simulator.live.driver import Driver
from simulator.vendor import Vendor


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)


def find(name: str) -> Vendor:
    vendor: Vendor = importlib.import_module(f"{__name__}.{name}").VENDOR
    return vendor


def driver(name: str) -> type[Driver]:
    """Its part in a live machine."""
    found: type[Driver] = importlib.import_module(f"{__name__}.{name}.driver").DRIVER
    return found

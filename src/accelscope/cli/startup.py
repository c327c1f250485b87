"""Makes the start of a command cheap. Imports are most of what one reading costs."""

from __future__ import annotations

import argparse
import gc
import sys
from importlib import import_module
from types import ModuleType


class _Deferred(ModuleType):
    """Stands in for a module, and imports the real one when it is first used."""

    def __getattr__(self, name: str) -> object:
        return getattr(import_module(self.__name__), name)


def prepare() -> None:
    """Call this first, and only in a process that is ours alone. It turns the collector off."""
    gc.disable()  # Imports make many objects and little garbage.
    _import_dataclasses()
    # Our help is in English, and argparse's search for a translation of its few words is slow.
    vars(argparse)["_"] = str


def resume_collecting() -> None:
    """Turns the collector on again, for the objects that are made from now on."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def _import_dataclasses() -> None:
    """Imports `dataclasses` without two large modules that it seldom uses.

    Only `dataclasses` holds the stand-ins. Whoever else imports those modules gets the real ones.
    """
    deferred = [name for name in ("inspect", "copy") if name not in sys.modules]
    sys.modules.update({name: _Deferred(name) for name in deferred})
    try:
        import_module("dataclasses")
    finally:
        for name in deferred:
            del sys.modules[name]

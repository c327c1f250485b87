"""Speeds up Python's start-up and exit, which are most of the cost of a single reading."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

_is_cleanup_needed = True


class _Deferred(ModuleType):
    """Stands in for a module, and imports the real one when it is first used."""

    def __getattr__(self, name: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


class _PackageFinder:
    """Finds this package's modules where they must be.

    Python's own search asks three other finders first, and lists each folder. A reading imports
    about a hundred of these modules. In the zipapp there is no such file, and the search goes on.
    """

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        if not (path and name.startswith("accelscope.")):
            return None
        stem = f"{path[0]}/{name.rpartition('.')[2]}"
        for source, folders in ((f"{stem}.py", None), (f"{stem}/__init__.py", [stem])):
            if os.access(source, os.F_OK):
                spec = ModuleSpec(name, SourceFileLoader(name, source), origin=source)
                spec.has_location, spec.submodule_search_locations = True, folders
                return spec
        return None


def prepare() -> None:
    """Turns off the garbage collector, and makes the imports that follow cheaper.

    Call this first, and never when accelscope is used as a library.
    """
    gc.disable()  # Imports make many objects and little garbage.
    sys.meta_path.insert(0, _PackageFinder)
    _import_with("dataclasses", _Deferred("inspect"), _Deferred("copy"))  # Both are seldom used.
    # The help is in English only, and gettext's search for translations of argparse is slow.
    english = ModuleType("gettext")
    vars(english).update(gettext=str, ngettext=lambda one, more, n: one if n == 1 else more)
    _import_with("argparse", english)


def resume_collecting() -> None:
    """Turns the collector on again, for the objects that are made from now on."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def skip_cleanup() -> None:
    """Declares that the command has closed everything and has no exit handler to run."""
    global _is_cleanup_needed
    _is_cleanup_needed = False


def exit_if_clean(status: int) -> None:
    """After `skip_cleanup`, ends the process without freeing its objects one by one."""
    if not _is_cleanup_needed and not (sys.gettrace() or sys.getprofile()):
        os._exit(status)


def _import_with(name: str, *stand_ins: ModuleType) -> None:
    """Imports a module with stand-ins for its dependencies. Later imports get the real ones."""
    missing = {each.__name__: each for each in stand_ins if each.__name__ not in sys.modules}
    sys.modules.update(missing)
    try:
        import_module(name)
    finally:
        for key, stand_in in missing.items():
            if sys.modules.get(key) is stand_in:
                del sys.modules[key]

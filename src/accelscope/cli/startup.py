"""Makes the start and the end of a command cheap. They are most of what one reading costs."""

from __future__ import annotations

import gc
import os
import sys
from importlib import import_module
from types import ModuleType

_is_cleanup_needed = True


class _Deferred(ModuleType):
    """Stands in for a module, and imports the real one when it is first used."""

    def __getattr__(self, name: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def prepare() -> None:
    """Call this first, and only in a process that is ours alone. It turns the collector off."""
    gc.disable()  # Imports make many objects and little garbage.
    _import_with("dataclasses", _Deferred("inspect"), _Deferred("copy"))  # It seldom uses them.
    # Our help is in English, and argparse's search for a translation of its few words is slow.
    english = ModuleType("gettext")
    vars(english).update(gettext=str, ngettext=lambda one, more, n: one if n == 1 else more)
    _import_with("argparse", english)


def resume_collecting() -> None:
    """Turns the collector on again, for the objects that are made from now on."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def skip_cleanup() -> None:
    """Declares that the command has closed all that it opened, and has no exit handler to run."""
    global _is_cleanup_needed
    _is_cleanup_needed = False


def exit_if_clean(status: int) -> None:
    """After `skip_cleanup`, ends the process without freeing its objects one by one."""
    if not _is_cleanup_needed and not (sys.gettrace() or sys.getprofile()):
        os._exit(status)


def _import_with(name: str, *stand_ins: ModuleType) -> None:
    """Only this module gets the stand-ins. Whoever else imports those names gets the real ones."""
    missing = {each.__name__: each for each in stand_ins if each.__name__ not in sys.modules}
    sys.modules.update(missing)
    try:
        import_module(name)
    finally:
        for key, stand_in in missing.items():
            if sys.modules.get(key) is stand_in:
                del sys.modules[key]

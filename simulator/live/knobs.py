"""Writes to sysfs and procfs. They are plain files here, so a write takes effect a moment later."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from pathlib import Path

from simulator.live.driver import Driver


class Knobs:
    def __init__(self, root: Path) -> None:
        self._root = root

    def serve(self, drivers: Iterable[Driver]) -> dict[str, str]:
        """Acts on each file that differs from what its driver shows. Returns their contents."""
        written = {}
        for driver in drivers:
            if not (knobs := driver.knobs()):
                continue
            shown = driver.files()
            # Read last to first, so that no write is seen without those that came before it.
            texts = {path: self._read(path) for path in reversed(knobs)}
            for path, turn in knobs.items():
                if texts[path].strip() not in ("", str(shown[path]).strip()):
                    turn(texts[path].strip())
                    written[path] = texts[path]
        return written

    def restore(self, written: dict[str, str], drivers: Iterable[Driver]) -> None:
        """A refused value does not stay, and a command's file is empty again."""
        for driver in drivers if written else ():
            for path, text in driver.files().items():
                if path in written and self._read(path) == written[path] != text:
                    Path(f"{self._root}{path}").write_text(str(text))

    def _read(self, path: str) -> str:
        with contextlib.suppress(OSError):  # A scenario's `files` may take one away.
            return Path(f"{self._root}{path}").read_text(errors="replace")
        return ""

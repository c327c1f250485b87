"""Containers' folders, each with a note that lets a later process clear it away."""

from __future__ import annotations

import contextlib
import json
import os

from accelscope.containers import overlay
from accelscope.containers.commands import launch_of, removal
from accelscope.containers.engines import NAMES, output_of
from accelscope.containers.spec import ContainerError, Launch, Spec

_NOTE = ".json"


class Yard:
    def __init__(self, folder: str, seconds: float) -> None:
        self._folder = os.path.abspath(folder)
        self._seconds = seconds

    def folder_of(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def prepare(self, engine: str, spec: Spec) -> Launch:
        """The caller runs `Launch.run`, and calls `clear` whatever happens."""
        launch = launch_of(engine, spec)
        os.makedirs(self._folder, 0o700, exist_ok=True)
        with open(spec.folder + _NOTE, "w", encoding="utf-8") as note:
            json.dump({"schema": 1, "engine": engine, "ociRuntime": spec.plan.runtime}, note)
        if launch.set_up:
            script = "\n".join(launch.set_up)
            output_of(["/bin/sh", "-ec", script], self._seconds, "making the container's overlay")
        return launch

    def clear(self, name: str, has_ended: bool = False) -> None:
        """`has_ended` says that it left by itself, and so was removed by its engine."""
        folder = self.folder_of(name)
        lines = []
        # A note is torn only by a kill before anything was started.
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, ContainerError):
            with open(folder + _NOTE, encoding="utf-8") as file:
                note = json.load(file)
            if note["engine"] in NAMES and (note["engine"] == "docker" or not has_ended):
                lines = removal(note["engine"], note["ociRuntime"], name)
        for part in (lines, overlay.unmounting(folder) if os.path.isdir(folder) else []):
            if part:
                with contextlib.suppress(ContainerError):
                    output_of(["/bin/sh", "-c", "\n".join(part)], self._seconds)
        if not os.path.lexists(folder):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(folder + _NOTE)

    def sweep(self) -> list[str]:
        """Clears every container, and returns their names."""
        try:
            entries = os.listdir(self._folder)
        except FileNotFoundError:
            return []
        names = sorted({entry.removesuffix(_NOTE) for entry in entries})
        for name in names:
            self.clear(name)
        return names

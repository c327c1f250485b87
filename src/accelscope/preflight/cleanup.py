"""Allows one preflight at a time, and removes its containers and slices even if it is killed."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator

from accelscope.host.children import python_command
from accelscope.model.plan import SliceError
from accelscope.preflight import container
from accelscope.preflight.container import launch_of, removal_commands
from accelscope.preflight.engines import (
    NAMES,
    ContainerError,
    ContainerLaunch,
    Spec,
    is_same_path,
    output_of,
)
from accelscope.preflight.options import PreflightError, PreflightOptions
from accelscope.slicing.locks import Busy, locked
from accelscope.slicing.paths import DEFAULT_STATE_DIR
from accelscope.slicing.request import PREFLIGHT
from accelscope.slicing.slicer import Slicer

_NOTE = ".json"
_SWEEP_TIMEOUT_SECONDS = 120


class ContainerDirs:
    """Creates and removes the containers' folders.

    A JSON note beside each folder names the engine, so that a later process can remove the
    container.
    """

    def __init__(self, folder: str, timeout: float) -> None:
        self._folder = os.path.abspath(folder)
        self._timeout = timeout

    def folder_of(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def prepare(self, engine: str, spec: Spec) -> ContainerLaunch:
        """Writes a container's note and runs its set-up commands.

        The caller runs `ContainerLaunch.run`, and must call `clear` whatever happens.
        """
        launch = launch_of(engine, spec)
        os.makedirs(self._folder, 0o700, exist_ok=True)
        with open(spec.folder + _NOTE, "w", encoding="utf-8") as note:
            json.dump({"schema": 1, "engine": engine, "ociRuntime": spec.plan.runtime}, note)
        if launch.set_up:
            script = "\n".join(launch.set_up)
            output_of(["/bin/sh", "-ec", script], self._timeout, "making the container's overlay")
        return launch

    def clear(self, name: str, has_ended: bool = False) -> None:
        """Removes a container, its mounts and its note.

        `has_ended` means that the container exited by itself, so its engine has removed it.
        """
        folder = self.folder_of(name)
        lines = []
        # A note is incomplete only after a kill before anything was started.
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, ContainerError):
            with open(folder + _NOTE, encoding="utf-8") as file:
                note = json.load(file)
            if note["engine"] in NAMES and (note["engine"] == "docker" or not has_ended):
                lines = removal_commands(note["engine"], note["ociRuntime"], name)
        for part in (lines, container.unmount_commands(folder) if os.path.isdir(folder) else []):
            if part:
                with contextlib.suppress(ContainerError):
                    output_of(["/bin/sh", "-c", "\n".join(part)], self._timeout)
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


def container_dirs(options: PreflightOptions) -> ContainerDirs:
    state = options.paths.state
    if is_same_path(state, DEFAULT_STATE_DIR):  # An engine's daemon does not use the host root.
        state = DEFAULT_STATE_DIR
    return ContainerDirs(f"{state}/preflight/containers", options.probe_timeout)


@contextlib.contextmanager
def exclusive_run(options: PreflightOptions) -> Iterator[None]:
    """Takes preflight's locks, removes an earlier run's leftovers, and starts a sweeper process.

    The sweeper cleans up if this process is killed. If both are killed, the next run does.
    """
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(f"{options.paths.state}/preflight/running.lock", 0))
        except Busy:
            raise PreflightError("another preflight is running on this node") from None
        # A killed run's sweeper may still hold this lock, so wait for it.
        lock = stack.enter_context(locked(options.paths.preflight_lock, _SWEEP_TIMEOUT_SECONDS))
        for message in sweep(options):
            options.log(f"left by an earlier run: {message}")
        # A fresh interpreter, since the reading may have left threads that a fork must not copy.
        sweeper = subprocess.Popen(
            python_command(__name__, "sweep_when_orphaned"),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # A reader of the output must not wait for this process.
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
        )
        assert sweeper.stdin
        stack.callback(sweeper.stdin.close)
        pickle.dump((options.settings._replace(log=None), options.paths), sweeper.stdin)
        try:
            yield
        except BaseException:
            sweep(options)
            raise
        sweeper.communicate(b"done")


def sweep(options: PreflightOptions) -> list[str]:
    """Removes all of preflight's containers and slices. Returns a message about each."""
    messages = [f"the container {name} was removed" for name in container_dirs(options).sweep()]
    slicer = Slicer(
        options.paths, options.settings.timeout, command="accelscope preflight", log=options.log
    )
    with contextlib.suppress(SliceError):  # The rows will report an unreadable ledger.
        for name in [record.name for record in slicer.records() if record.holder == PREFLIGHT]:
            try:
                slicer.release_when_unused(name)
                messages.append(f"the slice {name} was released")
            except SliceError as error:
                messages.append(str(error))
    return messages


def sweep_when_orphaned(_words: list[str]) -> None:
    """Runs the sweeper: clean up if standard input ends before preflight says that it is done."""
    options = PreflightOptions(*pickle.load(sys.stdin.buffer))
    if not sys.stdin.buffer.read(1):
        sweep(options)

"""Finds a container engine and its CDI support, and defines the description of a container.

Finding an engine changes nothing on the machine.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accelscope.model.plan import Plan

LABEL = "accelscope.io/preflight"
NAMES = ("podman", "docker", "nerdctl", "crun", "runc")  # In order of preference.
BARE = ("crun", "runc")  # They have no images, and no CDI.
_USUAL_CDI_DIRS = ("/etc/cdi", "/var/run/cdi")
_CDI_SINCE = {"podman": (4, 3), "nerdctl": (2, 1)}


class ContainerError(Exception):
    """An engine is missing, or one of its commands failed. The message is for the user."""


class Spec(NamedTuple):
    """Describes a probe's container, independently of the engine."""

    name: str
    folder: str  # The container's own folder. A tmpfs is mounted here for an overlay.
    command: tuple[str, ...]
    plan: Plan  # With absolute mount sources.
    cdi_device: str | None  # If given, the engine takes the plan's edits from there.
    image: str | None  # A name, a folder with a root filesystem, or None for the host's files.
    env: Mapping[str, str] = {}
    # Host paths that the overlay must show. It may lack the wanted ones.
    needed_paths: tuple[str, ...] = ()
    wanted_paths: tuple[str, ...] = ()
    host_root: str = "/"
    hooks: tuple[Mapping[str, object], ...] = ()  # For a bundle. No engine has a flag for them.

    @property
    def lower(self) -> str | None:
        """The folder that the container gets an overlay of."""
        if self.image is None:
            return "/"
        return self.image if self.image.startswith("/") else None

    @property
    def root(self) -> str:
        return f"{self.folder}/root"


class ContainerLaunch(NamedTuple):
    """The commands for one container. Preflight runs them, or prints them for the user to run."""

    set_up: tuple[str, ...]
    run: tuple[str, ...]  # Arguments. It keeps standard input open.
    tear_down: tuple[str, ...]
    injected_by: str  # cdi, flags or bundle


class ContainerEngine(NamedTuple):
    """A usable container engine, and the folders from which it reads CDI files."""

    name: str
    cdi_dirs: tuple[str, ...] = ()

    def reads(self, cdi_dir: str) -> bool:
        return any(is_same_path(cdi_dir, own) for own in self.cdi_dirs)


def find_engine(name: str | None, needs_images: bool, timeout: float) -> ContainerEngine:
    """Returns the named engine, or else the first that works.

    Raises ContainerError if none does.
    """
    usable = [each for each in NAMES if not (needs_images and each in BARE)]
    if name and name not in usable:
        raise ContainerError(f"{name} has no images: name a folder with a root filesystem")
    errors = []
    for each in filter(shutil.which, [name] if name else usable):
        try:
            return _inspect_engine(each, timeout)
        except ContainerError as error:
            errors.append(str(error))
    if name:
        raise ContainerError(errors[0] if errors else f"{name} is not on PATH")
    fix = f"no container runtime was found: install one of {', '.join(usable)}"
    raise ContainerError("; ".join([fix, *errors]))


def check_image(engine: ContainerEngine, image: str, timeout: float) -> None:
    """Raises ContainerError unless the image is present.

    A pull can take an hour, so none starts.
    """
    try:
        output_of([engine.name, "image", "inspect", image], timeout)
    except ContainerError as error:
        raise ContainerError(f"{error}; `{engine.name} pull {image}` fetches it") from None


def output_of(command: Sequence[str], timeout: float, what: str | None = None) -> str:
    """Runs a command and returns its output. Raises ContainerError if it fails or times out."""
    what = what or f"`{' '.join(command[:3])}`"
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise ContainerError(f"{what} did not finish in {timeout:g} s") from None
    except OSError as error:
        raise ContainerError(f"{what} did not start: {error.strerror}") from None
    if done.returncode != 0:
        said = " ".join(done.stderr.split())[-400:] or f"status {done.returncode}"
        raise ContainerError(f"{what} failed: {said}")
    return done.stdout


def _inspect_engine(name: str, timeout: float) -> ContainerEngine:
    if name in BARE:  # Even `crun --version` makes a folder.
        return ContainerEngine(name)
    if name == "docker":  # The client is often installed without a running daemon.
        answer = output_of(["docker", "info", "--format", "{{json .}}"], timeout, "`docker info`")
        try:
            info = dict(json.loads(answer))
        except (ValueError, TypeError):
            raise ContainerError("`docker info` printed no JSON") from None
        if errors := info.get("ServerErrors"):
            raise ContainerError(f"`docker info` failed: {errors[0]}")
        return ContainerEngine(name, tuple(info.get("CDISpecDirs") or ()))
    found = re.search(r"(\d+)\.(\d+)", output_of([name, "--version"], timeout))
    has_cdi = found and tuple(map(int, found.groups())) >= _CDI_SINCE[name]
    return ContainerEngine(name, _USUAL_CDI_DIRS if has_cdi else ())


def is_same_path(one: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)

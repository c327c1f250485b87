"""What is asked of a container, and the shell commands that carry it out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from accelscope.model.plan import Plan

LABEL = "accelscope.io/preflight"


class ContainerError(Exception):
    """The text tells a person why."""


class Spec(NamedTuple):
    name: str
    folder: str  # Its own. While it runs on an overlay, a tmpfs is mounted here.
    command: tuple[str, ...]
    plan: Plan  # With absolute mount sources.
    cdi_device: str | None  # If given, the engine takes the plan's edits from there.
    image: str | None  # A name, a folder with a root filesystem, or None for the host's files.
    env: Mapping[str, str] = {}
    needed_paths: tuple[str, ...] = ()  # Of the host's files: the first ones, which must be there.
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


class Launch(NamedTuple):
    """The same lines are run, and printed for a person to run."""

    set_up: tuple[str, ...]
    run: tuple[str, ...]  # Arguments. It keeps standard input open.
    tear_down: tuple[str, ...]
    injected_by: str  # cdi, flags or bundle

"""Defines the options of a preflight run, and the errors that stop it from starting."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from accelscope.sampling.settings import Settings
from accelscope.slicing.paths import StatePaths

DEFAULT_SECONDS = 3.0
_TIMEOUTS_PER_ANSWER = 12  # Starting a container, creating a context or importing PyTorch is slow.


class PreflightError(Exception):
    """The run cannot start. The message is for the user."""


class InvalidOptions(PreflightError):
    """The options name a card that does not exist."""


class PreflightOptions(NamedTuple):
    """Which cards to test, and with which engine, image and workload."""

    settings: Settings
    paths: StatePaths
    manufacturers: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    runtime: str | None = None
    probe_image: str | None = None  # A name, or the absolute path of a root filesystem.
    preloads: Mapping[str, str] = {}
    workload: str | None = None
    seconds: float = DEFAULT_SECONDS  # How long each rate is measured, after an equal warm-up.
    dry_run: bool = False
    program: tuple[str, ...] = ("accelscope",)  # How printed commands invoke accelscope.
    log: Callable[[str], None] = lambda message: None

    @property
    def probe_timeout(self) -> float:
        """The seconds to wait for one answer of the probe or one command of the engine."""
        return _TIMEOUTS_PER_ANSWER * self.settings.timeout

"""What one run of preflight is asked to do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from accelscope.sampling.settings import Settings
from accelscope.slicing.paths import StatePaths

DEFAULT_SECONDS = 3.0
_TIMEOUTS_PER_ANSWER = 12  # A container's start, a first context or PyTorch's import is slow.


class PreflightError(Exception):
    """The run cannot begin. The text tells a person why."""


class InvalidOptions(PreflightError):
    """It names a card that is not there."""


class PreflightOptions(NamedTuple):
    settings: Settings
    paths: StatePaths
    manufacturers: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    runtime: str | None = None
    probe_image: str | None = None  # A name, or the absolute path of a root filesystem.
    preloads: Mapping[str, str] = {}
    workload: str | None = None
    seconds: float = DEFAULT_SECONDS  # For each rate, after as long again to warm up.
    dry_run: bool = False
    program: tuple[str, ...] = ("accelscope",)  # How a person starts us, for printed commands.
    log: Callable[[str], None] = lambda message: None

    @property
    def probe_timeout(self) -> float:
        return _TIMEOUTS_PER_ANSWER * self.settings.timeout

"""Implements `snapshot()` and `Monitor`, the Python API for reading this machine."""

from __future__ import annotations

import os
import threading
import weakref

from accelscope.model.snapshot import Snapshot
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import (
    BASELINE_SECONDS,
    DEFAULT_TIMEOUT,
    Settings,
    checked_folder,
    checked_root,
    checked_seconds,
)

Path = str | os.PathLike[str]


def snapshot(
    *,
    host_root: Path | None = None,
    timeout: float | None = None,
    slow_figures: bool = False,
    interval: float = BASELINE_SECONDS,
) -> Snapshot:
    """Reads this machine once, or twice `interval` seconds apart where a rate needs it.

    The other arguments are those of `Monitor`.
    """
    interval = checked_seconds(interval)
    with Sampler(settings_from(host_root, timeout, slow_figures)) as sampler:
        return sampler.sample(interval)


class Monitor:
    """Reads this machine repeatedly, and keeps the drivers open so that rates are continuous.

    It may be shared between threads. `host_root` is where /proc, /sys, /dev, /etc, /run and /var
    are, and `timeout` is the seconds that a driver's call may take. They default to
    ACCELSCOPE_HOST_ROOT and ACCELSCOPE_TIMEOUT, and then to / and 5. `slow_figures` adds PCIe
    throughput. ACCELSCOPE_STATE_DIR sets the folder of the slice ledger.
    """

    def __init__(
        self,
        *,
        host_root: Path | None = None,
        timeout: float | None = None,
        slow_figures: bool = False,
    ) -> None:
        self._settings = settings_from(host_root, timeout, slow_figures)._replace(long_running=True)
        self._start()

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def sample(self) -> Snapshot:
        """Takes a new snapshot.

        Rates cover the time since the previous snapshot, so in the first they are `no_baseline`.
        """
        if not self._closer.alive:
            raise ValueError("the monitor is closed")
        if os.getpid() != self._pid:  # After a fork, the workers belong to the parent.
            self._start()
        with self._lock:
            return self._sampler.sample()

    def close(self) -> None:
        """Ends the workers, which releases the drivers."""
        if os.getpid() != self._pid:
            self._closer.detach()
            return
        with self._lock:
            self._closer()

    def _start(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._sampler = Sampler(self._settings)
        self._closer = weakref.finalize(self, _close, self._sampler, self._pid)


def _close(sampler: Sampler, owner: int) -> None:
    if os.getpid() == owner:
        sampler.close()


def settings_from(host_root: Path | None, timeout: float | None, slow_figures: bool) -> Settings:
    """Builds validated settings from the API's arguments, with defaults from the environment."""
    root = os.environ.get("ACCELSCOPE_HOST_ROOT") or "/" if host_root is None else host_root
    seconds = (
        os.environ.get("ACCELSCOPE_TIMEOUT") or DEFAULT_TIMEOUT if timeout is None else timeout
    )
    settings = Settings(checked_root(root), checked_seconds(seconds), slow_figures)
    state_dir = os.environ.get("ACCELSCOPE_STATE_DIR")
    return settings._replace(state_dir=checked_folder(state_dir)) if state_dir else settings

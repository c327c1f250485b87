"""Where slices are kept."""

from __future__ import annotations

import os
from typing import NamedTuple

DEFAULT_STATE_DIR = "/var/lib/accelscope"
DEFAULT_CDI_DIR = "/var/run/cdi"


class Places(NamedTuple):
    """A folder that is given is the same for us and the runtime. A default is under the root."""

    host_root: str = "/"
    state_dir: str | None = None
    cdi_dir: str | None = None

    @property
    def state(self) -> str:
        return self._ours(self.state_dir, DEFAULT_STATE_DIR)

    @property
    def cdi(self) -> str:
        return self._ours(self.cdi_dir, DEFAULT_CDI_DIR)

    @property
    def ledger(self) -> str:
        return f"{self.state}/ledger.json"

    @property
    def preflight_lock(self) -> str:
        """Held throughout a preflight, so its slices are leftovers while nobody holds it."""
        return f"{self.state}/preflight.lock"

    def folder(self, tag: str) -> str:
        return f"{self.state}/slices/{tag}"

    def folder_for_runtime(self, tag: str) -> str:
        return f"{os.path.abspath(self.state_dir or DEFAULT_STATE_DIR)}/slices/{tag}"

    def _ours(self, given: str | None, default: str) -> str:
        if given:
            return os.path.abspath(given)
        root = self.host_root.rstrip("/")
        # /var/run is an absolute link to /run, which would lead out of the host root.
        if default.startswith("/var/run/") and os.path.islink(f"{root}/var/run"):
            default = default.removeprefix("/var")
        return os.path.abspath(root + default)

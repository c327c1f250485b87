"""Where slices are kept."""

from __future__ import annotations

import contextlib
import os

from accelscope.model.tuples import NamedTuple

DEFAULT_STATE_DIR = "/var/lib/accelscope"
DEFAULT_CDI_DIR = "/var/run/cdi"


class StatePaths(NamedTuple):
    """A folder that is given is the same for us and the runtime. A default is under the root."""

    host_root: str = "/"
    state_dir: str | None = None
    cdi_dir: str | None = None

    @property
    def state(self) -> str:
        return self._local_path(self.state_dir, DEFAULT_STATE_DIR)

    @property
    def cdi(self) -> str:
        return self._local_path(self.cdi_dir, DEFAULT_CDI_DIR)

    @property
    def ledger(self) -> str:
        return f"{self.state}/ledger.json"

    @property
    def lock(self) -> str:
        return f"{self.state}/ledger.lock"

    @property
    def preflight_lock(self) -> str:
        """Held throughout a preflight, so its slices are leftovers while nobody holds it."""
        return f"{self.state}/preflight.lock"

    @property
    def cdi_folders(self) -> tuple[str, ...]:
        """Ours, those that runtimes read by default, and those that other commands have used."""
        used = []
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(self.cdi_links)):
                with contextlib.suppress(OSError):
                    used.append(os.readlink(f"{self.cdi_links}/{name}"))
        return self.cdi, *self.standard_cdi_folders, *used

    @property
    def standard_cdi_folders(self) -> tuple[str, str]:
        return self._local_path(None, DEFAULT_CDI_DIR), self._local_path(None, "/etc/cdi")

    @property
    def cdi_links(self) -> str:
        """Has a link to every other CDI folder. No flag moves it, so every command finds it."""
        return f"{self._local_path(None, DEFAULT_STATE_DIR)}/cdi-dirs"

    def may_hold_slices(self) -> bool:
        """A quick look, which is false on a machine that has never had one."""
        try:
            os.stat(self.ledger)
        except (FileNotFoundError, NotADirectoryError):
            return any(map(_has_our_files, self.cdi_folders))
        except OSError:
            pass  # Whoever reads it gives the reason.
        return True

    def folder(self, tag: str) -> str:
        return f"{self.state}/slices/{tag}"

    def card_file(self, name: str) -> str:
        """The CDI file of a card that a pod holds whole."""
        return f"{self.cdi}/accelscope.io-card_{name}.json"

    def folder_for_runtime(self, tag: str) -> str:
        return f"{os.path.abspath(self.state_dir or DEFAULT_STATE_DIR)}/slices/{tag}"

    def _local_path(self, given: str | None, default: str) -> str:
        if given:
            return os.path.abspath(given)
        root = self.host_root.rstrip("/")
        # /var/run is an absolute link to /run, which would lead out of the host root.
        if default.startswith("/var/run/") and os.path.islink(f"{root}/var/run"):
            default = default.removeprefix("/var")
        return os.path.abspath(root + default)


def _has_our_files(folder: str) -> bool:
    try:
        return any(name.startswith("accelscope.io-") for name in os.listdir(folder))
    except OSError:
        return False

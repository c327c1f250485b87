"""Gives the paths of the ledger, its locks, the slices' folders and the CDI files."""

from __future__ import annotations

import contextlib
import os

from accelscope.model.tuples import NamedTuple

DEFAULT_STATE_DIR = "/var/lib/accelscope"
DEFAULT_CDI_DIR = "/var/run/cdi"


class StatePaths(NamedTuple):
    """The state folder, the CDI folder, and the paths in them.

    A folder that the user gives has the same path for accelscope and the container runtime. A
    default folder is looked up under the host root.
    """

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
        """The lock that a running preflight holds.

        While it is free, preflight's slices are stale.
        """
        return f"{self.state}/preflight.lock"

    @property
    def proofs(self) -> str:
        """The file in which preflight keeps the caps that it has measured."""
        return f"{self.state}/proofs.json"

    @property
    def cdi_folders(self) -> tuple[str, ...]:
        """The configured CDI folder, the runtimes' default ones, and those other commands used."""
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
        """The folder of links to non-standard CDI folders. No flag moves it, so all can find it."""
        return f"{self._local_path(None, DEFAULT_STATE_DIR)}/cdi-dirs"

    def may_hold_slices(self) -> bool:
        """Checks cheaply for a ledger or CDI files. False on a machine that never had a slice."""
        try:
            os.stat(self.ledger)
        except (FileNotFoundError, NotADirectoryError):
            return any(map(_has_our_files, self.cdi_folders))
        except OSError:
            pass  # Reading the ledger will report the error.
        return True

    def folder(self, tag: str) -> str:
        """Returns a slice's folder, as this process sees it."""
        return f"{self.state}/slices/{tag}"

    def card_file(self, name: str) -> str:
        """Returns the path of the CDI file of a card that a pod holds whole."""
        return f"{self.cdi}/accelscope.io-card_{name}.json"

    def folder_for_runtime(self, tag: str) -> str:
        """Returns a slice's folder as the container runtime sees it, without the host root."""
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

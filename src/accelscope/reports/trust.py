"""Decides whose report signatures are trusted: the keys that the user named, or the user's own."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from accelscope.reports.format import ReportError


def default_key_path() -> Path | None:
    """Returns where the user's private key is kept, or None if the user has no home folder."""
    folder = os.environ.get("XDG_CONFIG_HOME", "")
    if not os.path.isabs(folder):
        folder = os.path.expanduser("~/.config")
    return Path(folder, "accelscope", "signing-key.pem") if os.path.isabs(folder) else None


class Trust:
    """The set of trusted public keys. If none is named, it holds the user's own key."""

    def __init__(self, named: Collection[bytes] | None) -> None:
        self._named = named
        self.is_default = named is None

    def __contains__(self, key: bytes) -> bool:
        return key in (self.own_keys if self._named is None else self._named)

    @cached_property
    def own_keys(self) -> Collection[bytes]:
        """The user's own key, read on first use, so that unsigned reports need no cryptography."""
        from accelscope.reports.keys import load_private_key, load_public_keys

        if path := default_key_path():
            with contextlib.suppress(ReportError):
                return [load_private_key(path).public_key().public_bytes_raw()]
            with contextlib.suppress(ReportError):
                return load_public_keys(f"{path}.pub")
        return ()

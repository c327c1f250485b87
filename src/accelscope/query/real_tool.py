"""Finds NVIDIA's real nvidia-smi, for the modes that `accelscope query` does not offer.

accelscope may be on PATH under the same name, so the search must never loop back to it. A link to
accelscope and a plain wrapper script are recognized by their text. Any other wrapper starts
accelscope again, and an environment variable then lists the files already tried.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from accelscope.host.files import read_bytes

NAME = "nvidia-smi"
_TRIED = "ACCELSCOPE_NVIDIA_SMI_TRIED"
# An administrator who replaces the tool keeps the original beside it. dpkg-divert adds .distrib.
_SUFFIXES = ("", ".real", ".distrib")
_USUAL_FOLDERS = ("/usr/lib/wsl/lib", "/usr/local/nvidia/bin", "/usr/local/bin", "/usr/bin")
_SCRIPT_BYTES = 1 << 16
# Matches accelscope's entry point, or a line that runs `query`, which the real tool does not have.
_OURS = rb"(?m)^[^#\n]*(accelscope\.cli\.main|accelscope\S*\s+query\b|\squery\s.*\$\{?[@*])"


def candidates() -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each program that may be the real tool, with the environment to start it in."""
    tried = os.environ.get(_TRIED, "").split()
    # A relative entry would run whatever lies in the working folder.
    folders = [*filter(os.path.isabs, os.get_exec_path()), *_USUAL_FOLDERS]
    for path in (f"{folder}/{NAME}{suffix}" for folder in folders for suffix in _SUFFIXES):
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):
            continue
        status = os.stat(path)
        identity = f"{status.st_dev}:{status.st_ino}"
        if identity not in tried:
            tried.append(identity)
            if not is_ours(path):
                yield path, {**os.environ, _TRIED: " ".join(tried)}


def is_ours(path: str) -> bool:
    """True if the file's text shows that it starts accelscope. False does not prove otherwise."""
    try:
        start = read_bytes(path, cut_at=_SCRIPT_BYTES)
    except OSError:
        return False
    return not start.startswith(b"\x7fELF") and re.search(_OURS, start) is not None

"""Packs the package into one file that runs with nothing but Python: `make zipapp`."""

from __future__ import annotations

import os
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
_SHEBANG = b"#!/usr/bin/env python3\n"
# Whatever Python a host has must get as far as this message.
_MAIN = """\
import sys

if sys.version_info < (3, 10):
    sys.exit("accelscope: needs Python 3.10 or later, and this is " + sys.version.split()[0])

from accelscope.cli.main import main

sys.exit(main())
"""


def build(target: Path) -> None:
    """The same sources give the same bytes."""
    source = ROOT / "src"
    paths = (path for path in (source / "accelscope").rglob("*") if path.is_file())
    files = {
        path.relative_to(source).as_posix(): path.read_bytes()
        for path in paths
        if "__pycache__" not in path.parts
    }
    files |= {"__main__.py": _MAIN.encode(), "LICENSE": (ROOT / "LICENSE").read_bytes()}
    target.parent.mkdir(parents=True, exist_ok=True)
    aside = target.with_name(f".{target.name}.{os.getpid()}")
    with aside.open("wb") as file:
        file.write(_SHEBANG)
        with zipfile.ZipFile(file, "w") as archive:
            for name in sorted(files):
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o644 << 16
                archive.writestr(entry, files[name], zipfile.ZIP_DEFLATED)
    aside.chmod(0o755)
    aside.replace(target)


if __name__ == "__main__":
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "accelscope.pyz")
    build(path)
    print(f"{path}: {path.stat().st_size >> 10} KiB")

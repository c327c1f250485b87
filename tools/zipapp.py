"""Packs the package into one file that runs with nothing but Python: `make zipapp`."""

from __future__ import annotations

import importlib.util
import marshal
import os
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
_SHEBANG = b"#!/usr/bin/env python3\n"
_UNCHECKED_HASH = (1).to_bytes(4, "little")
# A reading imports from these, so their bytecode is not compressed.
_READING_FOLDERS = (
    "attribution",
    "cli",
    "host",
    "model",
    "sampling",
    "vendors",
    "views",
    "workers",
)
# Whatever Python a host has must get as far as this message.
_MAIN = """\
import sys
import zipimport

if sys.version_info < (3, 10):
    sys.exit("accelscope: needs Python 3.10 or later, and this is " + sys.version.split()[0])


class Importer(zipimport.zipimporter):
    # The usual one loads each module twice, the first time only to learn its file's name.
    def get_filename(self, name):
        ending = "/__init__.py" if self.is_package(name) else ".py"
        return self.archive + "/" + self.prefix + name.rpartition(".")[2] + ending


sys.path_hooks.insert(0, Importer)

from accelscope.cli.main import main

sys.exit(main())
"""


def build(target: Path) -> None:
    """Writes the sources, with bytecode for this Python. Another version compiles the sources."""
    source = ROOT / "src"
    paths = (path for path in (source / "accelscope").rglob("*") if path.is_file())
    files = {
        path.relative_to(source).as_posix(): path.read_bytes()
        for path in paths
        if "__pycache__" not in path.parts
    }
    modules = [name for name in files if name.endswith(".py")]
    files |= {f"{name}c": _bytecode(name, files[name]) for name in modules}
    files |= {"__main__.py": _MAIN.encode(), "LICENSE": (ROOT / "LICENSE").read_bytes()}
    target.parent.mkdir(parents=True, exist_ok=True)
    aside = target.with_name(f".{target.name}.{os.getpid()}")
    with aside.open("wb") as file:
        file.write(_SHEBANG)
        with zipfile.ZipFile(file, "w") as archive:
            for name in sorted(files):
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o644 << 16
                is_stored = name.endswith(".pyc") and name.split("/")[1] in _READING_FOLDERS
                method = zipfile.ZIP_STORED if is_stored else zipfile.ZIP_DEFLATED
                archive.writestr(entry, files[name], method)
    aside.chmod(0o755)
    aside.replace(target)


def _bytecode(name: str, source: bytes) -> bytes:
    """Returns a .pyc file (PEP 552). Python cannot write its own into a zip."""
    code = compile(source, name, "exec", dont_inherit=True, optimize=0)
    header = importlib.util.MAGIC_NUMBER + _UNCHECKED_HASH + importlib.util.source_hash(source)
    return header + marshal.dumps(code)


if __name__ == "__main__":
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "accelscope.pyz")
    build(path)
    print(f"{path}: {path.stat().st_size >> 10} KiB")

"""Compiles a simulated library, once for each content."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from simulator.vendor import Library

CORE = Path(__file__).parent / "core"

_FLAGS = ("-std=gnu11", "-O1", "-fPIC", "-fvisibility=hidden", "-pthread")


class BuildError(RuntimeError):
    """The C compiler is missing, or refused a source."""


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def build(library: Library, missing: Sequence[str]) -> bytes:
    """The shared library, without the exports that match `missing`."""
    hidden = "".join(f"{pattern}; " for pattern in (*library.missing, *missing))
    arguments = ["-shared", "-pthread", f"-Wl,-soname,{library.soname}", str(_compiled(library))]
    for soname in library.needs:
        empty = _made(["-shared", f"-Wl,-soname,{soname}", "-xc", os.devnull], [], {})
        arguments += ["-Wl,--no-as-needed", str(empty)]
    if hidden:
        arguments.append("-Wl,--version-script=exports")
    return _made([*arguments, "-ldl"], [], {"exports": f"{{ local: {hidden}}};"}).read_bytes()


def identifiers(library: Library) -> set[str]:
    """Every export and a few other words: enough to catch a misspelt symbol."""
    words = re.findall(rb"(?<=\0)[A-Za-z]\w+(?=\0)", _compiled(library).read_bytes())
    return {word.decode() for word in words}


def _compiled(library: Library) -> Path:
    """One object for all sources, so that another set of exports costs only a link."""
    sources = [*sorted(CORE.glob("*.c")), *library.sources]
    headers = sorted({header for source in sources for header in source.parent.glob("*.h")})
    arguments = [*_FLAGS, f"-I{CORE}", "-r", "-nostdlib", *map(str, sources)]
    return _made(arguments, [*sources, *headers, *library.includes], {})


def _made(arguments: list[str], inputs: list[Path], scripts: dict[str, str]) -> Path:
    command = [*compiler(), *arguments]
    content = (platform.machine(), command, scripts, [path.read_bytes() for path in inputs])
    product = _cache() / hashlib.sha256(repr(content).encode()).hexdigest()[:32]
    if product.exists():
        return product
    # Built aside and renamed, so that parallel test runs see all of a file or none.
    with tempfile.TemporaryDirectory(dir=product.parent) as scratch:
        for name, text in scripts.items():
            Path(scratch, name).write_text(text)
        try:
            done = subprocess.run([*command, "-o", "out"], cwd=scratch, capture_output=True)
        except OSError as error:
            raise BuildError(f"the simulator needs a C compiler (cc, or $CC): {error}") from None
        if done.returncode:
            raise BuildError(f"{shlex.join(command)}\n{done.stderr.decode(errors='replace')}")
        Path(scratch, "out").replace(product)
    return product


def _cache() -> Path:
    folder = Path(tempfile.gettempdir(), f"accelscope-simulator-cache-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    # The name is predictable, and we run what is inside.
    if folder.lstat().st_uid != os.getuid():
        raise BuildError(f"{folder} belongs to another user; set TMPDIR to a folder of your own")
    return folder

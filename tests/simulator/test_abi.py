"""Every vendor's TABLE_abi.h against tests/data/abi/TABLE.json."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from simulator import build

TABLES = Path(__file__).parents[1] / "data" / "abi"
VENDORS = build.CORE.parent / "vendors"
SOURCES = [build.CORE, build.CORE.parent / "compute", *VENDORS.glob("[a-z]*/")]
HEADERS = sorted(VENDORS.glob("*/*_abi.h"))


def table_for(header: Path) -> dict:
    return json.loads((TABLES / header.name.replace("_abi.h", ".json")).read_text())


def claims(source: str, table: dict) -> Iterator[str]:
    """What the table says of each name that the header uses."""
    words = set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)))
    for name, struct in table["structs"].items():
        if name in words:
            yield f"sizeof({name}) == {struct['size']}"
            yield f"_Alignof({name}) == {struct['align']}"
            for field in struct["fields"]:
                yield f"offsetof({name}, {field['name']}) == {field['offset']}"
                yield f"sizeof((({name} *)0)->{field['name']}) == {field['size']}"
    for name, value in (table["returns"] | table["constants"]).items():
        if name in words:
            yield f"{name} == {value}"


def complaints(source: str, table: dict) -> str:
    checks = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims(source, table))
    assert "offsetof" in checks, "the header names no struct of its table"
    done = subprocess.run(
        [*build.compiler(), "-fsyntax-only", "-xc", "-"],
        input=f"#include <stddef.h>\n{source}\n{checks}",
        capture_output=True,
        text=True,
    )
    return done.stderr if done.returncode else ""


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.name)
def test_layouts_and_constants_equal_the_table(header: Path) -> None:
    assert complaints(header.read_text(), table_for(header)) == ""


def test_swapped_fields_are_noticed() -> None:
    header = VENDORS / "nvidia" / "nvml_abi.h"
    swapped = header.read_text().replace("total, free, used", "total, used, free")
    assert "offsetof(nvmlMemory_t, free)" in complaints(swapped, table_for(header))


@pytest.mark.parametrize("folder", SOURCES, ids=lambda p: p.name)
def test_sources_compile_without_warnings(folder: Path) -> None:
    flags = ["-std=gnu11", "-Wall", "-Werror", "-fsyntax-only", *build.INCLUDES]
    sources = list(folder.rglob("*.c"))
    texts = "".join(source.read_text() for source in sources)
    for source in (each for each in sources if f'#include "{each.name}"' not in texts):
        subprocess.run([*build.compiler(), *flags, source], check=True)

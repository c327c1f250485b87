"""Checks that docs/architecture.md names files and functions that exist."""

import ast
import re

from support import ROOT

PACKAGE = ROOT / "src/accelscope"
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def is_defined(path, dotted_name):
    body = ast.parse((PACKAGE / path).read_text("utf-8")).body
    for name in dotted_name.split("."):
        body = next((node.body for node in body if getattr(node, "name", None) == name), None)
        if body is None:
            return False
    return True


def test_every_source_path_exists():
    paths = set(re.findall(r"`(\w[\w/]*(?:/|\.py))`", PAGE)) - {"src/accelscope/"}
    assert "sampling/sampler.py" in paths
    assert [path for path in sorted(paths) if not (PACKAGE / path).exists()] == []


def test_the_table_has_every_folder_in_the_layer_that_the_linter_enforces():
    contract = re.search(r"(?ms)^layers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text("utf-8"))
    layers = reversed(re.findall(r'"(.+)"', contract[1]))
    enforced = {name: n for n, layer in enumerate(layers, 1) for name in layer.split(" | ")}
    listed = {name: int(n) for n, name in re.findall(r"(?m)^\| (\d+) \| `(\w+)/` \|", PAGE)}
    assert listed == enforced
    assert set(listed) == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}


def test_every_step_names_code_that_its_file_defines():
    places = re.findall(r"`([\w/]+\.py)`: ((?:`[\w.]+`(?:, )?)+)", PAGE)
    named = [(path, name) for path, names in places for name in re.findall(r"`(.+?)`", names)]
    assert ("slicing/slicer.py", "Slicer.create") in named
    assert [place for place in named if not is_defined(*place)] == []

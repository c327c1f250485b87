"""DRM cards as `accelscope --json` shows them."""

import json
import os
import subprocess
import sys
import time
from typing import Any

import pytest

from drm.tree import CASES, Case, Tree, fdinfo, hang

pytestmark = pytest.mark.slow


def snapshot(tree: Tree, *flags: str) -> Any:
    command = [sys.executable, "-m", "accelscope", "--json", "--host-root", str(tree.root), *flags]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return json.loads(subprocess.check_output(command, env=environment, timeout=30))


def cards(tree: Tree, *flags: str) -> dict[str, Any]:
    """Without the cards of any vendor's library that this machine may have."""
    found = snapshot(tree, *flags)["accelerators"]
    return {card["id"]: card for card in found if card["manufacturer"] != "nvidia"}


@pytest.mark.parametrize("name", ["amdgpu-apu-gtt", "amdxdna-accel-node", "v3d-inherited-fd"])
def test_a_case_reaches_json(tree: Tree, name: str) -> None:
    case = Case(next(path for path in CASES if path.stem == name), tree)
    case.show("after")
    (card,) = cards(tree, "--interval", "0.05").values()
    assert [row["pid"] for row in card["processes"]] == list(case.expected)
    for row in card["processes"]:
        expected = case.expected[row["pid"]]
        assert row["name"] is not None
        assert row["memoryUsedBytes"] == expected["memory_bytes"]
        assert row["engines"] == dict.fromkeys(expected["engines_percent"], 0)


def test_nothing_waits_where_no_rate_is_due(tree: Tree) -> None:
    tree.device("amdgpu", ids=["0x1002", "0x73bf"], files={"gpu_busy_percent": 250})
    began = time.monotonic()
    card = cards(tree, "--interval", "20")["amd-0000:03:00.0"]
    assert time.monotonic() - began < 15
    assert card["processes"] == []
    assert card["absent"]["coresUtilizationPercent"]["reason"] == "invalid_data"


@pytest.mark.parametrize("where", ["sysfs", "fdinfo"])
def test_a_hung_card_costs_the_other_nothing(tree: Tree, where: str) -> None:
    ids = ["0x1002", "0x73bf"]
    stuck = tree.device("amdgpu", ids=ids)
    tree.device("amdgpu", "0000:04:00.0", ["card1", "renderD129"], ids, {"gpu_busy_percent": 12})
    tree.open(11, fdinfo(1, resident_vram="1 KiB"), "/dev/dri/renderD129")
    hang(stuck / "gpu_busy_percent" if where == "sysfs" else tree.open(10, ""))

    found = cards(tree, "--timeout", "1.5")
    hung, healthy = found["amd-0000:03:00.0"], found["amd-0000:04:00.0"]
    why = hung["absent"]["coresUtilizationPercent"]
    assert why["reason"] == "timed_out"
    assert ("gpu_busy_percent" if where == "sysfs" else "fdinfo") in why["detail"]
    assert hung["name"].startswith("AMD")
    assert healthy["coresUtilizationPercent"] == 12
    assert [(row["pid"], row["memoryUsedBytes"]) for row in healthy["processes"]] == [(11, 1024)]

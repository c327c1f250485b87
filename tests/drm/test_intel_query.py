"""The memory queries, through a real ioctl() that a preloaded library answers."""

import errno
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from accelscope.model.absent import Reason
from drm.bench import Bench, reason, refused
from drm.tree import Tree, link, write

GIB = 2**30
SYSTEM = f"0 {64 * GIB} 0\n"
NODE = "dev/dri/renderD128"
PROGRAM = """
import os, pickle, sys
from drm.bench import Bench
before = os.listdir("/proc/self/fd")
bench = Bench(sys.argv[1])
bench.read()
figures = bench.read().figures
assert os.listdir("/proc/self/fd") == before, "the node was left open"
pickle.dump((figures, bench.answers), sys.stdout.buffer)
"""

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("driver", ["i915", "xe"])]


@pytest.fixture(scope="module")
def shim(tmp_path_factory: pytest.TempPathFactory) -> Path:
    library = tmp_path_factory.mktemp("shim") / "intel_ioctl.so"
    source = Path(__file__).with_name("intel_ioctl.c")
    subprocess.run(["cc", "-Wall", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


def ask(tree: Tree, shim: Path, driver: str, regions: str) -> Any:
    """The figures and the answers of a second reading."""
    tree.device(driver)
    write(tree.root, {NODE: regions})
    environment = os.environ | {"LD_PRELOAD": str(shim), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", PROGRAM, str(tree.root)]
    return pickle.loads(subprocess.check_output(command, env=environment, timeout=30))


def test_a_cards_tiles_add_up(tree: Tree, shim: Path, driver: str) -> None:
    figures, _ = ask(tree, shim, driver, f"{SYSTEM}1 {8 * GIB} {GIB}\n1 {8 * GIB} {4 * GIB}\n")
    sizes = [figures[f"memory_{part}_bytes"] for part in ("total", "used", "free")]
    assert (figures["memory_kind"], sizes) == ("dedicated", [16 * GIB, 5 * GIB, 11 * GIB])


def test_without_perfmon_the_card_is_not_empty(tree: Tree, shim: Path, driver: str) -> None:
    figures, _ = ask(tree, shim, driver, f"{SYSTEM}1 {8 * GIB} 0\n")
    assert figures["memory_total_bytes"] == 8 * GIB
    assert reason(figures["memory_used_bytes"]) is Reason.PERMISSION
    assert reason(figures["memory_free_bytes"]) is Reason.PERMISSION


def test_an_integrated_gpu_is_asked_once(tree: Tree, shim: Path, driver: str) -> None:
    figures, answers = ask(tree, shim, driver, SYSTEM)
    assert figures["memory_kind"] == "unified"
    assert reason(figures["memory_total_bytes"]) is Reason.UNSUPPORTED
    assert NODE not in str(answers)


@pytest.mark.parametrize(
    ("regions", "why"),
    [
        (f"-{errno.EINVAL} 0 0", Reason.UNSUPPORTED),
        (f"-{errno.EIO} 0 0", Reason.DRIVER_ERROR),
        (f"-{errno.ENODEV} 0 0", Reason.DEVICE_LOST),
        (f"1 {GIB} {2 * GIB}", Reason.INVALID_DATA),
        ("", Reason.INVALID_DATA),
    ],
)
def test_a_bad_answer_has_its_reason(
    tree: Tree, shim: Path, driver: str, regions: str, why: Reason
) -> None:
    assert reason(ask(tree, shim, driver, regions)[0]["memory_used_bytes"]) is why


def test_a_refused_node_names_the_remedy(tree: Tree, bench: Bench, driver: str) -> None:
    tree.device(driver)
    write(tree.root, {NODE: ""})
    with refused(tree.root / NODE):
        total = bench.read().figures["memory_total_bytes"]
    assert reason(total) is Reason.PERMISSION
    assert "group" in total.detail


def test_another_devices_node_is_not_opened(tree: Tree, bench: Bench, driver: str) -> None:
    tree.device(driver, files={"drm/renderD128/dev": "226:128\n"})
    link(tree.root / NODE, "/dev/null")
    assert "not this card's" in bench.read().figures["memory_total_bytes"].detail

"""AMD's own rocm-smi reads the simulator's tree, so it does not share our beliefs about sysfs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from crosscheck.checks import TOTAL, USED, WITHOUT_AGENT
from support import ACCELSCOPE, GIB, MIB, PATIENCE, ROOT, environment, need

pytestmark = pytest.mark.slow

TOOL = ROOT / ".cache/rocm-smi/bin/rocm-smi"  # Where .ci/run installs it.


def scenario(first_bytes=3 * GIB):
    shared = {"pid": 700, "memory_bytes": 2 * GIB}
    cards = [
        {"processes": [{"pid": 701, "memory_bytes": first_bytes, "sm_percent": 30}, shared]},
        {"memory_total_bytes": 65520 * MIB, "processes": [shared]},
        {},
    ]
    return {"amd": {"cards": cards}}


@pytest.fixture
def crosscheck(tmp_path):
    """We read one machine, and the tool has the other's tree on /sys."""
    need("unshare", "mount", root=True)
    if not TOOL.exists():
        pytest.skip("needs rocm-smi from conda-forge, as .ci/run installs it")

    def run(ours, theirs):
        bound = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /sys && exec "$@"']
        command = [*ACCELSCOPE, "crosscheck", "--json", "--no-workload", "--out", tmp_path]
        env = environment(ours) | WITHOUT_AGENT | {"PATH": f"{TOOL.parent}:{os.environ['PATH']}"}
        env["PATH"] += f":{Path(ACCELSCOPE[0]).parent}"  # The tool is a Python script.
        done = subprocess.run(
            [*bound, theirs.root / "sys", *command], env=env, capture_output=True, timeout=PATIENCE
        )
        report = json.loads(done.stdout)
        version = json.loads((tmp_path / "evidence.json").read_text())["versions"]["rocm-smi"]
        assert version.startswith("4.0.0+"), "this is not the tool of ROCm 7.0.2"
        assert report["onHardware"] is False
        rows = [r for r in report["rows"] if r["source"] == "rocm-smi" and r["figure"] != "name"]
        return done.returncode, rows

    return run


def test_it_agrees_on_every_card_and_process(simulate, crosscheck):
    machine = simulate(scenario())
    status, rows = crosscheck(machine, machine)
    assert (status, {row["verdict"] for row in rows}) == (0, {"agrees"}), rows
    totals = [row["theirs"] // MIB for row in rows if row["figure"] == TOTAL]
    assert totals == [196592, 65520, 196592]
    assert sum(row["figure"] == USED and not row["pid"] for row in rows) == 3
    held = {row["pid"]: row["theirs"] for row in rows if row["pid"]}
    assert held == {700: 4 * GIB, 701: 3 * GIB}


def test_one_page_of_difference_fails(simulate, crosscheck):
    status, rows = crosscheck(simulate(scenario(3 * GIB + 4096)), simulate(scenario()))
    differing = [(row["figure"], row["pid"]) for row in rows if row["verdict"] == "disagrees"]
    assert (status, differing) == (1, [(USED, None), (USED, 701)])

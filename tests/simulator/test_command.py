"""python -m simulator, and the faults that only another process can survive."""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from simulator import named

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
SIMULATOR = [sys.executable, "-m", "simulator"]
LOAD = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2()"]


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [*SIMULATOR, *arguments]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=60)


def saved(folder: Path, scenario: dict) -> str:
    (folder / "scenario.json").write_text(json.dumps(scenario))
    return str(folder / "scenario.json")


def test_list_names_every_scenario() -> None:
    assert [line.split()[0] for line in run("--list").stdout.splitlines()] == named()


def test_the_command_sees_the_machine_and_gives_the_exit_status() -> None:
    done = run("idle", "--", "sh", "-c", 'cat "$ACCELSCOPE_HOST_ROOT/etc/hostname"; exit 7')
    assert (done.returncode, done.stdout) == (7, "gpu-01\n")


def test_the_live_scenario_gives_a_slice_its_enforcing_library() -> None:
    create = ["slice", "create", "small", "--device", "nvidia:0", "--memory", "8GiB", "--json"]
    done = run("live", "--", sys.executable, "-m", "accelscope", *create)
    assert json.loads(done.stdout)["enforcement"]["memory"] == "preload"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["idle"], 2), (["nowhere", "--", "true"], 2), (["idle", "--", "no-such-program"], 127)],
)
def test_wrong_usage_is_explained(arguments: list[str], status: int) -> None:
    done = run(*arguments)
    assert done.returncode == status
    assert done.stderr and "Traceback" not in done.stderr


def test_a_signal_is_passed_on_and_the_machine_removed() -> None:
    script = 'echo "$ACCELSCOPE_HOST_ROOT"; exec sleep 60'
    command = [*SIMULATOR, "idle", "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as process:
        root = Path(process.stdout.readline().strip())
        assert root.is_dir()
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    assert not root.exists()


@pytest.mark.parametrize("symbol", ["load", "nvmlInit*"])
def test_a_library_can_print_and_crash(tmp_path: Path, symbol: str) -> None:
    faults = [
        {"symbol": symbol, "action": "print", "text": "hello"},
        {"symbol": symbol, "action": "crash"},
    ]
    done = run(saved(tmp_path, {"nvidia": {"faults": faults}}), "--", *LOAD)
    assert (done.returncode, done.stdout) == (128 + signal.SIGSEGV, "hello\n")


def test_a_broken_library_cannot_be_loaded(tmp_path: Path) -> None:
    done = run(saved(tmp_path, {"nvidia": {"library": "broken"}}), "--", *LOAD)
    assert "OSError" in done.stderr

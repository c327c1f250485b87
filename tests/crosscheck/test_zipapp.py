"""The one file, under a Python that can see nothing else."""

import json
import subprocess
import sys
import zipfile

import pytest

import nodes
from accelscope.cli.commands import COMMANDS
from preflight.runs import QUOTA, flags, one_card
from support import PATIENCE, ROOT, environment, need, valid
from tools import zipapp

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pyz(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    path = folder / "accelscope.pyz"
    subprocess.run([sys.executable, "-S", "-m", "tools.zipapp", path], cwd=ROOT, check=True)

    def run(machine, *arguments):
        command = [sys.executable, "-I", "-S", path, *map(str, arguments)]
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run(
            command, env=environment(machine), cwd=folder, timeout=PATIENCE, **streams
        )
        assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
        return done

    return run


def test_status_doctor_and_the_demo(simulate, pyz):
    machine = simulate(nvidia={"cards": [{}]}, hygon={"cards": [{"name": "From HSA"}]})
    cards = valid(json.loads(pyz(machine, "--json").stdout))["accelerators"]
    assert [card["name"] for card in cards] == ["NVIDIA H100 80GB HBM3", "From HSA"]
    assert "nvidia: ok" in pyz(machine, "doctor").stdout
    assert "DEMO" in pyz(None, "--demo").stdout


@pytest.mark.parametrize("is_for_this_python", [True, False])
def test_bytecode_serves_its_own_python_and_sources_serve_others(tmp_path, is_for_this_python):
    """The form that must not be used is spoiled, so using it would fail."""
    built, changed = tmp_path / "built.pyz", tmp_path / "changed.pyz"
    zipapp.build(built)
    with zipfile.ZipFile(built) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if is_for_this_python and f"{name}c" in old.NameToInfo:
                content = b"raise SystemExit(3)"
            elif not is_for_this_python and name.endswith(".pyc"):
                content = b"\0\0\r\n" + content[4:16]
            new.writestr(name, content)
    assert b"DEMO" in subprocess.check_output([sys.executable, "-I", "-S", changed, "--demo"])


def test_crosscheck_has_its_workload_and_its_agent(simulate, pyz, tmp_path):
    done = pyz(
        simulate(live=True, nvidia={"cards": [{}]}), "crosscheck", "--json", "--out", tmp_path
    )
    assert done.returncode == 0
    assert {(row["source"], row["verdict"]) for row in json.loads(done.stdout)["rows"]} == {
        ("workload", "agrees"),
        ("nvidia-smi", "agrees"),
        ("agent", "agrees"),
    }


@nodes.on_node("bare")
def test_preflight_measures_a_slice(pyz, tmp_path):
    with nodes.machine(tmp_path, one_card("metax")) as machine:
        done = pyz(machine, "preflight", "--json", *flags(machine))
    (row,) = (row for row in json.loads(done.stdout)["rows"] if row["capability"] == QUOTA)
    assert (row["state"], row["depth"]) == ("ok", "measured")


@pytest.mark.parametrize("command", ["device-plugin", "keygen key", "appraise --out out"])
def test_other_commands_say_what_to_install(pyz, command):
    done = pyz(None, *command.split())
    assert done.returncode == 1 and "pip install" in done.stderr


def test_every_command_has_its_help(pyz):
    script = pyz(None, "completion", "bash").stdout
    assert [command for command in COMMANDS if command not in script] == []


def test_make_builds_it_without_a_virtual_environment():
    need("make")
    steps = subprocess.check_output(["make", "-nB", "zipapp"], cwd=ROOT, text=True)
    assert "tools.zipapp accelscope.pyz" in steps and "pip" not in steps.replace("zipapp", "")

"""The one file, under a Python that can see nothing else."""

import json
import subprocess
import sys

import pytest

import nodes
from accelscope.cli.commands import COMMANDS
from preflight.runs import QUOTA, flags, one_card
from support import PATIENCE, ROOT, environment, need, valid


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


def test_crosscheck_has_its_workload_and_no_agent(simulate, pyz, tmp_path):
    done = pyz(
        simulate(live=True, nvidia={"cards": [{}]}), "crosscheck", "--json", "--out", tmp_path
    )
    assert done.returncode == 0
    assert {(row["source"], row["verdict"]) for row in json.loads(done.stdout)["rows"]} == {
        ("workload", "agrees"),
        ("nvidia-smi", "agrees"),
        ("agent", "absent"),
    }


@nodes.on_node("bare")
def test_preflight_measures_a_slice(pyz, tmp_path):
    with nodes.machine(tmp_path, one_card("metax")) as machine:
        done = pyz(machine, "preflight", "--json", *flags(machine))
    (row,) = (row for row in json.loads(done.stdout)["rows"] if row["capability"] == QUOTA)
    assert (row["state"], row["depth"]) == ("ok", "measured")


@pytest.mark.parametrize("command", ["serve", "device-plugin", "keygen key", "appraise --out out"])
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

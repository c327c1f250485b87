"""Exit status 0 means that each card's memory was compared with a source that is not ours."""

import os
import subprocess

import pytest

from crosscheck.checks import TOTAL, USED, WITHOUT_AGENT, in_front, tools_of
from support import ACCELSCOPE, GIB, PATIENCE, environment, run

pytestmark = pytest.mark.slow

ONE_CARD = {"cards": [{"processes": [{}]}]}


def without_tool(machine):
    return {"PATH": str(machine.folder / "nothing")}


def test_the_tool_alone_is_enough(simulate, check):
    assert check(simulate(nvidia=ONE_CARD), "--no-workload").verdict == "passed"


def test_the_workload_alone_is_enough(simulate, check, tmp_path):
    machine = simulate(live=True, nvidia={"cards": [{}]})
    found = check(machine, env=in_front(machine, tmp_path, "nvidia-smi", "exit 9"))
    assert found.verdict == "passed" and "agrees" not in found.verdicts(source="nvidia-smi")


def test_our_own_agent_is_no_second_source(simulate, check):
    machine = simulate(metax=ONE_CARD)
    found = check(machine, "--no-workload", env=without_tool(machine), with_agent=True)
    assert found.verdicts(source="agent", figure=USED) == {"agrees"}
    assert found.verdict == "not_proven"
    assert "needs the vendor's tool" in found.done.stderr.splitlines()[-1]


def test_a_total_alone_is_not_enough(simulate, check, tmp_path):
    machine = simulate(amd={"cards": [{}]})
    script = '"$real" "$@" | grep -v "Used Memory"'
    found = check(machine, "--no-workload", env=in_front(machine, tmp_path, "rocm-smi", script))
    assert found.verdicts(source="rocm-smi", figure=TOTAL) == {"agrees"}
    assert found.verdict == "not_proven"


def test_a_maker_without_its_library_is_not_proven_beside_one_that_agrees(simulate, check):
    machine = simulate(nvidia=ONE_CARD, metax=ONE_CARD | {"library": "absent"})
    (machine.folder / "bin/mx-smi").unlink()
    assert check(machine, "--no-workload").verdict == "not_proven"
    assert check(machine, "--no-workload", "--device", "nvidia:0").verdict == "passed"
    assert check(machine, "--no-workload", "--manufacturer", "nvidia").verdict == "passed"


def test_one_hung_card_is_not_proven(simulate, check):
    hang = {"symbol": "nvmlDeviceGetMemoryInfo*", "card": 1, "action": "hang"}
    machine = simulate(nvidia={"cards": [{}, {}], "faults": [hang]})
    found = check(machine, "--no-workload", "--timeout", 2)
    assert found.verdict == "not_proven" and "accelscope doctor" in found.done.stderr


def test_a_cap_that_was_not_seen_to_hold_is_not_proven(simulate, check):
    found = check(simulate(nvidia=ONE_CARD), "--no-workload", "--preflight")
    assert found.verdict == "not_proven" and "no memory cap was seen" in found.done.stderr


def test_the_last_line_is_the_verdict(simulate, tmp_path):
    machine = simulate(metax=ONE_CARD)
    env = WITHOUT_AGENT | without_tool(machine)
    done = run(machine, "crosscheck", "--no-workload", "--out", tmp_path, env=env)
    assert done.returncode == 3 and done.stdout.splitlines()[-1].startswith("NOT PROVEN: metax:0")


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_failure_survives_a_closed_pipe_and_keeps_its_evidence(simulate, tmp_path, flags):
    other = tools_of(simulate(metax={"cards": [{"memory_used_bytes": 9 * GIB}]}))
    env = environment(simulate(metax={"cards": [{}]})) | other | WITHOUT_AGENT
    reading, writing = os.pipe()
    os.close(reading)
    command = [*ACCELSCOPE, "crosscheck", "--no-workload", "--out", tmp_path, *flags]
    status = subprocess.call(command, env=env, stdout=writing, stderr=writing, timeout=PATIENCE)
    os.close(writing)
    assert status == 1 and (tmp_path / "evidence.json").exists()

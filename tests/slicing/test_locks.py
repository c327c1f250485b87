"""A card that is stuck holds up only those who want that card, and they are told why."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from accelscope.slicing.locks import Busy, locked
from support import ACCELSCOPE, PATIENCE, environment, eventually

pytestmark = pytest.mark.slow

# Prints how often the ledger was opened, and how many workers were started for a step.
COUNTING = """
import sys
from accelscope.cli.main import main
counts = [0, 0]
def count(event, arguments):
    counts[0] += event == "open" and str(arguments[0]).endswith("ledger.json")
    counts[1] += event == "subprocess.Popen"
sys.addaudithook(count)
status = main(["slice", *sys.argv[1:]])
print(status, *counts)
"""


@contextlib.contextmanager
def started(node, *arguments):
    command = [*ACCELSCOPE, "slice", *map(str, arguments), "--timeout", "1000"]
    env = environment(node.machine) | node.env
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def set_faults(node, vendor, *faults):
    node.machine.scenario[vendor]["faults"] = list(faults)
    node.machine.update()


def counted(node, *arguments):
    env = environment(node.machine) | node.env
    command = [sys.executable, "-c", COUNTING, *arguments]
    return [*map(int, subprocess.check_output(command, env=env, text=True).split()[-3:])]


def test_a_stuck_card_holds_up_no_other_and_its_waiter_names_the_holder(bench):
    node = bench(metax={"cards": [{}, {}]})
    hang = {"symbol": "mxSmlCreateSgpu", "card": 0, "action": "hang", "until_cleared": True}
    set_faults(node, "metax", hang)
    with started(node, "create", "a", "--device", 0, "--memory", "8GiB") as stuck:
        eventually(node.records)
        node.text("create", "b", "--device", 1, "--memory", "8GiB")
        node.text("release", "b")
        assert "exists" in node.run("create", "a", "--device", 1, "--memory", "8GiB").stderr
        with started(node, "create", "c", "--device", 0, "--memory", "8GiB") as waiter:
            said = waiter.stderr.readline()
            assert f"metax:0 is held by `accelscope slice create a` (pid {stuck.pid})" in said
            assert [record["state"] for record in node.records()] == ["making"]
            set_faults(node, "metax")
            assert (stuck.wait(PATIENCE), waiter.wait(PATIENCE)) == (0, 0)
    assert sorted(node.listed()) == ["a", "c"]


def test_reclaim_mends_other_cards_while_it_waits_for_one(bench):
    node = bench(metax={"cards": [{}, {}]})
    node.text("create", "b", "--device", 1, "--memory", "8GiB")
    (path := node.cdi / "accelscope.io-slice_b.json").unlink()
    hang = {"symbol": "mxSmlCreateSgpu", "card": 0, "action": "hang", "until_cleared": True}
    set_faults(node, "metax", hang)
    with started(node, "create", "a", "--device", 0, "--memory", "8GiB") as stuck:
        eventually(lambda: len(node.records()) == 2)
        with started(node, "reclaim") as reclaim:
            eventually(path.exists)
            assert f"pid {stuck.pid}" in reclaim.stderr.readline()
            set_faults(node, "metax")
            assert (stuck.wait(PATIENCE), reclaim.wait(PATIENCE)) == (0, 0)
    assert [each["state"] for each in node.listed().values()] == ["ready", "ready"]


def test_version_0_1_and_this_one_take_turns(bench):
    """That version holds `ledger.lock` exclusively, and rolls back whatever is half made."""
    node = bench(metax={"cards": [{}]})
    lock = str(node.state / "ledger.lock")
    hang = {"symbol": "mxSmlCreateSgpu", "action": "hang", "until_cleared": True}
    set_faults(node, "metax", hang)
    with contextlib.ExitStack() as old:
        old.enter_context(locked(lock, 0))
        with started(node, "create", "a", "--memory", "8GiB") as new:
            assert f"metax:0 cannot be changed while pid {os.getpid()}" in new.stderr.readline()
            assert node.records() == []
            old.close()
            eventually(node.records)
            with pytest.raises(Busy), locked(lock, 0):
                pass
            set_faults(node, "metax")
            assert new.wait(PATIENCE) == 0


def test_changes_on_many_cards_at_once_lose_no_record(bench):
    node = bench(nvidia={"cards": [{}] * 4})
    with contextlib.ExitStack() as stack:
        create = ("create", "--memory", "1GiB", "--device")
        racers = [stack.enter_context(started(node, *create, n % 4, f"s{n % 7}")) for n in range(8)]
        assert sorted(racer.wait(PATIENCE) for racer in racers) == [0] * 7 + [1]
    assert sorted(node.listed()) == [f"s{n}" for n in range(7)]


def test_an_idle_reclaim_starts_one_worker_and_list_reads_the_ledger_once(bench):
    node = bench(nvidia={"cards": [{}, {}]})
    for number in range(4):
        node.text("create", f"s{number}", "--device", number % 2, "--memory", "1GiB")
    assert counted(node, "list") == [0, 1, 0]
    with locked(str(node.state / "ledger.lock"), 0):  # It needs no lock either.
        assert counted(node, "reclaim")[::2] == [0, 1]


def test_a_card_that_crashes_its_driver_fails_only_its_own_slices(bench):
    node = bench(nvidia={"cards": [{}, {}]})
    for number in range(2):
        node.text("create", f"s{number}", "--device", number, "--memory", "1GiB")
    set_faults(node, "nvidia", {"symbol": "nvmlDeviceGetMinorNumber", "card": 0, "action": "crash"})
    outcomes = json.loads(node.run("reclaim", "--json").stdout)["outcomes"]
    assert [(each["name"], each["action"]) for each in outcomes] == [("s0", "failed")]


def test_a_lost_card_is_a_failure_and_no_typo(bench):
    node = bench(nvidia={"cards": [{}, {"lost": True}]})
    lost = node.machine.scenario["nvidia"]["cards"][1]["uuid"]
    assert node.run("create", "a", "--memory", "1GiB", "--device", lost).returncode == 1

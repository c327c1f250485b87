"""Seeded series of commands, each killed at a random step."""

import random
import signal
import subprocess
import sys

import pytest

from support import PATIENCE, environment

pytestmark = pytest.mark.slow

# Dies at the Nth change to a file, or start of a worker, after the ledger's lock was asked for.
DOOMED = """
import os, sys
from accelscope.cli.main import main
left, me, armed = int(sys.argv[1]), os.getpid(), False
STEPS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "subprocess.Popen"}
def count(event, _):
    global left, armed
    armed = armed or event == "fcntl.flock"
    if armed and event in STEPS and os.getpid() == me:
        left -= 1
        if left < 0:
            os.kill(me, 9)
sys.addaudithook(count)
sys.exit(main(["slice", *sys.argv[2:]]))
"""


@pytest.mark.parametrize("vendor", ["nvidia", "hygon", "metax", "cambricon"])
def test_no_kill_leaks_or_loses_a_slice(bench, vendor):
    node, chance = bench(**{vendor: {"cards": [{}]}}), random.Random(vendor)
    env = environment(node.machine) | node.env
    kept, in_doubt, statuses = set(), set(), []
    for turn in range(30):
        names = sorted(record["name"] for record in node.records())
        command, steps = ["create", f"s{turn}", "--memory", "25%", "--cores", "25"], 30
        if names and chance.random() < len(names) / 5:
            command, steps = ["release", chance.choice(names)], 18
        elif chance.random() < 0.15:
            command, steps = ["reclaim"], 10
        doomed = [sys.executable, "-c", DOOMED, str(chance.randrange(steps)), *command]
        done = subprocess.run(doomed, env=env, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode in (0, -signal.SIGKILL) or "does not fit" in done.stderr, done.stderr
        statuses.append(done.returncode)
        kept -= set(command[1:2])
        if done.returncode == -signal.SIGKILL:
            in_doubt |= set(command[1:2])
        elif done.returncode == 0 and command[0] == "create":
            kept.add(command[1])
        elif done.returncode == 0:
            in_doubt -= set(command[1:2])
        records = node.records()
        assert kept <= {record["name"] for record in records if record["state"] == "ready"}
        assert {record["name"] for record in records} <= kept | in_doubt
        assert len(records) <= 4
        if turn % 10 == 9:
            check_that_host_and_ledger_agree(node, vendor)
    assert statuses.count(0) >= 3 and statuses.count(-signal.SIGKILL) >= 8


def check_that_host_and_ledger_agree(node, vendor):
    node.text("reclaim")
    records = node.records()
    assert all(each["state"] == "ready" for each in node.listed().values())
    files = [f"accelscope.io-slice_{record['name']}.json" for record in records]
    assert node.files() == sorted(files + [record["tag"] for record in records])
    if vendor in ("metax", "cambricon"):
        assert len(node.machine.driver_slices(vendor)) == len(records)

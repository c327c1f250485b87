"""What every command shares: finding the command, names in flags, and closed pipes."""

import json
import os
import subprocess

import pytest

from accelscope.cli.commands import COMMANDS, _split, parser_for
from support import ACCELSCOPE, PATIENCE, ROOT, environment, run, text

pytestmark = pytest.mark.slow_after_first

LOST = {"nvidia": {"cards": [{}, {"lost": True, "uuid": "GPU-lost"}]}}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_switch_may_stand_before_its_command(command):
    actions = parser_for(command)._actions
    switches = [name for action in actions if action.nargs == 0 for name in action.option_strings]
    assert switches
    assert [_split([name, command, "x"]) for name in switches] == [
        (command, [name, "x"]) for name in switches
    ]


def test_the_word_help_stands_for_the_flag():
    assert _split(["help"]) == (None, ["--help"])
    assert _split(["help", "slice", "create"]) == ("slice", ["create", "--help"])
    assert _split(["--user", "help"]) == (None, ["--user", "help"])


def test_a_flags_value_may_be_named_like_a_command():
    assert _split(["--user", "doctor"]) == (None, ["--user", "doctor"])
    assert _split(["--user", "top", "top"]) == ("top", ["--user", "top"])
    assert _split(["--expect", "8", "check"]) == ("check", ["--expect", "8"])


@pytest.mark.parametrize("command", [[], ["top"], ["--demo"], ["--count", 2]])
def test_a_mistyped_user_is_refused(simulate, command):
    done = run(simulate("idle"), *command, "--user", "alice,alcie")
    assert (done.returncode, done.stdout) == (2, "")
    assert "no such user: 'alcie'" in done.stderr


@pytest.mark.parametrize("user", ["carol", "root", "4242"])
def test_a_user_without_a_process_is_no_error(simulate, user):
    assert run(simulate("idle"), "--user", user).returncode == 0


@pytest.mark.parametrize("command", [[], ["preflight", "--dry-run"]])
def test_a_lost_card_is_no_typo(simulate, command):
    done = run(simulate(LOST), *command, "--device", "GPU-lost")
    assert (done.returncode, "GPU_IS_LOST" in done.stderr) == (1, True)
    assert run(simulate(LOST), *command, "--device", "amd:0").returncode == 2


def test_a_replayed_series_is_summed_by_owner():
    recording = ROOT / "tests/data/recordings/version-1.recording"
    lines = text(None, "--replay", recording, "--count", 3, "--by", "user").splitlines()
    assert lines
    assert all(json.loads(line)["by"] == "user" and json.loads(line)["groups"] for line in lines)


@pytest.mark.parametrize(
    "command",
    [
        ["preflight", "--dry-run"],
        ["preflight", "--dry-run", "--json"],
        ["query", "--query-gpu=name,memory.used", "--format=csv"],
        ["query", "--query-gpu=nonsense", "--format=csv"],
        ["check"],
        ["--device", "GPU-lost"],
        ["--no-such-flag"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.slow
def test_closed_pipes_change_no_failures_status(simulate, command, unbuffered):
    machine = simulate(LOST)
    reader, writer = os.pipe()
    os.close(reader)
    env = environment(machine) | {"PYTHONUNBUFFERED": unbuffered}
    status = subprocess.call(
        [*ACCELSCOPE, *command], env=env, stdout=writer, stderr=writer, timeout=PATIENCE
    )
    os.close(writer)
    assert status == run(machine, *command).returncode != 0

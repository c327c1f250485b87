import json
import os
import pty
import re
import subprocess
import time
from dataclasses import replace
from datetime import datetime

import pytest
from wcwidth import wcswidth

from accelscope.model.filters import one_card
from accelscope.model.health import fault, warning
from accelscope.model.snapshot import STORED_EARLIER
from accelscope.sampling.recording import demo
from accelscope.views.layout import Terminal
from accelscope.views.status import status_text
from support import ACCELSCOPE, GIB, cards, environment, read, run, started, text, valid, why

pytestmark = pytest.mark.slow_after_first

NASTY = "a\nb\x1b]0;owned\x07\x1b[2J\x9b\u202e"
ESCAPE = re.compile(r"\x1b\[\d+m")


def on_a_terminal(machine, *arguments, **env):
    ours, theirs = pty.openpty()
    env = environment(machine) | {"TERM": "xterm"} | env
    with subprocess.Popen([*ACCELSCOPE, *arguments], env=env, stdout=theirs):
        os.close(theirs)
        chunks = []
        try:
            while chunk := os.read(ours, 65536):
                chunks.append(chunk)
        except OSError:  # How a terminal says that its other end has closed.
            pass
    os.close(ours)
    return b"".join(chunks).decode().replace("\r\n", "\n")


def test_the_table_shows_cards_owners_and_a_footnote_for_each_absent_figure(simulate):
    shown = text(simulate("demo"))
    for expected in ("69.6/79.6 GiB", "pod ml/train-0", "podman chat-api", "job 90412", "█"):
        assert expected in shown
    assert "n/a¹" in shown
    assert "¹ unsupported: nvmlDeviceGetUtilizationRates" in shown
    assert "\x1b" not in shown


@pytest.mark.slow
def test_colour_needs_a_terminal_and_obeys_no_color_unless_a_flag_says_otherwise(simulate):
    machine = simulate("idle")
    assert "\x1b[" in on_a_terminal(machine)
    assert "\x1b[" in on_a_terminal(machine, NO_COLOR="")
    assert "\x1b" not in on_a_terminal(machine, NO_COLOR="0")
    assert "\x1b" not in on_a_terminal(machine, TERM="dumb")
    assert "\x1b[" in on_a_terminal(machine, "--color", "always", NO_COLOR="1")


@pytest.mark.slow
def test_other_users_text_is_inert_on_one_row_and_fits_80_cells(simulate):
    rows = [{"name": NASTY[:9], "command": [NASTY]}, {"command": ["python", "训练模型" * 30]}]
    rows.append({"podman": NASTY, "command": ["python", "e\u0301" * 90]})
    machine = simulate(hostname="h\x1b[2J", nvidia={"cards": [{"name": NASTY, "processes": rows}]})
    shown = ESCAPE.sub("", on_a_terminal(machine))
    assert all(line.isprintable() and 0 <= wcswidth(line) <= 80 for line in shown.split("\n"))
    assert len([line for line in shown.split("\n") if "alice" in line]) == 3
    for command in ((), ("--json",), ("doctor",), ("--by", "container")):
        assert text(machine, *command).replace("\n", "").isprintable()
    assert "训练模型" * 30 in text(machine)
    assert cards(machine)[0]["processes"][0]["command"] == NASTY


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (["--ascii"], {}),
        ([], {"LC_ALL": "C"}),
        ([], {"LANG": "C"}),
        ([], {"LC_CTYPE": "POSIX"}),
        ([], {"PYTHONIOENCODING": "latin-1"}),
    ],
)
def test_a_terminal_without_unicode_gets_ascii(simulate, arguments, env):
    machine = simulate(nvidia={"cards": [{"processes": [{"command": ["训练"]}]}]})
    shown = text(machine, *arguments, env=env)
    assert shown.isascii()
    assert "#" in shown


def test_the_table_says_nobody_only_when_every_list_was_read(simulate):
    assert "No process is using" in text(simulate("idle"))
    shown = text(simulate(nvidia={"cards": [{}, {"lost": True}]}))
    assert "No process is using" not in shown
    assert "The processes of card 1 could not be read¹" in shown


def test_the_table_words_each_health_issue_and_an_old_recordings_damage():
    def table(**figures):
        snapshot = demo().reading(40)
        card = replace(snapshot.accelerators[0], unhealthy=True, **figures)
        snapshot = replace(snapshot, accelerators=(card,))
        return status_text(snapshot, Terminal(None, True, False), None, None, False)

    shown = table(health_issues=(fault("a", "reset the card"), warning("b", "reseat it")))
    assert re.search(r"\[31m +! fault: reset the card.*\n.*\[33m +! warning: reseat it", shown)
    assert "reports damage" not in shown
    assert "! the driver reports damage" in table(health_issues=STORED_EARLIER)


def test_with_no_card_it_says_so_and_succeeds(simulate):
    assert "No card was found" in text(simulate(hostname="bare"))
    failing = {"faults": [{"symbol": "nvmlInit*", "code": 9}]}
    assert "No card could be read" in text(simulate(nvidia=failing))


def test_the_demo_is_labelled_and_reads_nothing_of_this_machine(simulate):
    machine = simulate(nvidia={"cards": [{}]}, log_calls=True)
    assert text(machine, "--demo").startswith("DEMO: a recording of a simulated machine")
    snapshot = read(machine, "--demo")
    assert (snapshot["source"], len(snapshot["accelerators"]) > 1) == ("recording", True)
    assert machine.calls() == []


@pytest.mark.slow
def test_use_is_summed_by_owner_with_idle_memory_and_without_sentinels(simulate):
    first = [
        {"user": "alice", "memory_bytes": 2 * GIB, "sm_percent": 30, "pod": "ml/a/main"},
        {"user": "bob", "memory_bytes": 8 * GIB, "slurm_job": 7},
        {"user": "bob", "memory_bytes": None, "slurm_job": 7},
    ]
    second = [
        {"user": "alice", "memory_bytes": GIB, "pod": "ml/a/side"},
        {"user": "alice", "memory_bytes": GIB, "encoder_percent": 20},
    ]
    machine = simulate(nvidia={"cards": [{"processes": first}, {"processes": second}]})

    def sums(by):
        keys = ("memoryUsedBytes", "coresUtilizationPercent", "idleMemoryBytes")
        return {g["name"]: [g[key] for key in keys] for g in read(machine, "--by", by)["groups"]}

    assert sums("user") == {"bob": [8 * GIB, 0, 8 * GIB], "alice": [4 * GIB, 30, GIB]}
    assert sums("pod")["ml/a"] == [3 * GIB, 30, GIB]
    assert set(sums("container")) == {"ml/a/main", "ml/a/side", None}
    assert set(sums("job")) == {"7", None}
    assert (
        read(machine, "--by", "user")["groups"][0]["memoryIncomplete"]["reason"] == "invalid_data"
    )
    assert re.search(r"bob +0 +2 +≥8.0 GiB¹ +0% +≥8.0 GiB¹", text(machine, "--by", "user"))


@pytest.mark.parametrize(
    "name", ["1", "nvidia:1", "gpu-b", "0000:C1:00.0", "00000000:c1:00.0", "c1:00.0"]
)
def test_a_device_has_many_names(simulate, name):
    machine = simulate(nvidia={"cards": [{}, {"uuid": "GPU-B", "address": "0000:c1:00.0"}]})
    assert [card["id"] for card in cards(machine, "--device", name)] == ["GPU-B"]


def test_an_index_that_two_makers_share_is_wrong_usage():

    card = next(iter(demo())).accelerators[0]
    with pytest.raises(ValueError, match="ambiguous; it may be nvidia:0, intel:0"):
        one_card("0", [card, replace(card, manufacturer="intel")])


def test_the_user_filter_admits_that_an_unknown_process_may_be_theirs(simulate):
    rows = [{"user": "alice"}, {"user": "bob"}]
    machine = simulate(nvidia={"cards": [{"processes": rows}, {"processes": [{"exists": False}]}]})
    for name in ("bob", "1002"):
        known, unknown = cards(machine, "--user", name)
        assert [process["user"] for process in known["processes"]] == ["bob"]
        assert (known["processesIncomplete"], unknown["processes"]) == (None, [])
        assert unknown["processesIncomplete"]["reason"] == "exited"


def test_another_makers_driver_is_left_alone(simulate):
    machine = simulate(nvidia={"cards": [{}]}, log_calls=True)
    assert (cards(machine, "--manufacturer", "intel"), machine.calls()) == ([], [])
    assert len(cards(machine, "--manufacturer", "NVIDIA,intel")) == 1


@pytest.mark.slow
def test_a_series_is_json_lines_at_least_an_interval_apart_on_average(simulate):
    machine = simulate("demo")
    began = time.time()  # Not the first line's time, which a busy machine makes late.
    printed = text(machine, "--count", 4, "--interval", 1)
    lines = [valid(json.loads(line)) for line in printed.splitlines()]
    last = datetime.fromisoformat(lines[-1]["timestamp"].replace("Z", "+00:00"))
    assert len(lines) == 4
    assert last.timestamp() - began > 3
    assert why(lines[0]["accelerators"][0]["processes"][0], "cpuPercent") == "no_baseline"


def test_one_reading_does_not_read_twice_for_cpu_use(simulate):
    machine = simulate(nvidia={"cards": [{"processes": [{}]}]}, log_calls=True)
    read(machine, "--interval", 600)
    assert [call.symbol for call in machine.calls()].count("nvmlDeviceGetPowerUsage") == 1


def test_flags_go_before_or_after_the_command_and_win_over_variables(simulate):
    root = simulate(hostname="chosen").root
    for arguments in (("--host-root", root, "status"), ("status", f"--host-root={root}")):
        assert read(simulate(hostname="other"), *arguments)["node"] == "chosen"
    assert len(cards(simulate("demo"), env={"ACCELSCOPE_DEVICE": "0,1"})) == 2
    assert read(simulate(users={"doctor": 1000}), "--user", "doctor")["source"] == "live"


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["statsu"], {}, "no command 'statsu'"),
        (["--jsn"], {}, "unrecognized arguments"),
        (["--timeout", "nan"], {}, "--timeout: nan is not from"),
        (["--interval", "-1"], {}, "--interval"),
        (["--count", "0"], {}, "--count: '0' is not a whole number"),
        (["--by", "team"], {}, "not one of user, pod, container, job"),
        (["--device", "9"], {}, "there is no card '9'; this machine has nvidia:0, nvidia:1"),
        (["--manufacturer", "nvidai"], {}, "'nvidai' is not one of"),
        (["--host-root", "/no/such\x1b"], {}, "does not exist"),
        ([], {"ACCELSCOPE_TIMEOUT": "soon"}, "ACCELSCOPE_TIMEOUT: 'soon' is not a number"),
    ],
)
def test_wrong_usage_names_its_cause(simulate, arguments, env, message):
    done = run(simulate("idle"), *arguments, env=env)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert done.stderr.rstrip("\n").isprintable()


def test_a_closed_pipe_ends_it_quietly(simulate):
    with started(simulate("idle"), "--count", 10**6, "--interval", 0.01) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_a_full_disk_is_a_failure_with_a_message(simulate):
    with open("/dev/full", "w") as full, started(simulate("idle"), stdout=full) as process:
        assert process.wait() == 1
        assert process.stderr.read().strip().endswith("No space left on device")


def test_sums_over_lists_that_were_not_read_are_not_passed_off_as_whole(simulate):
    snapshot = read(simulate("no-library"), "--by", "user")
    assert why(snapshot, "groups") == "no_library"
    snapshot = read(simulate("lost-card"), "--by", "user")
    assert snapshot["groupsIncomplete"]["reason"] == "device_lost"
    assert {group["memoryIncomplete"]["reason"] for group in snapshot["groups"]} == {"device_lost"}
    assert read(simulate("idle"), "--by", "user")["groups"] == []


def test_a_device_that_may_be_the_lost_one_is_a_failure_and_not_wrong_usage(simulate):
    done = run(
        simulate(nvidia={"cards": [{}, {"uuid": "GPU-b", "lost": True}]}), "--device", "GPU-b"
    )
    assert (done.returncode, "GPU_IS_LOST" in done.stderr) == (1, True)

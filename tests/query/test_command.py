import json
import os
import signal
import subprocess
import sys

import pytest

from support import ACCELSCOPE, GIB, PATIENCE, cards, environment, eventually, run, started, text

pytestmark = pytest.mark.slow

INDEX = ("query", "--query-gpu=index", "--format=csv")
# GPUtil imports distutils for Windows alone, and Python has had none since 3.12.
GPUTIL = """
import json, sys, types
sys.modules["distutils"] = types.SimpleNamespace(spawn=None)
import GPUtil
print(json.dumps([[vars(gpu) for gpu in GPUtil.getGPUs()], GPUtil.getAvailable(limit=9)]))
"""


@pytest.mark.parametrize("vendor", ["nvidia", "amd", "cambricon"])
def test_gputil_works_unchanged_through_a_one_line_wrapper(simulate, tmp_path, vendor):
    busy = {"utilization_percent": 90, "processes": [{"memory_bytes": 2 * GIB}]}
    machine = simulate({vendor: {"cards": [busy, {}]}})
    wrapper = tmp_path / "nvidia-smi"
    wrapper.write_text(f'#!/bin/sh\nexec {" ".join(ACCELSCOPE)} query "$@"\n')
    wrapper.chmod(0o755)
    env = environment(machine)
    env["PATH"] = f"{tmp_path}:{env['PATH']}"
    printed = subprocess.check_output([sys.executable, "-c", GPUTIL], env=env, timeout=PATIENCE)
    theirs, available = json.loads(printed)
    assert available == [1]
    assert [(gpu["id"], gpu["load"]) for gpu in theirs] == [(0, 0.9), (1, 0)]
    for gpu, card in zip(theirs, cards(machine), strict=True):
        assert (gpu["uuid"], gpu["name"]) == (card["id"], card["name"])
        assert gpu["memoryUsed"] == -(-card["memoryUsedBytes"] // 2**20)
        assert gpu["temperature"] == card["temperatureCelsius"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--query-gpu=x,y"], 'Field "x" is not a valid field to query.\n\n'),
        (["--query-gpu=name,"], 'Field "" is not'),
        (["--query-gpu="], 'Field "" is not'),
        (["--query-gpu=\x1b[2J"], 'Field "\\x1b[2J" is not'),
        (["--query-gpu=" + "name," * 2000], "at most 1000 fields"),
        (["--query-gpu=name", "--format=json"], "'json' is not one of csv"),
        (["--query-gpu=name", "--format=noheader"], "csv is mandatory"),
        (["--query-gpu=name", "--query-compute-apps=pid"], "not allowed with"),
        (["-L", "-l", "0"], "--loop: 0 is not from"),
        (["-L", "-lms", "x"], "--loop-ms: 'x' is not"),
        (["-L", "-i", ""], "names nothing"),
        (["-L", "-pm", "1"], "unrecognized arguments"),
        (["-L", "-f", "/nonexistent/log"], "/nonexistent/log: No such file"),
    ],
)
def test_a_bad_argument_is_told_on_stdout_with_status_2(simulate, arguments, message):
    done = run(simulate("idle"), "query", *arguments)
    assert (done.returncode, done.stderr) == (2, "")
    assert message in done.stdout


def test_an_unknown_field_keeps_its_column_and_is_named_on_stderr(simulate):
    done = run(simulate(nvidia={"cards": [{}]}), "query", "--query-gpu=index,new.one,=a b,fan_rpm")
    rows = "index, new.one, \\x3da\\x20b, fan_rpm\n0, [N/A], [N/A], [N/A]\n"
    assert (done.returncode, done.stdout) == (0, rows)
    assert [line.split('"')[1] for line in done.stderr.splitlines()] == ["new.one", "=a b"]


@pytest.mark.parametrize("name", ["2", "0,9", "GPU-nothing", "9" * 5000])
def test_no_matching_device_is_status_6(simulate, name):
    done = run(simulate(nvidia={"cards": [{}, {}]}), *INDEX, "-i", name)
    assert (done.returncode, done.stdout) == (6, "No devices were found\n")


def test_no_card_is_status_6(simulate):
    done = run(simulate(nvidia={"cards": []}), "query", "-L")
    assert (done.returncode, done.stdout) == (6, "No devices were found\n")


def refused_start(code):
    return {"faults": [{"symbol": "nvmlInit*", "action": "return", "code": code}]}


@pytest.mark.parametrize(
    ("section", "status"),
    [
        ({"library": "broken"}, 12),
        ({"missing": ["nvmlInit*"]}, 13),
        (refused_start(4), 4),
        (refused_start(9), 9),
        (refused_start(18), 255),
    ],
)
def test_a_driver_that_does_not_start_has_nvidia_smis_status(simulate, section, status):
    done = run(simulate(nvidia={"cards": [{}], **section}), *INDEX)
    assert done.returncode == status
    assert done.stdout.startswith("Failed to initialize NVML: ")


def test_one_vendors_missing_library_does_not_fail_anothers_cards(simulate):
    machine = simulate(nvidia={"cards": [{}], "library": "broken"}, amd={"cards": [{}]})
    done = run(machine, "query", "--query-gpu=temperature.gpu", "--format=csv,noheader")
    assert (done.returncode, done.stdout) == (0, "[Unknown Error]\n42\n")
    assert "GPU 0 could not be read (no_library" in done.stderr


@pytest.mark.parametrize(
    ("fault", "status", "marker"),
    [
        ({"action": "return", "code": 15}, 15, "[GPU is lost]"),
        ({"action": "return", "code": 8}, 8, "[Unknown Error]"),
        ({"action": "return", "code": 11}, 10, "[Unknown Error]"),
        ({"action": "return", "code": 14}, 14, "[Unknown Error]"),
        ({"action": "crash"}, 255, "[Unknown Error]"),
    ],
)
def test_a_failed_card_keeps_its_row_and_sets_the_status(simulate, fault, status, marker):
    machine = simulate(nvidia={"cards": [{}, {}], "faults": [{"card": 0, **fault}]})
    asked = ("query", "--query-gpu=index,temperature.gpu", "--format=csv,noheader")
    done = run(machine, *asked)
    assert (done.returncode, done.stdout) == (status, f"0, {marker}\n1, 34\n")
    assert text(machine, *asked, "-i", "1") == "1, 34\n"


def test_a_file_is_overwritten_but_not_by_a_mistake(simulate, tmp_path):
    machine, log = simulate(nvidia={"cards": [{}]}), tmp_path / "log"
    log.write_text("an earlier and longer log\n")
    assert run(machine, *INDEX, "-i", "7", "-f", log).returncode == 6
    assert log.read_text() == "an earlier and longer log\n"
    assert text(machine, *INDEX, f"--filename={log}") == ""
    assert log.read_text() == "index\n0\n"
    full = run(machine, *INDEX, "-f", "/dev/full")
    assert (full.returncode, full.stdout) == (255, "/dev/full: No space left on device\n")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_loop_flushes_every_round_to_a_file_and_ends_on_a_signal(simulate, tmp_path, stop):
    log = tmp_path / "log"
    with started(simulate(nvidia={"cards": [{}, {}]}), *INDEX, "-lms", 50, "-f", log) as process:
        eventually(lambda: log.exists() and log.read_text().count("\n") >= 7)
        process.send_signal(stop)
        assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")
    assert log.read_text().replace("0\n1\n", "") == "index\n"


@pytest.mark.parametrize("loop", [["-l"], ["-l", "1"], ["--loop=1"], ["--loop-ms=20"]])
def test_a_loop_ends_quietly_when_its_reader_has_had_enough(simulate, loop):
    with started(simulate(nvidia={"cards": [{}]}), *INDEX, *loop) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["index\n", "0\n"]
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")


def test_a_loop_goes_on_through_the_loss_of_a_card(simulate):
    machine = simulate(nvidia={"cards": [{}]})
    asked = ("query", "--query-gpu=temperature.gpu", "--format=csv,noheader", "-lms", 200)
    with started(machine, *asked) as process:
        for is_lost, line in ((False, "34\n"), (True, "[GPU is lost]\n"), (False, "34\n")):
            machine.scenario["nvidia"]["cards"][0]["lost"] = is_lost
            machine.update()
            eventually(lambda line=line: process.stdout.readline() == line)
        os.kill(process.pid, signal.SIGTERM)
        assert "device_lost" in process.communicate(timeout=PATIENCE)[1]

"""Someone runs it once, on a machine that we have never seen."""

import json
import signal
import subprocess
import sys

import pytest

from clocks import with_constants
from crosscheck.checks import CORES, TOOLS, TOTAL, USED, WITHOUT_AGENT, in_front
from support import (
    ACCELSCOPE,
    GIB,
    MIB,
    PATIENCE,
    environment,
    eventually,
    is_running,
    need,
    run,
    started,
)

pytestmark = pytest.mark.slow

ONE_PROCESS = {"cards": [{"processes": [{"pid": 900}]}]}
# Runs our query, though a wrapper's text does not show that.
DISGUISED = f'{" ".join(ACCELSCOPE)} "qu"ery "$@"'


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo $$ >> $0.pids; sleep 600 & echo $! >> $0.pids; wait", "did not answer in 4 s"),
        ('echo "Accept? [Y/n]"; read answer < /dev/tty || read answer || exit 3', "status 3"),
        ("ulimit -c 0; kill -SEGV $$", "died of signal 11"),
        ("yes", "more than 4 MiB"),
        ("true", "not understood"),
        ("printf '\\377\\376 显存 1024\\n'", "not understood"),
        (f"exec {DISGUISED}", "accelscope itself"),
        (f'case "$1" in --query*) exec {DISGUISED};; *) exec "$real" "$@";; esac', "itself"),
        ('[ "$1" != --version ] || { echo accelscope 1; exit 4; }; "$real" "$@"', "itself"),
    ],
    ids=[
        "hangs",
        "prompts",
        "crashes",
        "floods",
        "is silent",
        "is garbled",
        "is ourselves",
        "sends us the queries",
        "is ourselves and fails",
    ],
)
def test_a_tool_that_gives_no_answer_is_no_agreement(simulate, check, tmp_path, script, said):
    machine = simulate(nvidia=ONE_PROCESS)
    env = in_front(machine, tmp_path, "nvidia-smi", script)
    soon = with_constants("crosscheck.readings", _TIMEOUTS_PER_TOOL=0.2) * ("wait" in script)
    found = check(machine, "--no-workload", "--timeout", 20, env=env, setup=soon)
    assert found.verdicts(source="nvidia-smi") == {"no_second_source"}
    assert said in found.one(pid=900)["detail"]
    if (pids := tmp_path / "front/nvidia-smi.pids").exists():
        assert len(pids.read_text().split()) == 2  # It was started once.
        eventually(lambda: not any(map(is_running, pids.read_text().split())))


def test_the_real_tool_behind_our_stand_in_is_used(simulate, check, tmp_path):
    machine = simulate(nvidia=ONE_PROCESS)
    env = in_front(machine, tmp_path, "nvidia-smi", f'exec {" ".join(ACCELSCOPE)} query "$@"')
    assert check(machine, "--no-workload", env=env).verdicts(source="nvidia-smi") == {"agrees"}
    (machine.folder / "bin/nvidia-smi").unlink()
    assert "itself" in check(machine, "--no-workload", env=env).one(pid=900)["detail"]


def test_a_missing_tool_is_named(simulate, check):
    machine = simulate(hygon=ONE_PROCESS)
    (machine.folder / "bin/hy-smi").unlink()
    found = check(machine, "--no-workload")
    assert found.verdicts(source="hy-smi") == {"no_second_source"}
    assert "/opt/hyhal/bin" in found.one(pid=900)["detail"]


def test_a_tool_is_found_in_its_sdk_and_given_its_libraries(simulate, check, tmp_path):
    machine = simulate(iluvatar=ONE_PROCESS)
    (tmp_path / "bin").mkdir()
    (machine.folder / "bin/ixsmi").rename(tmp_path / "real")
    needs = f'case "$LD_LIBRARY_PATH" in *{tmp_path}/lib64*) exec {tmp_path}/real "$@";; esac'
    (tmp_path / "bin/ixsmi").write_text(f"#!/bin/sh\n{needs}; exit 127")
    (tmp_path / "bin/ixsmi").chmod(0o755)
    found = check(machine, "--no-workload", env={"COREX_HOME": str(tmp_path)})
    assert found.verdicts(source="ixsmi") == {"agrees"}


def test_the_tool_speaks_english_in_any_locale(simulate, check, tmp_path):
    machine = simulate(cambricon=ONE_PROCESS)
    script = '[ "$LC_ALL$LANGUAGE" = CC ] && exec "$real"; echo 进程'
    env = in_front(machine, tmp_path, "cnmon", script) | {"LC_ALL": "zh_CN.UTF-8", "LANGUAGE": "zh"}
    assert check(machine, "--no-workload", env=env).verdicts(source="cnmon") == {"agrees"}


@pytest.mark.parametrize("vendor", sorted(set(TOOLS) - {"mthreads"}))
def test_a_row_that_is_not_understood_is_kept_and_is_no_idle_card(
    simulate, check, tmp_path, vendor
):
    machine = simulate({vendor: ONE_PROCESS})
    env = in_front(machine, tmp_path, TOOLS[vendor], '"$real" "$@" | sed -E "s/\\b900\\b/9_0_0/"')
    found = check(machine, "--no-workload", env=env)
    row = found.one(pid=900)
    assert row["verdict"] == "no_second_source" and "not understood" in row["detail"]
    assert found.one(figure=TOTAL, source=TOOLS[vendor])["verdict"] == "agrees"
    assert not found.find(figure="processes", verdict="agrees")
    assert any(path.stat().st_size for path in (found.folder / "tools").iterdir())


def test_a_figure_that_moves_is_no_disagreement(simulate, check, tmp_path):
    """The library's state is swapped around each run of the tool, which has a third figure."""
    machines = [simulate(cambricon={"cards": [{"memory_used_bytes": n * GIB}]}) for n in (1, 3, 2)]
    ours, other, tool = (machine.folder for machine in machines)
    state = "lib/libcndev.so.state"
    swap = f"cp {ours}/{state} $0.1; cp {other}/{state} $0.2; mv $0.1 {other}/{state}"
    swap = f"[ -e $0.ran ] && {{ {swap}; mv $0.2 {ours}/{state}; }}"  # Not for its version.
    script = f"{swap}; touch $0.ran; exec {tool}/bin/cnmon"
    env = in_front(machines[0], tmp_path, "cnmon", script)
    row = check(machines[0], "--no-workload", env=env).one(figure=USED, source="cnmon")
    assert row["verdict"] == "no_second_source" and "is changing" in row["detail"]


def test_a_figure_that_leaves_and_returns_is_read_again(simulate, check, tmp_path):
    machine = simulate(cambricon={"cards": [{"memory_used_bytes": GIB}]})
    second_run = 'echo >> $0.runs; [ "$(wc -l < $0.runs)" = 2 ] || exec "$real"'
    env = in_front(machine, tmp_path, "cnmon", f'{second_run}; "$real" | sed s/1024/2048/')
    row = check(machine, "--no-workload", env=env).one(figure=USED, source="cnmon")
    assert row["verdict"] == "agrees" and "1 of 2 readings" in row["detail"]


def test_a_full_card_is_left_alone_and_a_busy_one_still_tells(simulate, check):
    full = {"processes": [{"memory_bytes": 80_000 * MIB}]}
    busy = {"utilization_percent": 100, "processes": [{"sm_percent": 60}]}
    found = check(simulate(live=True, nvidia={"cards": [full, busy]}))
    assert [row["verdict"] for row in found.find(source="workload")] == [
        *("no_second_source", "no_second_source"),
        *("agrees", "no_second_source", "agrees"),
    ]
    assert "MiB are free" in found.rows[0]["detail"]


@pytest.mark.parametrize("action", ["crash", "hang", "return"])
def test_a_runtime_that_fails_costs_only_the_workload(simulate, check, action):
    fault = {"symbol": "cuMemAlloc_v2", "action": action, "code": 2}
    machine = simulate(live=True, nvidia={"cards": [{}, {}], "faults": [fault]})
    soon = with_constants("crosscheck.workloads", _TIMEOUTS_TO_START=1) * (action == "hang")
    found = check(machine, setup=soon)
    assert found.verdicts(source="workload", figure=USED) == {"no_second_source"}
    assert not found.find(verdict="disagrees")
    eventually(lambda: not machine.uses())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_nothing_is_left_running_or_written(simulate, tmp_path, monkeypatch, number):
    machine = simulate(live=True, nvidia={"cards": [{}]})
    script = "echo $$ > $0.new; mv $0.new $0.pid; exec sleep 600"
    monkeypatch.setenv("PATH", in_front(machine, tmp_path, "nvidia-smi", script)["PATH"])
    out, pid_file = tmp_path / "out", tmp_path / "front/nvidia-smi.pid"
    for name in ("LD_LIBRARY_PATH", "ACCELSCOPE_HOST_ROOT"):
        monkeypatch.setenv(name, machine.env[name])
    with started(None, "crosscheck", "--out", out, "--timeout", 60) as process:
        eventually(pid_file.exists)
        (use,) = machine.uses()
        process.send_signal(number)
        assert process.wait(PATIENCE) == (-number if number == signal.SIGKILL else 130)
        assert "Traceback" not in process.stderr.read()
    eventually(lambda: not is_running(use.pid) and not is_running(pid_file.read_text().strip()))
    assert not out.exists()


def test_evidence_is_never_overwritten(simulate, check):
    machine = simulate(nvidia=ONE_PROCESS)
    first = check(machine, "--no-workload")
    kept = first.kept()
    again = run(machine, "crosscheck", "--out", first.folder)
    assert again.returncode == 1 and "already holds evidence" in again.stderr
    assert first.kept() == kept


def test_evidence_that_arrives_meanwhile_is_kept_too(simulate, tmp_path):
    machine, out = simulate(nvidia=ONE_PROCESS), tmp_path / "out"
    script = f'mkdir -p {out}; echo theirs > {out}/evidence.json; exec "$real" "$@"'
    env = in_front(machine, tmp_path, "nvidia-smi", script) | WITHOUT_AGENT
    done = run(machine, "crosscheck", "--no-workload", "--out", out, env=env)
    assert (out / "evidence.json").read_text() == "theirs\n"
    (ours,) = out.glob("*/evidence.json")
    assert str(ours.parent) in done.stderr


def test_by_default_it_prints_text_and_makes_a_folder_here(simulate, tmp_path):
    machine = simulate(nvidia={"cards": [{"name": "H100\x1b[2J"}, {}]})
    done = run(machine, "crosscheck", "--device", 0, cwd=tmp_path, env=WITHOUT_AGENT)
    assert "nvidia:0 H100" in done.stdout and "nvidia:1" not in done.stdout
    assert "\x1b" not in done.stdout and "Not on hardware" in done.stdout
    (folder,) = tmp_path.iterdir()
    assert len(json.loads((folder / "evidence.json").read_text())["cards"]) == 1


def test_with_no_card_nothing_is_checked_or_written(simulate, tmp_path):
    done = run(simulate(about="empty"), "crosscheck", "--json", cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["rows"]) == (3, [])
    assert "no card" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("--instance ml/a", 2, "needs --agent"),
        ("--agent localhost --instance train", 2, "NAMESPACE/NAME"),
        ("--agent ftp://x", 2, "--agent"),
        ("--manufacturer acme", 2, "acme"),
        ("--device 7", 2, "--device"),
        ("--no-workload --workload true", 2, "exclude"),
        ("--out /etc/passwd", 2, "not a directory"),
        ("--out /etc/passwd/below", 1, "cannot write evidence"),
    ],
)
def test_wrong_usage_is_refused_before_any_work(simulate, tmp_path, arguments, status, said):
    done = run(simulate(nvidia=ONE_PROCESS), "crosscheck", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "")
    assert said in done.stderr and "workload on" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_in_a_container_the_workload_is_the_pid_that_came_with_it(simulate, tmp_path):
    need("unshare", root=True)
    nested = {"/proc/self/ns/pid": "pid:[4026532999]"}
    with_hosts_pids = {"driver_version": "525.147.05", "cards": [{"processes": [{}]}]}
    machine = simulate(live=True, links=nested, nvidia=with_hosts_pids)
    command = ["unshare", "-pf", *ACCELSCOPE, "crosscheck", "--json", "--out", tmp_path / "out"]
    env = environment(machine) | WITHOUT_AGENT
    rows = json.loads(subprocess.check_output(command, env=env, timeout=PATIENCE))["rows"]
    own = [row for row in rows if row["source"] == "workload" and row["pid"]]
    assert [(row["figure"], row["verdict"]) for row in own] == [(USED, "agrees"), (CORES, "agrees")]
    assert own[0]["pid"] > 100  # In there, it is one of the first few.
    assert own[0]["pid"] not in machine.pids


@pytest.mark.parametrize(
    ("vendor", "edit", "verdict"),
    [("amd", "", "disagrees"), ("cambricon", "/900/s/ 0 / 7 /", "no_second_source")],
)
def test_a_row_that_fits_no_card_leaves_no_card_agreed_idle(
    simulate, check, tmp_path, vendor, edit, verdict
):
    ours = simulate({vendor: {"cards": [{"memory_used_bytes": GIB}]}})
    truth = simulate({vendor: {"cards": [{"memory_used_bytes": GIB, "processes": [{"pid": 900}]}]}})
    env = in_front(truth, tmp_path, TOOLS[vendor], f'"$real" "$@" | sed "{edit}"')
    found = check(ours, "--no-workload", env=env)
    assert found.verdicts(pid=900) | found.verdicts(figure="processes") == {verdict}


def test_a_rise_on_a_card_that_others_load_shows_nothing(simulate, check):
    found = check(simulate(live=True, nvidia={"cards": [{"processes": [{"sm_percent": 30}]}]}))
    assert found.one(figure=CORES, pid=None)["verdict"] == "no_second_source"
    assert found.verdicts(figure=CORES) == {"no_second_source", "agrees"}


def test_the_working_folders_modules_are_not_the_workloads(simulate, tmp_path):
    (tmp_path / "queue.py").write_text("raise SystemExit('a file of the user')")
    machine = simulate(live=True, nvidia={"cards": [{}]})
    env = environment(machine) | WITHOUT_AGENT
    command = [sys.executable, "-I", "-m", "accelscope", "crosscheck", "--json"]
    said = subprocess.check_output(command, env=env, cwd=tmp_path, timeout=PATIENCE)
    own = [row for row in json.loads(said)["rows"] if row["source"] == "workload"]
    assert {row["verdict"] for row in own} == {"agrees"}

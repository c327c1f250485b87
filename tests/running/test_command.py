"""The signals, the terminal, the files and the exit status of a run are its command's."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from running.jobs import HOLD, claims, live, parent_of, running, stat_of
from support import ACCELSCOPE, PATIENCE, environment, eventually, run, text
from terminals import pane

pytestmark = pytest.mark.slow

# Prints each signal's name as it arrives. Real-time signals are queued, so a duplicate would show.
LISTEN = """
import os, signal
numbers = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP, signal.SIGRTMIN, 64}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print(os.getpid(), flush=True)
while (number := signal.sigwait(numbers)) != 64:
    print(int(number), flush=True)
"""
INSPECT = """
import json, os, sys
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
files = sorted(each for each in os.listdir("/proc/self/fd") if int(each) < 200)  # Not the claim's.
ignored = int(status["SigIgn"], 16) & ~(3 << 31)  # The C library manages signals 32 and 33 itself.
print(json.dumps([files, status["SigBlk"], ignored, os.getpgrp(), dict(os.environ)]))
"""


def test_the_exit_status_is_the_commands(simulate, tmp_path):
    machine, report = live(simulate), tmp_path / "report.json"
    for script, status, reported in (("exit 42", 42, 42), ("kill -PIPE $$", -13, 141)):
        assert (
            run(machine, "run", "--report", report, "--", "sh", "-c", script).returncode == status
        )
        assert json.loads(report.read_text())["exitStatus"] == reported
    assert run(machine, "run", "--", "no-such-program").returncode == 127
    (tmp_path / "junk").write_bytes(b"\0junk")
    (tmp_path / "junk").chmod(0o755)
    done = run(machine, "run", "--", tmp_path / "junk")
    assert (done.returncode, "Exec format error" in done.stderr) == (126, True)
    assert claims(machine) == []


def test_the_command_inherits_what_it_would_without_run(simulate):
    machine = live(simulate)

    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    with open(os.devnull) as extra:
        env = environment(machine) | {"ODD": "a\udcff\nb"}
        options = {"env": env, "preexec_fn": prepare, "pass_fds": [extra.fileno()]}
        inspect = [sys.executable, "-c", INSPECT]
        bare = json.loads(subprocess.check_output(inspect, **options))
        under = json.loads(subprocess.check_output([*ACCELSCOPE, "run", "--", *inspect], **options))
    assert under[-1].pop("CUDA_VISIBLE_DEVICES").startswith("GPU-")
    assert under == bare


def test_stdin_and_stdout_are_the_commands_alone(simulate):
    assert text(live(simulate), "run", "--", "cat", input="a\nb") == "a\nb"


def test_each_signal_arrives_once_whether_sent_to_run_or_to_its_group(simulate):
    command = ("--", sys.executable, "-c", LISTEN)
    with running(live(simulate), *command, start_new_session=True) as job:
        job.stdout.readline()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGRTMIN):
            for send in (os.killpg, os.kill):
                send(job.pid, number)
                assert int(job.stdout.readline()) == number
                job.send_signal(signal.SIGUSR1)  # It is passed on after any duplicate.
                assert int(job.stdout.readline()) == signal.SIGUSR1
        job.send_signal(64)
        assert (job.stdout.read(), job.wait(PATIENCE)) == ("", 0)


def test_run_stops_and_continues_with_its_command(simulate):
    with running(live(simulate), *HOLD, preexec_fn=os.setpgrp) as job:
        command = int(job.stdout.readline())
        for target, number in ((job.pid, signal.SIGTSTP), (command, signal.SIGSTOP)):
            os.kill(target, number)
            assert os.WSTOPSIG(os.waitpid(job.pid, os.WUNTRACED)[1]) == number
            assert stat_of(command)[0] == "T"
            os.kill(target, signal.SIGCONT)
            eventually(lambda: "T" not in (stat_of(command)[0], stat_of(job.pid)[0]))
        os.kill(command, signal.SIGSTOP)
        os.waitpid(job.pid, os.WUNTRACED)
        os.kill(command, signal.SIGKILL)
        assert job.wait(PATIENCE) == -signal.SIGKILL


def test_ctrl_z_fg_and_ctrl_c_in_a_shell(simulate):
    script = "echo st''arted; while read line; do echo got $line; done"
    with pane(live(simulate), ["bash", "--norc"]) as terminal:
        terminal.press(shlex.join([*ACCELSCOPE, "run", "--", "sh", "-c", script]), "Enter")
        terminal.until("started")
        terminal.press("C-z")
        terminal.until("Stopped")
        terminal.press("fg", "Enter")
        eventually(lambda: terminal.press("one", "Enter") or "got one" in terminal.text("-S", "-"))
        terminal.press("C-c")
        terminal.until("nvidia:0 for")
        terminal.press("echo status $?", "Enter")
        terminal.until("status 130")


def test_the_exit_status_survives_a_kill_of_the_reaper(simulate):
    machine = live(simulate)
    with running(machine, "--", "sh", "-c", "echo $$; read _; exit 9") as job:
        command = int(job.stdout.readline())
        eventually(lambda: claims(machine))
        os.kill(parent_of(command), signal.SIGKILL)
        eventually(lambda: [claim["pid"] for claim in claims(machine)] == [command])
        job.stdin.close()
        assert job.wait(PATIENCE) == 9
    assert claims(machine) == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "give the command after --"),
        (("true",), "a command goes after --"),
        (("--memory", "8", "--", "true"), "--memory"),
        (("--cores", "0", "--", "true"), "--cores"),
        (("--report", "/no/such/folder/a", "--", "true"), "does not exist"),
        (("--report", "/", "--", "true"), "is a folder"),
    ],
)
def test_wrong_usage_is_refused_before_anything_runs(arguments, said):
    done = run(None, "run", *arguments)
    assert (done.returncode, said in done.stderr) == (2, True)

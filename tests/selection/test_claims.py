import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

import accelscope
from accelscope.host.claims import Claims
from accelscope.host.files import Host
from selection.machines import nvidia, picked, refusal, used
from support import ACCELSCOPE, PATIENCE, cards, environment, eventually, need, run, started, text

pytestmark = pytest.mark.slow

HOLD = ("--", "sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES"; read _')
INSPECT = """
import json, os, sys
files = sorted(os.listdir("/proc/self/fd"))
try:
    os.waitpid(-1, os.WNOHANG)
    has_child = True
except ChildProcessError:
    has_child = False
print(json.dumps([files, has_child, "nvidia" in open("/proc/self/maps").read(), sys.argv[1:]]))
"""


def holding(machine, *arguments, **options):
    return started(machine, "select", *arguments, *HOLD, stdin=subprocess.PIPE, **options)


def is_free(machine):
    return run(machine, "select").returncode == 0


@pytest.mark.parametrize(("count", "winners"), [(1, 4), (2, 2), (3, 1)])
def test_commands_started_together_never_share_a_card(simulate, count, winners):
    machine = nvidia(simulate, {}, {}, {}, {})
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(holding(machine, "--count", count)) for _ in range(5)]
        lines = [job.stdout.readline().strip() for job in jobs]
        taken = [card for line in lines if line for card in line.split(",")]
        assert len(taken) == len(set(taken)) == count * winners
        for job, line in zip(jobs, lines, strict=True):
            assert line or (job.wait(PATIENCE) == 1 and "claimed" in job.stderr.read())


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_command_and_its_claim_ends_with_it(simulate, stop):
    machine = nvidia(simulate, {})
    with holding(machine) as job:
        assert job.stdout.readline() == "GPU-0\n"
        assert "claimed" in refusal(machine)
        job.send_signal(stop)
        assert job.wait(PATIENCE) == -stop
    assert eventually(lambda: is_free(machine))


def test_a_waiter_starts_when_the_holder_ends(simulate):
    machine = nvidia(simulate, {})
    with holding(machine) as first:
        assert first.stdout.readline() == "GPU-0\n"
        with holding(machine, "--wait", "--interval", 0.05) as second:
            assert "waiting" in second.stderr.readline()
            first.stdin.close()
            assert second.stdout.readline() == "GPU-0\n"
            assert "claimed" in refusal(machine)


def test_a_claim_lasts_where_python_has_no_pidfd(simulate):
    machine = nvidia(simulate, {})
    script = (
        "import os; vars(os).pop('pidfd_open', 0); from accelscope.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "select", *HOLD]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(machine), **pipes) as job:
        assert job.stdout.readline() == b"GPU-0\n"
        assert "claimed" in refusal(machine)
    assert eventually(lambda: is_free(machine))


@pytest.mark.parametrize("prefix", ["", "setsid"])
def test_a_job_left_in_the_background_keeps_the_claim_and_is_named(simulate, prefix):
    machine = nvidia(simulate, {})
    job = int(text(machine, "select", "--", "sh", "-c", f"{prefix} sleep 300 >&- 2>&- & echo $!"))
    try:
        assert eventually(lambda: f"(pid {job})" in refusal(machine))
    finally:
        os.kill(job, signal.SIGKILL)
    assert eventually(lambda: is_free(machine))


@pytest.mark.parametrize("is_pod", [False, True], ids=["container", "pod"])
def test_a_claim_in_another_network_namespace_holds_unless_it_is_a_pods(simulate, is_pod):
    need("unshare", root=True)
    machine = nvidia(simulate, {})
    command = ["unshare", "--net", *ACCELSCOPE, "select", *HOLD]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(machine), **pipes) as job:
        assert job.stdout.readline() == b"GPU-0\n"
        (folder := machine.root / f"proc/{job.pid}").mkdir()
        (folder / "net").symlink_to(f"/proc/{job.pid}/net")
        parent = "kubepods/pod0c1f7a52-93d4-4b6e-8a17-5e2d9c3b7f40" if is_pod else "docker"
        (folder / "cgroup").write_text(f"0::/{parent}/{'a' * 64}\n")
        assert is_free(machine) == is_pod
        assert [each["pid"] for each in cards(machine)[0]["claims"]] == [job.pid] * (not is_pod)
        claims = Claims(Host(str(machine.root)))
        assert claims.take("GPU-0") == is_pod
        claims.release()


@pytest.mark.parametrize("wait", [(), ("--wait",)])
def test_the_command_gets_its_arguments_and_no_file_child_or_driver_of_ours(simulate, wait):
    arguments = ["--json", "--", "--count", "a b"]
    command = ("--", sys.executable, "-c", INSPECT, *arguments)
    seen = json.loads(text(nvidia(simulate, {}), "select", *wait, *command))
    assert seen == [["0", "1", "2", "3"], False, False, arguments]  # 3 is the listing's own.


def test_the_exit_status_is_the_commands_and_sigpipe_works(simulate, tmp_path):
    machine = nvidia(simulate, {})
    assert run(machine, "select", "--wait", "--", "sh", "-c", "exit 42").returncode == 42
    piped = run(machine, "select", "--wait", "--", "sh", "-c", "kill -PIPE $$")
    assert piped.returncode == -signal.SIGPIPE
    missing = run(machine, "select", "--", "no-such-program")
    assert (missing.returncode, "cannot run no-such-program" in missing.stderr) == (127, True)
    (tmp_path / "junk").write_bytes(b"\0junk")
    for mode in (0o644, 0o755):
        (tmp_path / "junk").chmod(mode)
        assert run(machine, "select", "--wait", "--", tmp_path / "junk").returncode == 126
    assert eventually(lambda: is_free(machine))


def test_claims_hold_between_users(simulate):
    need("setpriv", root=True)
    machine = nvidia(simulate, {}, {})
    machine.folder.chmod(0o755)
    # The capability only lets them read this checkout and the machine, wherever those lie.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        for uid, card in ((60001, b"GPU-0\n"), (60002, b"GPU-1\n")):
            become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *reading]
            command = [*become, *ACCELSCOPE, "select", *HOLD]
            job = stack.enter_context(subprocess.Popen(command, env=environment(machine), **pipes))
            assert job.stdout.readline() == card
        assert refusal(machine).count("claimed") == 2


def test_python_picks_without_a_claim_unless_asked(simulate, become):
    machine = become(nvidia(simulate, used(50), used(0)))
    chosen = accelscope.select(min_free="20GiB", max_utilization=10)
    assert isinstance(chosen, accelscope.Selection)
    assert (chosen.variable, chosen.value) == ("CUDA_VISIBLE_DEVICES", "GPU-1")
    assert chosen.environment == {"CUDA_VISIBLE_DEVICES": "GPU-1"}
    assert [card.index for card in chosen.accelerators] == [1]
    assert "CUDA_VISIBLE_DEVICES" not in os.environ
    assert picked(machine) == "GPU-1"


def test_pythons_claim_is_the_commands(simulate, become):
    machine = become(nvidia(simulate, {}, {}))
    with accelscope.select(claim=True) as first, holding(machine) as job:
        assert (first.value, job.stdout.readline()) == ("GPU-0", "GPU-1\n")
        with pytest.raises(accelscope.TooFewAccelerators, match="claimed"):
            accelscope.select(claim=True, wait=0.1)
        first.release()
        assert accelscope.select(devices=[0, 1]).value == "GPU-0"


def test_a_failed_selection_holds_nothing(simulate, become):
    machine = become(nvidia(simulate, {}, {}))
    with accelscope.select(claim=True):
        with pytest.raises(accelscope.TooFewAccelerators):
            accelscope.select(2, claim=True)
        assert picked(machine) == "GPU-1"


@pytest.mark.parametrize(
    "arguments",
    [{"count": 0}, {"min_free": -1}, {"max_utilization": "x"}, {"wait": -1}, {"devices": []}],
    ids=str,
)
def test_a_bad_argument_is_a_value_error(arguments):
    with pytest.raises(ValueError, match=r"not|neither|no card"):
        accelscope.select(**arguments)

"""A run's cap holds for all of its processes, for as long as any of them runs."""

import hashlib
import os
import shlex
import signal

import pytest

from accelscope.slicing import proofs
from accelscope.slicing.paths import StatePaths
from accelscope.vendors.common import limiter
from running.jobs import (
    ALLOCATOR,
    HOLD,
    allocate,
    claims,
    live,
    parent_of,
    running,
    wait_until_nothing_is_left,
)
from support import GIB, PATIENCE, cards, eventually, is_running, need, run, text

pytestmark = pytest.mark.slow

CAP = ("--memory", "8GiB")


def slice_of(machine):
    (listed,) = cards(machine)[0]["slices"]
    return listed


def test_the_command_sees_the_cap_and_is_refused_at_it(simulate, tmp_path):
    machine = live(simulate)
    with running(machine, *CAP, "--", *ALLOCATOR, env={"TMPDIR": str(tmp_path)}) as job:
        pid, total = map(int, job.stdout.readline().split())
        assert (total, allocate(job, 6144), allocate(job, 2048)) == (8192, 0, 2)
        (card,) = cards(machine)
        (listed,), (claim,), (process,) = card["slices"], card["claims"], card["processes"]
        assert (listed["memoryLimitBytes"], listed["memoryUsedBytes"]) == (8 * GIB, 6 * GIB)
        assert (listed["memoryOverLimit"], listed["enforcement"]["memory"]) == (False, "preload")
        assert (claim["pid"], claim["slice"], process["slice"]) == (pid, *[listed["name"]] * 2)
        assert f"{listed['name']} claimed by {claim['user']} (pid {pid})" in text(machine)
        # Its use is inside its promise, and is not counted a second time.
        assert run(machine, "run", "--memory", "72GiB", "--", "true").returncode == 0
        job.stdin.close()
        assert "the memory cap refused 1 allocation" in job.stderr.read()
        assert job.wait(PATIENCE) == 0
    assert (claims(machine), list(tmp_path.glob("accelscope-run-*"))) == ([], [])


def test_descendants_share_one_cap(simulate):
    one = shlex.join(ALLOCATOR)
    script = f"exec 3<&0; (echo 5000; cat <&3) | {one} & read _ <&4; echo 5000 | {one}"
    gate, opener = os.pipe()
    script = script.replace("<&4", f"</dev/fd/{gate}")
    with running(live(simulate), *CAP, "--", "sh", "-c", script, pass_fds=[gate]) as job:
        assert [job.stdout.readline() for _ in range(2)][1] == "0\n"
        os.write(opener, b"\n")
        assert [job.stdout.readline() for _ in range(2)][1] == "2\n"
    os.close(gate)
    os.close(opener)


def test_hip_is_capped_too(simulate):
    machine = simulate(live=True, amd={"cards": [{}]})
    done = run(machine, "run", *CAP, "--", machine.workload, "amd", "hold", 9000)
    assert done.returncode and "the memory cap refused 1 allocation" in done.stderr


def test_a_process_that_escapes_is_flagged_from_the_drivers_figures(simulate):
    machine = live(simulate)
    with running(machine, *CAP, "--", "env", "-u", "LD_PRELOAD", *ALLOCATOR) as job:
        job.stdout.readline()
        assert allocate(job, 10240) == 0
        assert slice_of(machine)["memoryOverLimit"] is True
        assert "is 2.0 GiB over its memory cap" in text(machine)
        assert "only 70.0 GiB" in run(machine, "run", "--memory", "71GiB", "--", "true").stderr


@pytest.mark.parametrize("victims", ["run", "command", "both", "group"])
def test_a_daemon_keeps_its_promise_and_its_cap_after_a_kill(simulate, tmp_path, victims):
    need("setsid")
    machine = live(simulate)
    script = f"exec 3<&0; echo $$; (setsid {shlex.join(ALLOCATOR)} <&3 &); exec sleep 600"
    options = {"env": {"TMPDIR": str(tmp_path)}, "start_new_session": True}
    with running(machine, *CAP, "--", "sh", "-c", script, **options) as job:
        command, daemon = int(job.stdout.readline()), int(job.stdout.readline().split()[0])
        reaper = parent_of(command)
        pids = {"run": [job.pid], "command": [command], "group": [-job.pid]}
        for pid in pids.get(victims, [job.pid, command]):
            os.kill(pid, signal.SIGKILL)
        assert job.wait(PATIENCE) == -signal.SIGKILL
        if victims == "run":
            assert [claim["pid"] for claim in claims(machine)] == [command]
            os.kill(command, signal.SIGKILL)
        eventually(lambda: [claim["pid"] for claim in claims(machine)] == [daemon])
        assert (allocate(job, 4096), allocate(job, 4096)) == (0, 2)
        assert slice_of(machine)["memoryUsedBytes"] == 4 * GIB
        assert run(machine, "run", "--memory", "73GiB", "--", "true").returncode == 1
        job.stdin.close()
        wait_until_nothing_is_left(machine, tmp_path)
        said = job.stderr.read()  # It ends only once none of the run's processes holds the pipe.
        assert (f"pid {daemon} is still running" in said) == (victims == "command")
        eventually(lambda: not is_running(reaper))


def test_a_folder_that_outlived_all_of_run_goes_with_the_next_run_after_its_job(simulate, tmp_path):
    machine, env = live(simulate), {"TMPDIR": str(tmp_path)}
    with running(machine, *CAP, *HOLD, env=env) as job:
        command = int(job.stdout.readline())
        reaper = parent_of(command)
        job.kill()
        os.kill(reaper, signal.SIGKILL)
        eventually(lambda: not is_running(reaper))
        text(machine, "run", *CAP, "--", "true", env=env)
        assert len(list(tmp_path.glob("accelscope-run-*"))) == 1
    eventually(lambda: not is_running(command))
    text(machine, "run", *CAP, "--", "true", env=env)
    assert list(tmp_path.glob("accelscope-run-*")) == []


@pytest.mark.parametrize("flags", [CAP, ()])
def test_a_job_keeps_its_promise_when_all_of_run_is_killed(simulate, tmp_path, flags):
    machine, env = live(simulate), {"TMPDIR": str(tmp_path)}
    with running(machine, *flags, "--", *ALLOCATOR, env=env) as job:
        command = int(job.stdout.readline().split()[0])
        reaper = parent_of(command)
        job.kill()
        job.wait()
        os.kill(reaper, signal.SIGKILL)
        eventually(lambda: not is_running(reaper))
        assert [claim["pid"] for claim in claims(machine)] == [command]
        assert allocate(job, 1024) == 0
        assert run(machine, "run", "--memory", "73GiB", "--", "true").returncode == 1
        if flags:
            assert slice_of(machine)["memoryUsedBytes"] == GIB
            assert run(machine, "run", "--memory", "72GiB", "--", "true").returncode == 0
    eventually(lambda: claims(machine) == [])


def test_a_run_is_proven_by_a_proof_of_its_card_driver_and_library(simulate):
    machine = live(simulate)
    (card,), paths = cards(machine), StatePaths(str(machine.root))
    os.makedirs(paths.state, exist_ok=True)
    own = hashlib.sha256(limiter.library()).hexdigest()
    key = proofs.ProofKey(card["id"], card["driverVersion"], f"{'0' * 64},{own}")
    both = {"memory": "preload", "cores": "preload"}
    with running(machine, *CAP, "--cores", 50, *HOLD, uid=60001) as job:
        assert job.stdout.readline()
        for field in proofs.ProofKey._fields:
            proofs.store(paths, key._replace(**{field: "other"}), both)
        assert slice_of(machine)["proven"] == {"memory": False, "cores": False}
        proofs.store(paths, key, both | {"memory": "driver"})
        assert slice_of(machine)["proven"] == {"memory": False, "cores": True}
        proofs.store(paths, key, both | {"cores": "cu-mask"})
        assert slice_of(machine)["proven"] == {"memory": True, "cores": False}


def test_pacing_several_cards_comes_with_a_warning(simulate):
    machine = live(simulate, 2)
    for count in (1, 2):
        said = run(machine, "run", "--count", count, "--cores", 25, "--", "true").stderr
        assert ("paces each card by itself" in said) == (count == 2)


def test_a_temporary_folder_that_cannot_hold_the_library_is_passed_over(simulate, tmp_path):
    (odd := tmp_path / "a b").mkdir()
    command = ("--", "sh", "-c", "echo $LD_PRELOAD")
    shown = text(live(simulate), "run", *CAP, *command, env={"TMPDIR": str(odd)})
    assert shown.startswith("/tmp/accelscope-run-") and list(odd.iterdir()) == []


def test_another_library_gets_its_own_variables(simulate):
    machine = live(simulate)
    with running(machine, *CAP, "--preload-library", machine.preloads, "--", *ALLOCATOR) as job:
        pid, total = map(int, job.stdout.readline().split())
        assert (total, allocate(job, 9000)) == (8192, 2)
        with open(f"/proc/{pid}/maps") as maps:
            assert "libvgpu.so" in maps.read()


def test_cores_are_paced_and_listed(simulate):
    machine = live(simulate)
    with running(machine, "--cores", 25, *HOLD) as job:
        command = int(job.stdout.readline())
        listed = slice_of(machine)
        assert (listed["coresLimitPercent"], listed["memoryLimitBytes"]) == (25, 80 * GIB)
        with open(f"/proc/{command}/maps") as maps:
            library = next(line.split()[-1] for line in maps if "limiter" in line)
        with open(f"{os.path.dirname(library)}/caps") as caps:
            assert " cores=25 " in caps.read()


@pytest.mark.parametrize(
    ("scenario", "arguments", "said"),
    [
        ({"metax": {"cards": [{}]}}, CAP, "cannot be enforced on metax's cards"),
        ({"nvidia": {"cards": [{"mig_instances": [{}]}]}}, CAP, "on a partition"),
        ({"nvidia": {"cards": [{}]}}, ("--memory", "400MiB"), "a context alone"),
        ({"nvidia": {"cards": [{}]}}, ("--memory", "900GiB"), "in all"),
        ({"nvidia": {"cards": [{}]}}, (*CAP, "--container"), "--container"),
    ],
)
def test_a_cap_that_could_not_hold_is_refused_at_once(simulate, scenario, arguments, said):
    done = run(simulate(scenario), "run", "--wait", *arguments, "--", "echo", "ran")
    assert (done.returncode, done.stdout, said in done.stderr) == (1, "", True)


def test_a_command_that_the_library_would_not_reach_is_refused(simulate, tmp_path):
    need(root=True)
    machine = live(simulate)
    for name, mode, said in (("docker", 0o755, "containers"), ("sudo", 0o4755, "changes its user")):
        (tmp_path / name).write_text("#!/bin/sh\n")
        os.chown(tmp_path / name, 60001, 0)
        (tmp_path / name).chmod(mode)
        done = run(machine, "run", *CAP, "--", tmp_path / name)
        assert (done.returncode, said in done.stderr) == (1, True)


def test_without_the_library_only_a_cap_is_refused(simulate):
    machine, setup = live(simulate), "import pkgutil; pkgutil.get_data = lambda *_: None"
    done = run(machine, "run", *CAP, "--", "true", setup=setup)
    assert (done.returncode, "without its limiter library" in done.stderr) == (1, True)
    assert run(machine, "run", "--", "true", setup=setup).returncode == 0

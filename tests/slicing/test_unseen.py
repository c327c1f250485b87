"""A slice whose processes cannot be seen is not taken for an unused one."""

import contextlib
import json
import os
import subprocess

import pytest

from support import ACCELSCOPE, PATIENCE, environment, eventually, need

pytestmark = pytest.mark.slow

NESTED = "pid:[4026532999]"
OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc"]


@pytest.fixture
def node(bench):
    node = bench(nvidia={"cards": [{}]})
    node.text("create", "a", "--memory", "75%")
    return node


def replace(node, path, text=None, link=None):
    (file := node.machine.root / path).unlink(missing_ok=True)
    file.symlink_to(link) if link else file.write_text(text)


def nest(node, first="sh"):
    replace(node, "proc/1/ns/pid", link=NESTED)
    replace(node, "proc/self/ns/pid", link=NESTED)
    replace(node, "proc/1/comm", first)


def hide(node):
    replace(node, "proc/self/mounts", "proc /proc proc rw,hidepid=invisible,gid=77 0 0\n")
    replace(node, "proc/self/status", "CapEff:\t0\nGid:\t1000\n")


def refuse_a_table(node):
    (node.machine.root / "proc/4500000/mountinfo").mkdir(parents=True)  # Root cannot read it.


@contextlib.contextmanager
def container_in(node):
    """A real process with the slice's marker in a mount namespace of its own."""
    tag = node.records()[0]["tag"]
    point = node.state.parent / f"rootfs/etc/accelscope/slices/{tag}"
    point.mkdir(parents=True)
    script = f"mount --bind {node.state}/slices/{tag}/marker {point} && echo && exec sleep 1000"
    with subprocess.Popen(["unshare", "-m", "sh", "-c", script], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process.pid
        finally:
            process.kill()


def run_under(node, words, *arguments, **env):
    command, env = [*words, *ACCELSCOPE, "slice", *arguments], node.env | env
    env = environment(node.machine) | env
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("root", [{}, {"ACCELSCOPE_HOST_ROOT": "/"}], ids=["simulated", "real"])
def test_a_release_from_another_pid_namespace_is_refused(node, root):
    need("unshare", root=True)
    before = node.files()
    with container_in(node) as pid:
        done = run_under(node, OWN_PIDS, "release", "a", **root)
        assert done.returncode == 1 and "pid namespace" in done.stderr
        assert (node.files(), node.listed()["a"]["state"]) == (before, "ready")
        eventually((node.machine.root / f"proc/{pid}").exists)
        assert f"pid {pid}" in node.run("release", "a").stderr
    node.text("release", "a")


@pytest.mark.parametrize("mode", [1, 2])
def test_a_release_under_a_real_hidepid_is_refused(node, mode):
    need("unshare", "setpriv", root=True)
    user = "setpriv --regid 77 --clear-groups --bounding-set -sys_ptrace --inh-caps -sys_ptrace"
    script = f'mount -t proc -o hidepid={mode} proc /proc && exec {user} "$@"'
    words = ["unshare", "-m", "sh", "-c", script, "sh"]
    with container_in(node):
        done = run_under(node, words, "release", "a", ACCELSCOPE_HOST_ROOT="/")
    assert done.returncode == 1 and "cannot be seen" in done.stderr
    assert node.listed()["a"]["state"] == "ready"


@pytest.mark.parametrize("blind", [nest, hide, refuse_a_table])
@pytest.mark.parametrize("state", ["ready", "releasing", "making", "preflight", "unlisted"])
def test_nothing_takes_away_a_slice_whose_processes_are_hidden(node, blind, state):
    record = node.records()[0] | {"holder" if state == "preflight" else "state": state}
    slices = [] if state == "unlisted" else [record]
    (node.state / "ledger.json").write_text(json.dumps({"version": 1, "slices": slices}))
    blind(node)
    done = node.run("release", "a")
    assert done.returncode == 1 and "cannot be seen" in done.stderr
    for _ in range(2):  # The first may take its CDI file, which proves nothing to the second.
        assert node.run("reclaim").returncode == (state != "ready")
    assert "does not fit" in node.run("create", "b", "--memory", "50%").stderr
    node.text("release", "a", "--force")
    assert (node.records(), node.files()) == ([], [])


@pytest.mark.parametrize(("first", "is_released"), [("systemd", True), ("sh", False)])
def test_a_node_that_is_itself_a_container_releases_its_own_slices(bench, first, is_released):
    node = bench(nvidia={"cards": [{}]})
    nest(node, first)
    node.text("create", "a", "--memory", "1GiB")
    assert (node.run("release", "a").returncode == 0) == is_released


def test_no_process_outlives_a_reboot(node):
    record = node.records()[0] | {"boot": "old"}
    (node.state / "ledger.json").write_text(json.dumps({"version": 1, "slices": [record]}))
    os.unlink(node.cdi / "accelscope.io-slice_a.json")
    nest(node)
    assert node.text("reclaim") == "Restored a.\n"


def test_a_process_whose_first_thread_has_ended_is_still_a_member(node):
    (thread := node.machine.root / "proc/4500000/task/4500001").mkdir(parents=True)
    point = f"/etc/accelscope/slices/{node.records()[0]['tag']}"
    (thread / "mountinfo").write_text(f"40 31 254:0 /marker {point} ro - ext4 /dev/a rw\n")
    assert "pid 4500000" in node.run("release", "a").stderr


def test_a_whole_card_is_not_released_from_under_its_pod(bench):
    node = bench(nvidia={"cards": [{}]})
    node.text("create", "a", "--memory", "1GiB")
    record = node.records()[0] | {"is_whole": True, "holder": "device-plugin"}
    (node.state / "ledger.json").write_text(json.dumps({"version": 1, "slices": [record]}))
    os.rename(node.cdi / "accelscope.io-slice_a.json", node.cdi / "accelscope.io-card_a.json")
    fault = {"symbol": "nvmlDeviceGet*RunningProcesses*", "action": "return", "code": 999}
    for faults, status in (([fault], 1), ([], 0)):
        node.machine.scenario["nvidia"]["faults"] = faults
        node.machine.update()
        assert node.run("release", "a").returncode == status
    assert not list(node.cdi.iterdir())

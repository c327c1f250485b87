"""Running a test on the throwaway node of environment/cluster.sh.

The node has its own pids, network, /run, /var/lib and /var/log, so containers leave nothing behind.
"""

import contextlib
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

from simulator import Machine
from support import ROOT, need

CLUSTER = ROOT / "tests/environment/cluster.sh"

_FOLDER = "ACCELSCOPE_TEST_NODE"
_PROGRAMS = {
    "bare": ("podman", "crun", "busybox"),
    "docker": ("micromamba", "openssl"),
    "up": ("micromamba", "openssl"),
}
_SHARED = ("/run", "/var/lib", "/var/log")
# cluster.sh writes this on cgroup v2.
_PODMAN_SETTINGS = Path("/etc/containers/containers.conf.d/zz-node.conf")
# Only ends a run that would otherwise never end.
_PATIENCE = 1500


def folder():
    """The DIR that cluster.sh was given. None when we are not on a node."""
    return Path(os.environ[_FOLDER]) if _FOLDER in os.environ else None


@contextlib.contextmanager
def started(kind, place):
    """Gives the words that run a command on a new node: `bare`, `docker` or `up`."""
    need("ip", "nsenter", "pgrep", *_PROGRAMS[kind], root=True)
    if kind != "bare" and not os.path.exists("/etc/apt/sources.list.d/debian.sources"):
        pytest.skip("needs Debian's debian.sources, to download Docker and containerd")
    if not os.path.isdir("/sys/fs/cgroup/memory"):
        if kind == "up":
            pytest.skip("the Kubernetes node needs cgroup v1")
        if not os.path.exists("/sys/fs/cgroup/cgroup.controllers"):
            pytest.skip("needs cgroup v2, or the memory controller of cgroup v1")
    node = Path(place) / "node"
    try:
        subprocess.run([CLUSTER, kind, node], check=True)
        yield [CLUSTER, "exec", node, "env", f"{_FOLDER}={node}"]
    finally:
        subprocess.run([CLUSTER, "down", node], check=True)


def run(kind, place, *arguments):
    """Runs pytest with these arguments on a new node, and fails or skips as it does."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    options = ["-xq", "-p", "no:cacheprovider", f"--basetemp={Path(place) / 't'}"]
    with started(kind, place) as on_the_node:
        command = [*on_the_node, sys.executable, "-m", "pytest", *options, *arguments]
        # A file, because a container that outlives the test would keep a pipe open.
        with open(Path(place) / "pytest.log", "w+", errors="replace") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            status = subprocess.call(command, cwd=ROOT, env=env, timeout=_PATIENCE, **streams)
            log.seek(0)
            output = log.read()
    if status:
        pytest.fail(f"on the node:\n{output}", pytrace=False)
    if skips := [line for line in output.splitlines() if line.startswith("SKIPPED")]:
        pytest.skip("; ".join(skips))
    print(output)


def on_node(kind):
    """The outermost decorator of a test. Its fixtures are set up only on the node."""

    def decorate(test):
        if folder():
            return test

        def outside(request, tmp_path_factory, **parameters):
            run(kind, tmp_path_factory.mktemp("n"), request.node.nodeid)

        names = ["request", "tmp_path_factory"]
        outside.pytestmark = [*getattr(test, "pytestmark", []), pytest.mark.container.mark]
        for mark in outside.pytestmark:
            if mark.name == "parametrize":
                given = mark.args[0]
                names += given.replace(",", " ").split() if isinstance(given, str) else given
        keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        outside.__signature__ = inspect.Signature(keywords)
        outside.__name__, outside.__doc__ = test.__name__, test.__doc__
        return outside

    return decorate


@contextlib.contextmanager
def machine(place, scenario=None, **keys):
    """A live machine whose host tree has the node's /run, /var/lib and /var/log."""
    assert folder(), "this mounts the node's folders, so it runs only there"
    scenario = {**(scenario or keys), "live": True}
    boot = "/proc/sys/kernel/random/boot_id"  # A pod loads libraries only from its own machine.
    scenario["links"] = {"/var/run": "../run", boot: boot, **scenario.get("links", {})}
    # Mounts, because a link would lead a pod to its own folders.
    with Machine(scenario, Path(place) / "machine") as made, contextlib.ExitStack() as mounts:
        for path in _SHARED:
            os.makedirs(target := f"{made.root}{path}", exist_ok=True)
            subprocess.run(["mount", "--bind", "--make-slave", path, target], check=True)
            mounts.callback(subprocess.run, ["umount", "--lazy", target], check=True)
        # podman reads no other settings when the machine names a file of its own.
        if "CONTAINERS_CONF" in made.env and _PODMAN_SETTINGS.exists():
            with open(made.env["CONTAINERS_CONF"], "a") as settings:
                settings.write(_PODMAN_SETTINGS.read_text())
        yield made

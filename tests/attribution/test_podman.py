"""A real container, in namespaces of its own so that it leaves nothing behind."""

import json
import shutil
import subprocess

import pytest

import nodes
from support import ACCELSCOPE, cards, eventually, why

pytestmark = pytest.mark.container


@pytest.fixture
def node(tmp_path):
    with nodes.started("bare", tmp_path) as on_the_node:

        def on_node(*command):
            return subprocess.check_output([*on_the_node, *command], text=True).strip()

        on_node.folder = tmp_path / "node"
        yield on_node


def test_a_process_in_a_podman_container_is_attributed_by_name(node, simulate, tmp_path):
    (tmp_path / "image/bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), tmp_path / "image/bin")
    identity = node(
        *("podman", "run", "--detach", "--name", "chat-api", "--network", "none"),
        *("--device", "/dev/zero:/dev/nvidia0", "--rootfs", tmp_path / "image"),
        *("/bin/busybox", "sh", "-c", "exec /bin/busybox sleep 3600 </dev/nvidia0"),
    )
    pid = int(node("podman", "inspect", "--format", "{{.State.Pid}}", identity))
    eventually(lambda: "nvidia0" in node("ls", "-l", f"/proc/{pid}/fd"))
    expected = {"runtime": "podman", "containerId": identity, "container": "chat-api"}

    # On the node, which has a pid namespace of its own. Its pid 1 holds no card.
    machine = simulate(proc="real", nvidia={"cards": [{"processes": [{"pid": 1}, {"pid": pid}]}]})
    library = f"LD_LIBRARY_PATH={machine.env['LD_LIBRARY_PATH']}"
    snapshot = json.loads(node("env", library, *ACCELSCOPE, "--json"))
    stranger, contained = snapshot["accelerators"][0]["processes"]
    assert why(stranger, "owner") == "other_namespace"
    assert expected.items() <= contained["owner"].items()

    # From outside, by the host's pid, with the runtime's files under a host root.
    found = subprocess.check_output(
        f"grep -ls libpod-{identity} /proc/[0-9]*/cgroup || :", shell=True
    )
    rows = [{"pid": int(found.split(b"/")[2])}]
    links = {"/var/lib": str(node.folder / "cluster-state/lib")}
    machine = simulate(proc="real", links=links, nvidia={"cards": [{"processes": rows}]})
    (process,) = cards(machine)[0]["processes"]
    assert expected.items() <= process["owner"].items()
    assert (process["user"], process["command"]) == ("root", "/bin/busybox sleep 3600")

"""The real cluster, as a test on its node sees it."""

import base64
import http.client
import json
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import images
import nodes
from agent.harness import Agent
from support import PATIENCE, ROOT

PLUGIN_IMAGE, WORKLOAD_IMAGE = "localhost/accelscope:test", "localhost/workload:1"
MTHREADS_RUNTIME = Path("/run/mthreads-runtime")
_PLUGIN = ("--namespace", "accelscope", "--selector", "app.kubernetes.io/component=device-plugin")


def kubectl(*words, given=None):
    done = subprocess.run(["kubectl", *words], input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def get(*words):
    return json.loads(kubectl("get", "--output=json", *words))


def until(condition):
    """Like `eventually`, but a question here costs a process, and the node reports slowly."""
    deadline = time.monotonic() + 2 * PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return result


def helm(*words, **values):
    command = ["helm", *words, "accelscope", ROOT / "deploy/chart", "--namespace=accelscope"]
    done = subprocess.run(
        [*command, "--values=-"], input=json.dumps(values), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def allocatable(resource):
    return int(get("node/node")["status"]["allocatable"].get(f"accelscope.io/{resource}", 0))


def container(resource, count, mib, name="main", **more):
    maker = resource.removesuffix(".sliced")
    return {
        "name": name,
        "image": WORKLOAD_IMAGE,
        "command": ["simulated-workload", maker, "hold", str(mib)],
        "resources": {"limits": {f"accelscope.io/{resource}": count}},
        **more,
    }


def create_pod(name, *containers, **spec):
    spec = {"containers": containers, "terminationGracePeriodSeconds": 1, **spec}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    kubectl("create", "--filename=-", given=json.dumps(pod))


def status(pod):
    return get(f"pod/{pod}")["status"]


def wait_until_holding(pod):
    until(lambda: status(pod)["phase"] != "Pending")
    assert status(pod)["phase"] == "Running", status(pod)
    until(lambda: "holding" in kubectl("logs", pod, "--container=main"))


def plugin_pod():
    pods = [p for p in get("pods", *_PLUGIN)["items"] if "deletionTimestamp" not in p["metadata"]]
    ready = (p for p in pods if any(c["ready"] for c in p["status"].get("containerStatuses", ())))
    return next(ready, None)


def account():
    """For a failure's report."""
    for words in (["get", "pods", "-A"], ["get", "events", "-A"], ["logs", "--tail=80", *_PLUGIN]):
        done = subprocess.run(["kubectl", *words], capture_output=True, text=True)
        print(*done.stdout.splitlines()[-80:], done.stderr, sep="\n")


@pytest.fixture(autouse=True)
def account_for_a_failure(request, node):
    before = request.session.testsfailed
    yield
    if request.session.testsfailed > before:
        account()


def add_to_the_node(machine, path):
    """Plans name the driver's folders by the node's paths. The mount goes with the node."""
    layers = f"lowerdir={machine.root}{path}:{path}"
    subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", path], check=True)


def _load_images(machine, folder):
    images.build(PLUGIN_IMAGE, folder / "build")
    load = f"podman save -q {PLUGIN_IMAGE} | ctr -n k8s.io images import -"
    subprocess.run(load, shell=True, check=True)
    images.with_shell(root := folder / "workload")
    machine.install(root)
    load = [nodes.CLUSTER, "image", nodes.folder(), WORKLOAD_IMAGE, root]
    subprocess.run(load, check=True)


def prepare_the_node(machine, folder):
    """Gives the node the images, the simulated drivers' files and Moore Threads' runtime."""
    _load_images(machine, folder)
    add_to_the_node(machine, "/opt")
    # Debian 12's crun refuses containerd's version of the OCI specification.
    wrapper = (machine.folder / "bin/mthreads").read_text()
    MTHREADS_RUNTIME.write_text(wrapper.replace(shutil.which("crun"), shutil.which("runc")))
    MTHREADS_RUNTIME.chmod(0o755)


def values_for_simulator(machine):
    """The chart's values that run our image, unprivileged, on a simulated machine."""
    return {
        "image": PLUGIN_IMAGE,
        "driver": {
            "libraryFolders": [f"{machine.folder}/lib"],
            "toolFolders": [f"{machine.folder}/bin"],
            "otherPaths": [f"{machine.folder}/tools"],
        },
        "privileged": False,
        "host": {"root": str(machine.root)},
        "env": {"ACCELSCOPE_TIMEOUT": 60},
    }


def install(machine, folder, values):
    """Installs the chart, waits for its agent, and returns what a `node` fixture yields."""
    kubectl("create", "namespace", "accelscope")
    helm("install", **values)
    secret = get("secret/accelscope-token", "-naccelscope")
    token = base64.b64decode(secret["data"]["token"]).decode()
    try:
        agent = PodAgent(token)
    except AssertionError:
        account()
        raise
    return SimpleNamespace(machine=machine, values=values, agent=agent, folder=folder, token=token)


def use_of(node, pod):
    """What the simulated driver holds for the pod's one process."""
    uid = get(f"pod/{pod}")["metadata"]["uid"]
    (use,) = (u for u in node.machine.uses() if uid in Path(f"/proc/{u.pid}/cgroup").read_text())
    return use


class PodAgent(Agent):
    def __init__(self, token):
        self.pod = until(plugin_pod)
        self.address = self.pod["status"]["podIP"]
        self._headers = {"Authorization": f"Bearer {token}"}

    def connect(self):
        return http.client.HTTPConnection(self.address, 9479, timeout=PATIENCE)

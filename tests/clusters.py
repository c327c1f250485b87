"""The real cluster, as a test on its node sees it."""

import http.client
import json
import subprocess
import time

from agent.harness import Agent
from support import PATIENCE, ROOT

PLUGIN_IMAGE, WORKLOAD_IMAGE = "localhost/accelscope:test", "localhost/workload:1"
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


class PodAgent(Agent):
    def __init__(self, token):
        self.pod = until(plugin_pod)
        self.address = self.pod["status"]["podIP"]
        self._headers = {"Authorization": f"Bearer {token}"}

    def connect(self):
        return http.client.HTTPConnection(self.address, 9479, timeout=PATIENCE)

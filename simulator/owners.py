"""A described process's cgroup, and the files in which its runtime keeps the names."""

from __future__ import annotations

import hashlib
import json
import uuid

from simulator.schema import Json
from simulator.tree import Link, Tree


def container_id(name: str) -> str:
    """The id that a `pod`, `podman` or `docker` value gets."""
    return hashlib.sha256(name.encode()).hexdigest()


def pod_uid(namespace: str, pod: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{namespace}/{pod}"))


class Owners:
    def __init__(self) -> None:
        self._files: Tree = {}
        self._podman: dict[str, str] = {}

    def cgroup(self, process: Json) -> str:
        """The content of /proc/PID/cgroup. A bare path in the scenario means cgroup v2."""
        usual = self._register(process)
        text: str = usual if process["cgroup"] is None else process["cgroup"]
        return f"0::{text}\n" if text.startswith("/") else text

    def files(self) -> Tree:
        if not self._podman:
            return self._files
        listed = json.dumps([{"id": key, "names": [name]} for key, name in self._podman.items()])
        path = "/var/lib/containers/storage/overlay-containers/containers.json"
        return self._files | {path: listed}

    def _register(self, process: Json) -> str:
        if process["pod"]:
            return self._pod(process["pod"])
        if name := process["podman"]:
            self._podman[container_id(name)] = name
            return f"/machine.slice/libpod-{container_id(name)}.scope/container"
        if name := process["docker"]:
            config = json.dumps({"ID": container_id(name), "Name": f"/{name}"})
            self._files[f"/var/lib/docker/containers/{container_id(name)}/config.v2.json"] = config
            return f"/system.slice/docker-{container_id(name)}.scope"
        if job := process["slurm_job"]:
            return f"/system.slice/slurmstepd.scope/job_{job}/step_batch/user/task_0"
        return "/user.slice/session-1.scope"

    def _pod(self, path: str) -> str:
        namespace, pod, container = path.split("/")
        uid, key = pod_uid(namespace, pod), container_id(path)
        log = f"/var/log/pods/{namespace}_{pod}_{uid}/{container}/0.log"
        names = {
            "sandbox-namespace": namespace,
            "sandbox-name": pod,
            "sandbox-uid": uid,
            "container-name": container,
            "container-type": "container",
        }
        annotations = {f"io.kubernetes.cri.{name}": value for name, value in names.items()}
        task = f"/run/containerd/io.containerd.runtime.v2.task/k8s.io/{key}"
        self._files[log] = ""
        self._files[f"/var/log/containers/{pod}_{namespace}_{container}-{key}.log"] = Link(log)
        self._files[f"{task}/config.json"] = json.dumps({"annotations": annotations})
        pod_slice = f"kubepods-burstable-pod{uid.replace('-', '_')}.slice"
        return f"/kubepods.slice/kubepods-burstable.slice/{pod_slice}/cri-containerd-{key}.scope"

"""Which container holds which devices, as the kubelet tells it."""

from __future__ import annotations

import json
from typing import NamedTuple

from accelscope.host.files import read_bytes
from accelscope.kubernetes import wire
from accelscope.kubernetes.units import DOMAIN
from accelscope.model.instances import Assignment

_CHECKPOINT = "kubelet_internal_checkpoint"


class Claim(NamedTuple):
    """One container's devices of one resource. Init containers are not listed."""

    namespace: str
    pod: str
    pod_uid: str | None
    container: str
    devices: frozenset[str]


class Listing(NamedTuple):
    """One answer. Times are monotonic."""

    claims: list[Claim]
    asked_at: float
    answers_since: float  # No question has failed since then.


def claims(socket: str, plugin_dir: str, timeout: float) -> list[Claim]:
    """Raises KubeletError."""
    answer = wire.call(socket, wire.LIST_PODS, {}, timeout)
    uids = _uids(f"{plugin_dir}/{_CHECKPOINT}")
    found = []
    for pod in answer.pods:
        for container in pod.containers:
            held: dict[str, set[str]] = {}
            for row in container.held:  # A resource has a row for each device or NUMA node.
                if row.resource.startswith(f"{DOMAIN}/"):
                    held.setdefault(row.resource, set()).update(row.ids)
            for devices in map(frozenset, filter(None, held.values())):
                uid = uids.get((container.name, devices))
                found.append(Claim(pod.namespace, pod.name, uid, container.name, devices))
    return found


def assignments(socket: str, timeout: float) -> tuple[Assignment, ...]:
    """The devices of every plugin. Raises KubeletError."""
    found = {
        Assignment(pod.namespace, pod.name, container.name, row.resource, device)
        for pod in wire.call(socket, wire.LIST_PODS, {}, timeout).pods
        for container in pod.containers
        for row in container.held
        for device in row.ids
    }
    return tuple(sorted(found))


def _uids(path: str) -> dict[tuple[str, frozenset[str]], str | None]:
    """The API gives no UID. The kubelet's own file does, but its format is no promise."""
    uids: dict[tuple[str, frozenset[str]], str | None] = {}
    try:
        for entry in json.loads(read_bytes(path))["Data"]["PodDeviceEntries"]:
            devices = frozenset(each for ids in entry["DeviceIDs"].values() for each in ids)
            key, uid = (entry["ContainerName"], devices), entry["PodUID"]
            uids[key] = uid if isinstance(uid, str) and uid and key not in uids else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}
    return uids

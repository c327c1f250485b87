"""Which container holds which devices, as the kubelet tells it."""

from __future__ import annotations

import json
from typing import NamedTuple

from accelscope.host.files import Host, read_bytes
from accelscope.kubernetes import protocol
from accelscope.kubernetes.device_ids import DOMAIN
from accelscope.model.instances import Assignment

_CHECKPOINT = "kubelet_internal_checkpoint"


class PodDevices(NamedTuple):
    """One container's devices of one resource. Init containers are not listed."""

    namespace: str
    pod: str
    pod_uid: str | None
    container: str
    devices: frozenset[str]


class Listing(NamedTuple):
    """One answer. Times are monotonic."""

    claims: list[PodDevices]
    asked_at: float
    answers_since: float  # No question has failed since then.


def claims(socket: str, plugin_dir: str, timeout: float) -> list[PodDevices]:
    """Raises KubeletError."""
    answer = protocol.call(socket, protocol.LIST_PODS, {}, timeout)
    uids = _uids(plugin_dir)  # The API gives none.
    found = []
    for pod in answer.pods:
        for container in pod.containers:
            held: dict[str, set[str]] = {}
            for row in container.held:  # A resource has a row for each device or NUMA node.
                if row.resource.startswith(f"{DOMAIN}/"):
                    held.setdefault(row.resource, set()).update(row.ids)
            for devices in map(frozenset, filter(None, held.values())):
                uid = uids.get((container.name, devices))
                found.append(PodDevices(pod.namespace, pod.name, uid, container.name, devices))
    return found


def assignments(socket: str, timeout: float) -> tuple[Assignment, ...]:
    """The devices of every plugin. Raises KubeletError."""
    found = {
        Assignment(pod.namespace, pod.name, container.name, row.resource, device)
        for pod in protocol.call(socket, protocol.LIST_PODS, {}, timeout).pods
        for container in pod.containers
        for row in container.held
        for device in row.ids
    }
    return tuple(sorted(found))


def is_held_by_a_running_pod(host: Host, plugin_dir: str, device: str) -> bool:
    """Finds the pod of an init container, which the API leaves out.

    The kubelet's file also lists pods that have ended, so the pod must still have a process.
    """
    uids = [uid for _, devices, uid in _entries(plugin_dir) if uid and device in devices]
    names = [*uids, *(uid.replace("-", "_") for uid in uids)]  # As systemd's cgroups have it.
    pids = (name for name in host.names("/proc") if names and name.isdecimal())
    groups = (host.text(f"/proc/{pid}/cgroup") for pid in pids)
    return any(f"pod{name}" in text for text in groups if isinstance(text, str) for name in names)


def _uids(plugin_dir: str) -> dict[tuple[str, frozenset[str]], str | None]:
    uids: dict[tuple[str, frozenset[str]], str | None] = {}
    for container, devices, uid in _entries(plugin_dir):
        uids[container, devices] = None if (container, devices) in uids else uid
    return uids


def _entries(plugin_dir: str) -> list[tuple[str, frozenset[str], str | None]]:
    """Each container's name, devices and pod UID, from a file whose format is no promise."""
    entries = []
    try:
        checkpoint = json.loads(read_bytes(f"{plugin_dir}/{_CHECKPOINT}"))
        for entry in checkpoint["Data"]["PodDeviceEntries"]:
            devices = frozenset(each for ids in entry["DeviceIDs"].values() for each in ids)
            uid = entry["PodUID"] if isinstance(entry["PodUID"], str) else None
            entries.append((str(entry["ContainerName"]), devices, uid or None))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []
    return entries

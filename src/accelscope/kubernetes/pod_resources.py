"""Finds which container holds which devices, from the kubelet's API and its checkpoint file."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from accelscope.host.files import Host, read_bytes
from accelscope.kubernetes import protocol
from accelscope.kubernetes.device_ids import DOMAIN
from accelscope.model.instances import Assignment
from accelscope.slicing.ledger import CDI_KIND

_CHECKPOINT = "kubelet_internal_checkpoint"


class PodDevices(NamedTuple):
    """One container's devices of one resource. Init containers are not listed."""

    namespace: str
    pod: str
    pod_uid: str | None
    container: str
    devices: frozenset[str]
    resource: str


class ClaimedDevice(NamedTuple):
    """A device that a container has through a ResourceClaim. Init containers are not listed."""

    namespace: str
    pod: str
    container: str
    claim: str
    device: str  # Its name in the node's ResourceSlices.
    cdi_devices: tuple[str, ...]


class PodListing(NamedTuple):
    """One answer of the pod resources API. The times are on the monotonic clock."""

    claims: list[PodDevices]
    asked_at: float
    answers_since: float  # No call has failed since then.


class _Entry(NamedTuple):
    """One container's devices of one resource, in the checkpoint file."""

    container: str
    devices: frozenset[str]
    pod_uid: str | None
    resource: str


def claims(socket: str, plugin_dir: str, timeout: float) -> list[PodDevices]:
    """Lists the containers that hold any device plugin's devices. Raises KubeletError."""
    return plugin_devices(list_pods(socket, timeout), plugin_dir)


def held_ids(listed: Sequence[PodDevices], plugin_dir: str) -> dict[str, set[str]]:
    """Returns the ids that these pods hold of each resource, in their init containers too."""
    held: dict[str, set[str]] = {}
    for claim in listed:
        held.setdefault(claim.resource, set()).update(claim.devices)
    uids = {claim.pod_uid for claim in listed if claim.pod_uid}
    for entry in _entries(plugin_dir):
        if entry.pod_uid in uids:
            held.setdefault(entry.resource, set()).update(entry.devices)
    return held


def list_pods(socket: str, timeout: float) -> Any:
    """Returns the kubelet's answer, for the functions that read it. Raises KubeletError."""
    return protocol.call(socket, protocol.LIST_PODS, {}, timeout)


def claimed_devices(answer: Any) -> list[ClaimedDevice]:
    """Lists the devices that containers have from accelscope's DRA driver."""
    return [
        ClaimedDevice(
            pod.namespace,
            pod.name,
            container.name,
            claim.claim_name,
            row.device_name,
            tuple(each.name for each in row.cdi_devices),
        )
        for pod in answer.pod_resources
        for container in pod.containers
        for claim in container.dynamic_resources
        for row in claim.claim_resources
        if row.driver_name == DOMAIN
    ]


def plugin_devices(answer: Any, plugin_dir: str) -> list[PodDevices]:
    """Lists the devices that containers have from any device plugin.

    The resource's name does not tell whose they are, because --resource-name changes it.
    """
    uids = _uids(plugin_dir)  # The API gives no pod UIDs.
    found = []
    for pod in answer.pod_resources:
        for container in pod.containers:
            held: dict[str, set[str]] = {}
            for row in container.devices:  # A resource has a row for each device or NUMA node.
                held.setdefault(row.resource_name, set()).update(row.device_ids)
            for resource, ids in held.items():
                if devices := frozenset(ids):
                    owner = (pod.namespace, pod.name, uids.get((container.name, devices)))
                    found.append(PodDevices(*owner, container.name, devices, resource))
    return found


def assignments(socket: str, timeout: float) -> tuple[Assignment, ...]:
    """Lists the assigned devices of every device plugin, and of accelscope's DRA driver.

    The driver's have the resource DOMAIN, and a device's name for an id. Raises KubeletError.
    """
    answer = list_pods(socket, timeout)
    found = {
        Assignment(pod.namespace, pod.name, container.name, row.resource_name, device)
        for pod in answer.pod_resources
        for container in pod.containers
        for row in container.devices
        for device in row.device_ids
    }
    for each in claimed_devices(answer):
        is_slice = any(name.startswith(f"{CDI_KIND}=") for name in each.cdi_devices)
        device = each.device + "::slice" * is_slice
        found.add(Assignment(each.namespace, each.pod, each.container, DOMAIN, device))
    return tuple(sorted(found))


def is_held_by_a_running_pod(host: Host, plugin_dir: str, device: str) -> bool:
    """Tells whether the checkpoint file gives the device to a pod that still has a process.

    This finds an init container's pod, which the API leaves out. The file also lists pods that have
    ended, which is why a process is required.
    """
    uids = [e.pod_uid for e in _entries(plugin_dir) if e.pod_uid and device in e.devices]
    names = [*uids, *(uid.replace("-", "_") for uid in uids)]  # As systemd's cgroups have it.
    pids = (name for name in host.names("/proc") if names and name.isdecimal())
    groups = (host.text(f"/proc/{pid}/cgroup") for pid in pids)
    return any(f"pod{name}" in text for text in groups if isinstance(text, str) for name in names)


def _uids(plugin_dir: str) -> dict[tuple[str, frozenset[str]], str | None]:
    """Maps a container's name and devices to its pod's UID, or to None if that is ambiguous."""
    uids: dict[tuple[str, frozenset[str]], str | None] = {}
    for container, devices, uid, _ in _entries(plugin_dir):
        uids[container, devices] = None if (container, devices) in uids else uid
    return uids


def _entries(plugin_dir: str) -> list[_Entry]:
    """Reads each container's devices from the kubelet's checkpoint file.

    The format is internal to the kubelet, so anything unexpected gives an empty list.
    """
    entries = []
    try:
        checkpoint = json.loads(read_bytes(f"{plugin_dir}/{_CHECKPOINT}"))
        for entry in checkpoint["Data"]["PodDeviceEntries"]:
            devices = frozenset(each for ids in entry["DeviceIDs"].values() for each in ids)
            uid = entry["PodUID"] if isinstance(entry["PodUID"], str) else None
            container, resource = str(entry["ContainerName"]), str(entry["ResourceName"])
            entries.append(_Entry(container, devices, uid or None, resource))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []
    return entries

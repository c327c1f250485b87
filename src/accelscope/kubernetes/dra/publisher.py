"""Keeps the node's ResourceSlices equal to the devices on offer, with as few writes as possible.

The kubelet deletes them whenever it starts, so they are watched and published again.
"""

from __future__ import annotations

import hashlib
import random
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from accelscope.kubernetes.device_ids import DOMAIN
from accelscope.kubernetes.dra.api import ApiFailure, Json, KubeApi, NodeInfo

_RELIST_SECONDS = 600.0  # A watch can go silent, and the cluster's feature gates can change.
_MAX_PAUSE_SECONDS = 30.0
_MAX_DEVICES_IN_A_SLICE = 64
_MAX_DEVICES_IN_A_CLAIM = 32
_SCHEDULER_MENDED = (1, 35)
_MAX_NODE_NAME_LENGTH = 200
_SHARING = "claims may have any size: the feature gate DRAConsumableCapacity is on"
_NO_SHARING = (
    "only whole cards are offered, and a claim for any size gets a whole card: the feature gate "
    "DRAConsumableCapacity is off, so Kubernetes drops the sizes of claims"
)


class Features(NamedTuple):
    """Which optional fields the API server keeps. It drops the others without an error."""

    sharing: bool  # The feature gate DRAConsumableCapacity.
    taints: bool  # DRADeviceTaints.


def slice_groups(
    devices: Sequence[Json], node: NodeInfo, features: Features
) -> dict[str, list[Json]]:
    """Divides the devices among ResourceSlices, each with the ending of its name.

    For a request's Nth device, 1.34's scheduler checks the capacity of the ResourceSlice's Nth
    device instead, and crashes if there is none. So there each device is the first of its own
    ResourceSlice, and equally large placeholders fill it up to the most that a claim can have. The
    kubelet's version decides, because the scheduler is upgraded before it.
    """
    size = _MAX_DEVICES_IN_A_SLICE
    is_mended = node.version is not None and node.version >= _SCHEDULER_MENDED
    if is_mended or (not features.sharing and len(devices) <= size):
        return {str(n // size): list(devices[n : n + size]) for n in range(0, len(devices), size)}
    return {each["name"]: [each, *_placeholders(each)] for each in devices}


def _placeholders(device: Json) -> list[Json]:
    """Returns devices with no attributes, which none of the chart's device classes selects."""
    sizes = {name: {"value": each["value"]} for name, each in device.get("capacity", {}).items()}
    return [
        {"name": f"{device['name']}-placeholder-{number}", **({"capacity": sizes} if sizes else {})}
        for number in range(1, _MAX_DEVICES_IN_A_CLAIM)
    ]


class Publisher:
    """Publishes one pool, which is named after the node. Call `publish` from one thread."""

    def __init__(
        self,
        api: KubeApi,
        log: Callable[[str, str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._api = api
        self._log = log
        self._clock = clock
        self._lock = threading.Lock()
        self._cluster: tuple[NodeInfo, Features] | None = None
        self._published: dict[str, Json] = {}
        # What each ResourceSlice was last given, and the version that resulted. The server may
        # store it in another form, which must not cause a write in every round.
        self._written: dict[str, tuple[list[Json], str]] = {}
        self._listed_version: str | None = None
        self._relist_at = self._retry_at = self._pause = 0.0
        self._failure: str | None = None

    def relist(self) -> None:
        """Makes the next `publish` read the node, the features and the ResourceSlices again."""
        self._relist_at = 0.0

    def publish(self, devices_for: Callable[[Features], Sequence[Json]]) -> str | None:
        """Brings the ResourceSlices up to date, and returns why that failed, if it did."""
        if self._clock() < self._retry_at:
            return self._failure
        try:
            with self._lock:
                if self._cluster is None or self._clock() >= self._relist_at:
                    self._cluster = self._read_cluster()
                node, features = self._cluster
                self._write(node, slice_groups(devices_for(features), node, features))
        except ApiFailure as error:
            self.relist()
            self._pause = min(max(2 * self._pause, 1), _MAX_PAUSE_SECONDS)
            self._retry_at = self._clock() + _jittered(self._pause)
            self._failure = f"the cards are not published: {error}"
            self._log("publishing", self._failure)
        else:
            self._pause, self._failure = 0, None
            self._log("publishing", f"the cards are published in the pool {node.name}")
        return self._failure

    def watch(self, stop: threading.Event) -> None:
        """Asks for a new list whenever someone else changes a ResourceSlice, until `stop`."""
        pause = 1.0
        while not stop.wait(_jittered(pause)):
            if (version := self._listed_version) is None:
                continue
            began = self._clock()
            try:
                for kind, changed in self._api.watch_slices(version):
                    if stop.is_set():
                        return
                    self._notice(kind, changed["metadata"])
            except ApiFailure:
                has_lasted = self._clock() > began + _MAX_PAUSE_SECONDS
                pause = 1 if has_lasted else min(2 * pause, _MAX_PAUSE_SECONDS)
            self._listed_version = None  # The next watch continues from a new list.
            self.relist()

    def _notice(self, kind: str, metadata: Json) -> None:
        with self._lock:
            known = self._published.get(metadata["name"], {}).get("metadata", {})
            if kind == "DELETED":
                is_news = known.get("uid") == metadata["uid"]
            else:
                is_news = known.get("resourceVersion") != metadata["resourceVersion"]
            if is_news:
                self.relist()

    def _read_cluster(self) -> tuple[NodeInfo, Features]:
        self._relist_at = self._clock() + _jittered(_RELIST_SECONDS)
        node = self._api.node()
        listed, self._listed_version = self._api.slices()
        self._published = {each["metadata"]["name"]: each for each in listed}
        probe = {
            "name": "probe",
            "allowMultipleAllocations": True,
            "taints": [{"key": f"{DOMAIN}/probe", "effect": "NoSchedule"}],
        }
        answer = self._api.write_slice(_document(node, "probe", [probe], 1, 1), is_dry_run=True)
        (kept,) = answer["spec"]["devices"]
        features = Features("allowMultipleAllocations" in kept, "taints" in kept)
        self._log("sharing", _SHARING if features.sharing else _NO_SHARING)
        return node, features

    def _write(self, node: NodeInfo, groups: dict[str, list[Json]]) -> None:
        wanted = {_slice_name(node.name, ending): ending for ending in groups}
        pools = [each["spec"]["pool"] for each in self._published.values()]
        generation = max((pool["generation"] for pool in pools), default=0)
        pool = {"name": node.name, "generation": generation, "resourceSliceCount": len(groups)}
        due = [name for name, ending in wanted.items() if not self._has(name, groups[ending])]
        is_complete = wanted.keys() == self._published.keys() and all(p == pool for p in pools)
        # The scheduler ignores older generations, so it never mixes the halves of a larger change.
        if len(due) > 1 or not is_complete:
            generation, due = generation + 1, list(wanted)
        for name in due:
            devices = groups[wanted[name]]
            document = _document(node, wanted[name], devices, generation, len(groups))
            if old := self._published.get(name):
                document["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"]
            self._published[name] = stored = self._api.write_slice(document)
            self._written[name] = devices, stored["metadata"]["resourceVersion"]
            if _optional_fields(stored["spec"]["devices"]) != _optional_fields(devices):
                raise ApiFailure("the API server has dropped fields that it kept before")
        for name in self._published.keys() - wanted.keys():
            self._api.delete_slice(name)
            del self._published[name]
            self._written.pop(name, None)

    def _has(self, name: str, devices: list[Json]) -> bool:
        if (stored := self._published.get(name)) is None:
            return False
        is_as_written = self._written.get(name) == (devices, stored["metadata"]["resourceVersion"])
        return is_as_written or stored["spec"].get("devices") == devices


def _optional_fields(devices: Sequence[Json]) -> list[tuple[bool, bool]]:
    return [("allowMultipleAllocations" in each, "taints" in each) for each in devices]


def _document(
    node: NodeInfo, ending: str, devices: list[Json], generation: int, count: int
) -> Json:
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
    return {
        "metadata": {
            "name": _slice_name(node.name, ending),
            "ownerReferences": [{**owner, "controller": True}],
        },
        "spec": {
            "driver": DOMAIN,
            "nodeName": node.name,
            "pool": {"name": node.name, "generation": generation, "resourceSliceCount": count},
            "devices": devices,
        },
    }


def _slice_name(node: str, ending: str) -> str:
    if len(node) > _MAX_NODE_NAME_LENGTH:
        node = hashlib.sha256(node.encode()).hexdigest()
    return f"{node}-{DOMAIN}-{ending}"


def _jittered(seconds: float) -> float:
    """Spreads the calls of nodes that started or failed together."""
    return seconds * random.uniform(0.8, 1.2)

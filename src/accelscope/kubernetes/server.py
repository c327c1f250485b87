"""Serves one resource's gRPC socket, and registers it again whenever the kubelet restarts."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import grpc

from accelscope.kubernetes import protocol
from accelscope.kubernetes.device_ids import DOMAIN
from accelscope.kubernetes.listener import Listener, file_identity
from accelscope.model.plan import SliceError

_OPTIONS = {"pre_start_required": True, "get_preferred_allocation_available": True}
# If the kubelet has had no ListAndWatch call open for this long, the plugin registers again.
_UNWATCHED_SECONDS = 15.0


class KubeletDevice(NamedTuple):
    """An entry of the device list that the kubelet gets."""

    id: str
    is_healthy: bool
    numa_node: int | None


class Grant(NamedTuple):
    """What Allocate gives a container: CDI device names and environment variables."""

    cdi_devices: list[str]
    env: dict[str, str]


class Allocator(Protocol):
    """The decisions behind GetPreferredAllocation, Allocate and PreStartContainer.

    `allocate` and `prepare` raise SliceError to refuse.
    """

    def prefer(self, free: Sequence[str], required: Sequence[str], count: int) -> list[str]: ...

    def allocate(self, device_ids: Sequence[str]) -> Grant: ...

    def prepare(self, device_ids: Sequence[str]) -> None: ...


class ResourceServer:
    """The DevicePlugin service for one resource name, such as accelscope.io/nvidia."""

    def __init__(
        self,
        folder: str,
        resource: str,
        allocator: Allocator,
        log: Callable[[str], None],
        update_devices: Callable[[], object],
        refuse_after: float,
    ) -> None:
        """`update_devices` is called after each Allocate, since that may change the device list."""
        self._resource = resource
        self._kubelet = f"{folder}/kubelet.sock"
        self._socket = f"{folder}/{_socket_name(resource)}.sock"
        self._update_devices = update_devices
        self._refuse_after = refuse_after
        self._allocator = allocator
        self._log = log
        self._changed = threading.Condition()
        self._devices: list[KubeletDevice] = []
        self._watchers = 0
        self._watched_at = 0.0
        methods: dict[str, Callable[[Any, Any], Any]] = {
            "GetDevicePluginOptions": lambda *_: _OPTIONS,
            "ListAndWatch": self._list_and_watch,
            "GetPreferredAllocation": self._prefer,
            "Allocate": self._allocate,
            "PreStartContainer": self._prepare,
        }
        handlers = [protocol.handler(protocol.DEVICE_PLUGIN, methods)]
        self._listener = Listener(self._socket, handlers)
        self._registered_with: object = None

    def set_devices(self, devices: list[KubeletDevice]) -> None:
        """Replaces the device list, which is sent to the kubelet if it has changed."""
        with self._changed:
            self._devices = devices
            self._changed.notify_all()

    def keep_registered(self, timeout: float) -> None:
        """Opens the socket and registers with the kubelet, if either is needed.

        Raises KubeletError. A kubelet deletes every socket in the folder when it starts.
        """
        if self._listener.keep_open():
            self._registered_with = None
        if self._watchers:
            self._watched_at = time.monotonic()
        kubelet = file_identity(self._kubelet)
        is_forgotten = time.monotonic() > self._watched_at + _UNWATCHED_SECONDS
        if kubelet is None or kubelet != self._registered_with or is_forgotten:
            self._registered_with = None
            request = {
                "version": protocol.VERSION,
                "endpoint": os.path.basename(self._socket),
                "resource_name": self._resource,
                "options": _OPTIONS,
            }
            protocol.call(self._kubelet, protocol.REGISTER, request, timeout)
            self._registered_with, self._watched_at = kubelet, time.monotonic()
            self._log(f"registered {self._resource} with the kubelet")

    def close(self) -> None:
        self._listener.close()

    def _list_and_watch(self, _: Any, context: Any) -> Iterator[protocol.Plain]:
        def leave() -> None:
            with self._changed:
                self._watchers -= 1
                self._changed.notify_all()

        with self._changed:
            self._watchers += 1
        if not context.add_callback(leave):
            leave()
        sent = None
        while True:
            with self._changed:
                while context.is_active() and self._devices == sent:
                    self._changed.wait()
                sent = self._devices
            if not context.is_active():
                return
            yield {"devices": [_device_message(device) for device in sent]}

    def _prefer(self, request: Any, _: Any) -> protocol.Plain:
        chosen = (
            self._allocator.prefer(
                list(each.available_deviceIDs),
                list(each.must_include_deviceIDs),
                each.allocation_size,
            )
            for each in request.container_requests
        )
        return {"container_responses": [{"deviceIDs": ids} for ids in chosen]}

    def _allocate(self, request: Any, context: Any) -> protocol.Plain:
        with self._abort_on_error(context, self._wait_for_the_scheduler):
            grants = [
                self._allocator.allocate(list(each.devices_ids))
                for each in request.container_requests
            ]
        self._update_devices()
        return {
            "container_responses": [
                {
                    "envs": [{"key": name, "value": value} for name, value in grant.env.items()],
                    "cdi_devices": [{"name": name} for name in grant.cdi_devices],
                }
                for grant in grants
            ]
        }

    def _prepare(self, request: Any, context: Any) -> protocol.Plain:
        with self._abort_on_error(context):
            self._allocator.prepare(list(request.devices_ids))
        return {}

    def _wait_for_the_scheduler(self, context: Any) -> None:
        """Sends the device list, and waits until the kubelet has put it in the node's status.

        A refusal fails the pod, and its controller makes another at once.
        """
        self._update_devices()
        ended = threading.Event()
        if context.add_callback(ended.set):
            ended.wait(self._refuse_after)

    @contextlib.contextmanager
    def _abort_on_error(
        self, context: Any, first: Callable[[Any], None] | None = None
    ) -> Iterator[None]:
        """Logs an error and fails the call with its text, which shows in the pod's events."""
        try:
            yield
        except (SliceError, OSError) as error:
            self._log(f"refused a request for {self._resource}: {error}")
            if first:
                first(context)
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))


def _socket_name(resource: str) -> str:
    """Returns a name that is short, and that no other plugin of the same resource uses."""
    if resource.startswith(f"{DOMAIN}/"):
        return resource.replace(".io/", "-")
    return f"accelscope-{hashlib.sha256(resource.encode()).hexdigest()[:12]}"


def _device_message(device: KubeletDevice) -> protocol.Plain:
    plain: dict[str, Any] = {"ID": device.id}
    plain["health"] = protocol.HEALTHY if device.is_healthy else protocol.UNHEALTHY
    if device.numa_node is not None:
        plain["topology"] = {"nodes": [{"ID": device.numa_node}]}
    return plain

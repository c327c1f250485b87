"""Polls the kubelet for which pod holds which device, for the labels of --compat dcgm."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from functools import partial

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.holders import with_bus_addresses
from accelscope.host.files import Host
from accelscope.kubernetes.threads import in_thread
from accelscope.model.instances import Assignment

_INTERVAL_SECONDS = 2.0
_TIMEOUT_SECONDS = 10.0


async def follow_assignments(
    cache: SnapshotCache, socket: str, is_expected: bool, log: Callable[[str], None], host: Host
) -> None:
    """Keeps the cache's assignments up to date, until the task is cancelled.

    Most machines have no kubelet, so a missing socket is logged only if it `is_expected`.
    """
    logged, ask = None, partial(_ask, host=host)
    while True:
        answer = await in_thread(ask, socket) if is_expected or _may_exist(socket) else None
        cache.set_assignments(answer if isinstance(answer, tuple) else None)
        if answer is not None:
            is_expected = True
            line = "the kubelet tells which pod holds each card"
            if isinstance(answer, str):
                line = f"cannot ask the kubelet which pod holds each card: {answer}"
            if line != logged:
                log(logged := line)
        await asyncio.sleep(_INTERVAL_SECONDS)


def _may_exist(socket: str) -> bool:
    try:
        os.stat(socket)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _ask(socket: str, host: Host) -> tuple[Assignment, ...] | str:
    """Returns the kubelet's assignments, or the reason why it cannot be asked.

    gRPC is imported here, so that a machine without a kubelet does not load it.
    """
    if _may_exist(socket) and not os.access(socket, os.W_OK):
        return f"this user may not use {socket}"
    try:
        from accelscope.kubernetes import pod_resources, protocol
    except ImportError as error:
        return f"that needs grpcio and protobuf, from the `kubernetes` extra ({error})"
    try:
        return with_bus_addresses(pod_resources.assignments(socket, _TIMEOUT_SECONDS), host)
    except protocol.KubeletError as error:
        return str(error)

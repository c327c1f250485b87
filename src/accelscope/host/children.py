"""Running another program so that it cannot hold us up, or outlive us."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import time
from collections.abc import Callable

MAX_OUTPUT_BYTES = 4 << 20


def die_with(pipe: int) -> None:
    """In the child: the kernel kills its group when our end closes, however we end (fcntl(2)).

    The parent-death signal would miss what a wrapper script starts.
    """
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def drain(
    pipes: list[int], deadline: float, is_enough: Callable[[bytearray], bool] | None = None
) -> list[bytes]:
    """Until all have closed, the deadline or the limit has passed, or the first has said enough."""
    received = {pipe: bytearray() for pipe in pipes}
    poller, still_open = select.poll(), len(pipes)
    for pipe in pipes:
        poller.register(pipe, select.POLLIN)
    while still_open and (left := deadline - time.monotonic()) > 0:
        for pipe, _ in poller.poll(min(left, 60) * 1000):
            if chunk := os.read(pipe, 1 << 16):
                received[pipe] += chunk
            else:
                poller.unregister(pipe)
                still_open -= 1
        if sum(map(len, received.values())) > MAX_OUTPUT_BYTES:
            break
        if is_enough and is_enough(received[pipes[0]]):
            break
    return [bytes(content) for content in received.values()]

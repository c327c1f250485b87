"""Starts, talks to and kills a worker process, from the parent's side.

Nothing here blocks on the worker, because it may be stuck in the kernel.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Iterable
from functools import partial
from importlib import import_module

from accelscope.host.files import Host
from accelscope.workers import messages

_BRIEFLY_SECONDS = 0.05

_unreaped: list[Worker] = []


class Worker:
    """The parent's handle on a worker process: its pid and its two non-blocking pipes."""

    def __init__(self, module: str, host: Host, fork: bool) -> None:
        """Starts a worker. `fork` allows a quick fork, which is safe only if no driver is open."""
        fork = fork and not _thread._count()  # Another thread may hold a lock.
        reap_killed()
        self.opened = False
        self.has_listed = False
        self.attached: set[str] = set()  # The cards whose first handle look-up has returned.
        self.last_message_at = time.monotonic()
        self.hung_up = False
        self.was_killed = False
        self._status: int | None = None
        self._reaped = False
        self._inbox, self._outbox = bytearray(), bytearray()
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as childs_ends:
            request_reader, self._requests = os.pipe()
            childs_ends.callback(os.close, request_reader)
            on_failure.callback(os.close, self._requests)
            self._replies, reply_writer = os.pipe()
            childs_ends.callback(os.close, reply_writer)
            on_failure.callback(os.close, self._replies)
            self.pid = (_fork if fork else _spawn)(module, host, request_reader, reply_writer)
            on_failure.pop_all()
        self._open_pipes = [self._requests, self._replies]
        for descriptor in self._open_pipes:
            os.set_blocking(descriptor, False)

    def send(self, message: object) -> None:
        self._outbox += messages.pack(message)
        self._flush()

    def receive(self) -> list[object]:
        """Returns the messages that have arrived. Sets `hung_up` once the worker has ended."""
        if self.was_killed:
            return []
        self._flush()
        with contextlib.suppress(BlockingIOError):
            while received := os.read(self._replies, 1 << 16):
                self._inbox += received
            self.hung_up = True
        arrived = messages.unpack(self._inbox)
        if arrived:
            self.last_message_at = time.monotonic()
        return arrived

    def watch(self, poller: select.poll) -> None:
        """Registers the worker's pipes with `poller`."""
        poller.register(self._replies, select.POLLIN)
        if self._outbox:
            poller.register(self._requests, select.POLLOUT)

    def ask_to_exit(self) -> None:
        """Closes the request pipe, which makes the worker close its driver and exit."""
        if self._requests in self._open_pipes:
            self._open_pipes.remove(self._requests)
            os.close(self._requests)

    def kill(self) -> None:
        """Kills the worker and its process group, without waiting for them."""
        self.was_killed = True
        while self._open_pipes:
            os.close(self._open_pipes.pop())
        if self._reaped or self in _unreaped:
            return
        for send_signal in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                send_signal(self.pid, signal.SIGKILL)
        _unreaped.append(self)

    def is_gone(self) -> bool:
        """Whether the worker has exited. Reaps it if so."""
        if not self._reaped:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # The program ignores SIGCHLD, or reaps for itself.
                self._reaped = True
            else:
                if pid:
                    self._reaped, self._status = True, status
        return self._reaped

    def still_runs(self, thread: int | None) -> bool:
        """Whether the thread still exists. After a kill, only a thread stuck in the kernel does."""
        if self.is_gone():
            return False
        try:
            os.kill(thread or self.pid, 0)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def cause_of_death(self) -> str:
        wait_briefly([self])
        if self._status is None:
            return "ended"
        if not os.WIFSIGNALED(self._status):
            return f"exited with status {os.WEXITSTATUS(self._status)}"
        number = os.WTERMSIG(self._status)
        return f"died of signal {number} ({signal.strsignal(number)})"

    def _flush(self) -> None:
        try:
            while self._outbox:
                del self._outbox[: os.write(self._requests, self._outbox)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._outbox.clear()


def wait_briefly(workers: Iterable[Worker]) -> None:
    """Waits just long enough for healthy workers to exit, so that they leave no zombies."""
    deadline = time.monotonic() + _BRIEFLY_SECONDS
    for worker in workers:
        while not worker.is_gone() and time.monotonic() < deadline:
            time.sleep(0.001)


def reap_killed(wait: bool = False) -> None:
    """Reaps the killed workers that have exited by now."""
    killed = list(_unreaped)
    if wait:
        wait_briefly(killed)
    for worker in killed:
        if worker.is_gone():
            with contextlib.suppress(ValueError):  # A monitor in another thread reaped it first.
                _unreaped.remove(worker)


def _fork(module: str, host: Host, requests: int, replies: int) -> int:
    # Imports cost much more after the fork, which makes each page that they write to be copied.
    # Importing a driver's module loads no vendor library.
    from accelscope.workers.child import serve

    with contextlib.suppress(Exception):  # The worker tries again, and reports the error.
        import_module(module)
    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        os.setsid()  # Only the parent should receive Ctrl-C.
        os.dup2(requests, 0)
        os.dup2(replies, 1)
        serve(module, host, parent, die_with_thread=True)
    finally:
        os._exit(1)


def _spawn(module: str, host: Host, requests: int, replies: int) -> int:
    from accelscope.host.children import python_command  # A one-shot reading never gets here.

    # The parent-death signal is sent when the spawning thread ends, so it is used only from the
    # main thread.
    tied = _thread.get_native_id() == os.getpid()
    arguments = [module, host.path("/"), *map(str, (host.wakes_cards, os.getpid(), tied))]
    spawn = partial(
        os.posix_spawn,
        sys.executable,
        [*python_command("accelscope.workers.child", "main"), *arguments],
        os.environ,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, requests, 0),
            (os.POSIX_SPAWN_DUP2, replies, 1),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ],
    )
    try:
        return spawn(setsid=True)
    # conda's Python lacks `setsid` here. A separate process group also keeps Ctrl-C away.
    except NotImplementedError:
        return spawn(setpgroup=0)

"""What a long-running command costs, read from outside while it runs."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import termios
import threading
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Command, Env, children, status_bytes


@contextlib.contextmanager
def on_a_terminal(command: Command, env: Env) -> Iterator[subprocess.Popen[bytes]]:
    """160 by 60, with everything that it draws read and thrown away."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 60, 160, 0, 0))

    def drain() -> None:
        with contextlib.suppress(OSError):
            while os.read(ours, 1 << 16):
                pass

    env = {**env, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    with subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        threading.Thread(target=drain, daemon=True).start()
        try:
            yield process
            if process.poll() is not None:
                raise SystemExit(f"{command[0]} ended early, with status {process.returncode}")
        finally:
            process.kill()


class Family:
    """A command with its workers."""

    def __init__(self, pid: int) -> None:
        self._pid = pid

    def members(self) -> list[int]:
        return [self._pid, *children(self._pid)]

    def cpu(self) -> float:
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for pid in self.members())
        return sum(int(n) for stat in stats for n in stat.split()[11:15]) / os.sysconf("SC_CLK_TCK")

    def memory(self) -> int:
        return sum(filter(None, (status_bytes(pid, "VmRSS") for pid in self.members())))

    def descriptors(self) -> int:
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in self.members())

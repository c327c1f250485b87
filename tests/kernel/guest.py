"""Runs in the virtual machine: starts GPU clients, and prints what each kind of user sees."""

from __future__ import annotations

import fcntl
import json
import os
import stat
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

ALICE, BOB = 1000, 1001
CREATE_DUMB = 0xC02064B2  # DRM_IOCTL_MODE_CREATE_DUMB
ENVIRONMENT = {"PYTHONPATH": "/checkout/src", "PYTHONDONTWRITEBYTECODE": "1", "PATH": "/usr/bin"}


def node(slot: str, kind: str) -> str:
    (found,) = Path(f"/sys/bus/pci/devices/0000:00:{slot}.0/drm").glob(f"{kind}*")
    return f"/dev/dri/{found.name}"


def client(path: str, mebibytes: int | None = None) -> int:
    descriptor = os.open(path, os.O_RDWR)
    if mebibytes is not None:
        buffer = bytearray(struct.pack("=IIIIIIQ", 256 * mebibytes, 1024, 32, 0, 0, 0, 0))
        fcntl.ioctl(descriptor, CREATE_DUMB, buffer)
    return descriptor


def holder(user: int, *descriptors: int) -> int:
    command = ["/usr/bin/sleep", "3600"]
    return subprocess.Popen(command, user=user, group=user, pass_fds=descriptors).pid


def start_clients() -> dict[str, int]:
    shared = client(node("0a", "card"), mebibytes=4)
    # As a container would have it: the second card's node, under the name of the first's.
    renamed = node("0a", "renderD")
    os.rename(renamed, "/dev/dri/hidden")
    os.mknod(renamed, stat.S_IFCHR | 0o600, os.stat(node("0b", "renderD")).st_rdev)
    disguised = client(renamed)
    os.rename("/dev/dri/hidden", renamed)
    pids = {
        "alice": holder(ALICE, shared, os.dup(shared), client(node("0a", "card"), mebibytes=2)),
        "heir": holder(ALICE, shared),
        "root": holder(0, client(node("0a", "renderD"))),
        "disguised": holder(0, disguised),
        "virtio": holder(0, client(node("08", "renderD"))),
    }
    os.closerange(3, 100)
    return pids


def view(*wrapper: str, user: int = 0) -> Any:
    command = [*wrapper, sys.executable, "-m", "accelscope", "--json"]
    command += ["--interval", "1", "--timeout", "60"]
    text = subprocess.check_output(command, user=user, group=user, extra_groups=[], env=ENVIRONMENT)
    return json.loads(text)


def main() -> None:
    report = {"pids": start_clients(), "root": view(), "alice": view(user=ALICE)}
    report["no ptrace"] = view("setpriv", "--bounding-set=-sys_ptrace")
    report["namespace"] = view("unshare", "--pid", "--fork", "--mount-proc")
    for mode in (1, 2):
        subprocess.check_call(["/busybox", "mount", "-o", f"remount,hidepid={mode}", "/proc"])
        report[f"alice, hidepid={mode}"] = view(user=ALICE)
    report["bob, hidepid=2"] = view(user=BOB)
    report["root, hidepid=2"] = view()
    print("\nREPORT", json.dumps(report), flush=True)


if __name__ == "__main__":
    main()

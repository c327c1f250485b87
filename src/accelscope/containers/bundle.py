"""The config.json of an OCI bundle, for crun and runc, which know nothing of CDI."""

from __future__ import annotations

from typing import Any

from accelscope.containers.spec import LABEL, Spec
from accelscope.model.plan import TMPFS, TMPFS_NAME, TMPFS_OPTIONS, Mount

_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KERNEL_MOUNTS = (
    ("/proc", "proc", "nosuid,noexec,nodev"),
    ("/dev", "tmpfs", "nosuid,mode=755,size=65536k"),
    ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666"),
    ("/dev/shm", "tmpfs", "nosuid,nodev,mode=1777,size=65536k"),
    ("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
)


def configuration(spec: Spec, capabilities: tuple[str, ...]) -> dict[str, Any]:
    plan = spec.plan
    env = {"PATH": _USUAL_PATH, **spec.env, **plan.env}
    kept = [f"CAP_{name}" for name in capabilities]
    mounts = [
        {"destination": target, "type": kind, "source": kind, "options": options.split(",")}
        for target, kind, options in _KERNEL_MOUNTS
    ]
    mounts += map(_mount, sorted(plan.mounts, key=lambda mount: mount.target.count("/")))
    numbers = [{"type": "c", "major": node.major, "minor": node.minor} for node in plan.nodes]
    return {
        "ociVersion": "1.0.2",
        "annotations": {LABEL: spec.name},
        "root": {"path": spec.root},
        "process": {
            "args": spec.command,
            "env": [f"{name}={value}" for name, value in env.items()],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "noNewPrivileges": True,
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), kept),
        },
        "mounts": mounts,
        "hooks": {"createRuntime": list(spec.hooks)},
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "mount", "ipc", "uts", "network")],
            "devices": [
                {"path": node.path, **number, "fileMode": node.mode, "uid": 0, "gid": node.gid}
                for node, number in zip(plan.nodes, numbers, strict=True)
            ],
            "resources": {
                "devices": [
                    {"allow": False, "access": "rwm"},
                    *({"allow": True, **number, "access": "rw"} for number in numbers),
                ]
            },
            "maskedPaths": ["/proc/kcore", "/proc/keys", "/sys/firmware"],
            "readonlyPaths": ["/proc/bus", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
        },
    }


def _mount(mount: Mount) -> dict[str, Any]:
    kind, source = "bind", mount.source
    options = ["rbind", "rprivate", "rw" if mount.writable else "ro"]
    if mount.source == TMPFS:
        kind, source, options = TMPFS, TMPFS_NAME, list(TMPFS_OPTIONS)
    return {"destination": mount.target, "type": kind, "source": source, "options": options}

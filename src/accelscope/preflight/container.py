"""Builds the commands that set up, run and remove a probe's container, for each engine.

The container has no network and no privileges, and carries a label. Podman, Docker and nerdctl get
flags. crun and runc do not support CDI, and get an OCI bundle.

Without a probe image, the root filesystem is an overlay that shows the host's files and cannot
change them. A read-only bind is not enough: crun creates a missing mount point through it, on the
real root.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterable
from shlex import join, quote
from typing import Any

from accelscope.model.plan import TMPFS, TMPFS_NAME, TMPFS_OPTIONS, DeviceNode, Mount
from accelscope.preflight.engines import BARE, LABEL, ContainerError, ContainerLaunch, Spec

_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KERNEL_MOUNTS = (
    ("/proc", "proc", "nosuid,noexec,nodev"),
    ("/dev", "tmpfs", "nosuid,mode=755,size=65536k"),
    ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666"),
    ("/dev/shm", "tmpfs", "nosuid,nodev,mode=1777,size=65536k"),
    ("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
)
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt")


def launch_of(engine: str, spec: Spec) -> ContainerLaunch:
    """Returns the commands that set up, run and tear down a container under `engine`."""
    if engine != "docker":
        mounts = (_with_local_source(mount, spec.host_root) for mount in spec.plan.mounts)
        spec = spec._replace(plan=spec.plan._replace(mounts=tuple(mounts)))
    set_up = mount_commands(spec) if spec.lower else []
    tear_down = unmount_commands(spec.folder) if spec.lower else []
    # The host's Python may be in a home folder that its owner alone can read.
    capabilities = ("DAC_OVERRIDE",) if spec.image is None else ()
    if engine in BARE:
        text = json.dumps(bundle_config(spec, capabilities))
        set_up.append(f"printf %s {quote(text)} >{quote(spec.folder)}/config.json")
        run = (*program_of(engine, spec.plan.runtime), "run", "--bundle", spec.folder, spec.name)
        return ContainerLaunch(tuple(set_up), run, tuple(tear_down), "bundle")
    words = [*program_of(engine, spec.plan.runtime), "run", "--rm", "--interactive"]
    words += ["--name", spec.name, "--label", f"{LABEL}={spec.name}", "--network", "none"]
    words += ["--user", "0", "--cap-drop", "ALL", *(f"--cap-add={name}" for name in capabilities)]
    words += ["--security-opt", "no-new-privileges"]
    if spec.plan.runtime and engine != "podman":
        words += ["--runtime", spec.plan.runtime]
    if spec.lower and engine != "nerdctl":
        words += ["--security-opt", "label=disable"]  # SELinux keeps containers from host files.
    words += _plan_flags(spec)
    if spec.lower is None:
        words += ["--pull", "never", "--entrypoint", spec.command[0], str(spec.image)]
        words += spec.command[1:]
    elif engine == "docker":
        set_up.append(_skeleton_image_command(spec))
        tear_down.insert(0, join(["docker", "rmi", spec.name]))
        for name in _top_level(spec, links=False):
            words += _volume(Mount(f"{spec.root}/{name}", f"/{name}", writable=True))
        words += ["--pull", "never", spec.name, *spec.command]
    else:
        words += ["--rootfs", spec.root, *spec.command]
    injected_by = "cdi" if spec.cdi_device else "flags"
    return ContainerLaunch(tuple(set_up), tuple(words), tuple(tear_down), injected_by)


def program_of(engine: str, oci_runtime: str | None) -> tuple[str, ...]:
    """Returns the start of an engine's command line, with the OCI runtime that the plan needs."""
    if oci_runtime and engine == "podman":
        return (engine, "--runtime", oci_runtime)
    if oci_runtime and engine in BARE:  # A vendor's runtime wraps runc, and takes its arguments.
        names = (oci_runtime, f"{oci_runtime}-container-runtime")
        if found := next(filter(shutil.which, names), None):
            return (found,)
        raise ContainerError(
            f"the plan needs the OCI runtime {oci_runtime}, and neither {' nor '.join(names)} "
            "is on PATH"
        )
    return (engine,)


def removal_commands(engine: str, oci_runtime: str | None, name: str) -> list[str]:
    """Returns shell commands that kill and remove a container, which may not exist."""
    program = program_of(engine, oci_runtime)
    if engine in BARE:
        return [join([*program, "delete", "--force", name])]
    lines = [join([*program, "kill", name]), join([*program, "rm", "--force", name])]
    return [*lines, join(["docker", "rmi", name])] if engine == "docker" else lines


def bundle_config(spec: Spec, capabilities: tuple[str, ...]) -> dict[str, Any]:
    """Builds the config.json of an OCI bundle, for crun and runc."""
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


def mount_commands(spec: Spec) -> list[str]:
    """Returns shell commands that mount the overlay that becomes the container's root."""
    assert spec.lower is not None
    folder = quote(spec.folder)
    lines = [
        f"mkdir -p {folder}",
        f"mount -t tmpfs -o mode=700 accelscope-preflight {folder}",
        _layer(spec, 0, spec.lower, "root"),
    ]
    if spec.image is not None:
        return lines
    # An overlay does not include submounts, so each one that matters gets its own overlay.
    needed = _with_real_paths(spec.needed_paths)
    wanted = needed | _with_real_paths((*_SYSTEM, *spec.wanted_paths))
    containers_dir = os.path.realpath(os.path.dirname(spec.folder))
    for number, point in enumerate(_mount_points(), 1):
        matters = any(_within(path, point) or _within(point, path) for path in wanted)
        if not matters or any(
            _within(point, other) for other in (*_KERNEL_FOLDERS, containers_dir)
        ):
            continue
        if os.path.isdir(point):
            line = _layer(spec, number, point, f"root{point}")
        elif os.path.isfile(point):
            line = f"cp -p {quote(point)} {quote(spec.root + point)}"
        else:
            continue
        # Not every filesystem can be a layer.
        lines.append(line if any(_within(path, point) for path in needed) else f"{line} || :")
    return lines


def unmount_commands(folder: str) -> list[str]:
    """Returns shell commands that unmount the folder lazily, together with the overlays in it.

    They use rmdir, so that nothing is ever deleted through a mount.
    """
    return [f"umount -l {quote(folder)}", f"rmdir {quote(folder)}"]


def _layer(spec: Spec, number: int, lower: str, target: str) -> str:
    lower = re.sub(r"([\\,:])", r"\\\1", lower)
    options = f"lowerdir={lower},upperdir=upper{number},workdir=work{number}"
    return (
        f"(cd {quote(spec.folder)} && mkdir -p upper{number} work{number} {quote(target)}"
        f" && mount -t overlay -o {quote(options)} overlay {quote(target)})"
    )


def _with_real_paths(paths: Iterable[str]) -> set[str]:
    """Returns the absolute paths both as given and with symbolic links resolved."""
    absolute = [path for path in paths if path.startswith("/")]
    return {*map(os.path.normpath, absolute), *map(os.path.realpath, absolute)} - {"/"}


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _mount_points() -> list[str]:
    """Lists the mount points, parents first.

    Unused automounts are skipped, so as not to mount them.
    """
    with open("/proc/self/mounts", "rb") as table:
        rows = [line.split() for line in table]
    spelled = (row[1] for row in rows if row[2] != b"autofs")
    points = (re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), each) for each in spelled)
    return sorted(set(map(os.fsdecode, points)) - {"/"})


def _plan_flags(spec: Spec) -> list[str]:
    """Returns the engine's flags that apply the plan: its CDI device, or each edit separately."""
    env = dict(spec.env) if spec.cdi_device else {**spec.env, **spec.plan.env}
    words = [word for name, value in env.items() for word in ("--env", f"{name}={value}")]
    if spec.cdi_device:
        return [*words, "--device", spec.cdi_device]
    for node in spec.plan.nodes:
        words += ["--device", f"{_on_the_host(node, spec.host_root)}:{node.path}:rw"]
    return words + [word for mount in spec.plan.mounts for word in _volume(mount)]


def _with_local_source(mount: Mount, host_root: str) -> Mount:
    """Prefixes a mount's source with the host root if it exists only there, as in a pod."""
    if mount.source == TMPFS:
        return mount
    local = os.path.abspath(host_root).rstrip("/") + mount.source
    is_elsewhere = not os.path.exists(mount.source) and os.path.exists(local)
    return mount._replace(source=local) if is_elsewhere else mount


def _on_the_host(node: DeviceNode, host_root: str) -> str:
    """Returns a device node's path for `--device`, which a daemon resolves in its own root."""
    path = node.host_path or node.path
    with contextlib.suppress(OSError):
        if os.stat(path).st_rdev == os.makedev(node.major, node.minor):
            return path
    return os.path.abspath(host_root).rstrip("/") + path


def _volume(mount: Mount) -> list[str]:
    if mount.source == TMPFS:
        return ["--tmpfs", f"{mount.target}:{','.join(TMPFS_OPTIONS)}"]
    if ":" in mount.source + mount.target:
        access = "" if mount.writable else ",readonly"
        return ["--mount", f"type=bind,source={mount.source},target={mount.target}{access}"]
    return ["--volume", f"{mount.source}:{mount.target}:{'rw' if mount.writable else 'ro'}"]


def _skeleton_image_command(spec: Spec) -> str:
    """Returns a command that imports the root's links and empty top folders as an image.

    Docker runs only images, so the overlay's folders are mounted into this one.
    """
    names = _top_level(spec, links=True) + _top_level(spec, links=False)
    tar = join(["tar", "-C", spec.root, "-cf", "-", "--no-recursion", "--", *names])
    return f"{tar} | docker import - {quote(spec.name)}"


def _top_level(spec: Spec, links: bool) -> list[str]:
    with os.scandir(spec.lower) as entries:
        return sorted(
            entry.name
            for entry in entries
            if f"/{entry.name}" not in _KERNEL_FOLDERS
            and (entry.is_symlink() if links else entry.is_dir(follow_symlinks=False))
        )

"""Each engine's words for the same container: no network, no privilege, and a label."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from shlex import join, quote

from accelscope.containers import overlay
from accelscope.containers.bundle import configuration
from accelscope.containers.engines import BARE
from accelscope.containers.spec import LABEL, ContainerError, Launch, Spec
from accelscope.model.plan import TMPFS, TMPFS_OPTIONS, Mount, Node


def launch_of(engine: str, spec: Spec) -> Launch:
    if engine != "docker":
        mounts = (_as_we_see(mount, spec.host_root) for mount in spec.plan.mounts)
        spec = spec._replace(plan=spec.plan._replace(mounts=tuple(mounts)))
    set_up = overlay.mounting(spec) if spec.lower else []
    tear_down = overlay.unmounting(spec.folder) if spec.lower else []
    # The host's Python may be in a home folder that its owner alone can read.
    capabilities = ("DAC_OVERRIDE",) if spec.image is None else ()
    if engine in BARE:
        text = json.dumps(configuration(spec, capabilities))
        set_up.append(f"printf %s {quote(text)} >{quote(spec.folder)}/config.json")
        run = (*program_of(engine, spec.plan.runtime), "run", "--bundle", spec.folder, spec.name)
        return Launch(tuple(set_up), run, tuple(tear_down), "bundle")
    words = [*program_of(engine, spec.plan.runtime), "run", "--rm", "--interactive"]
    words += ["--name", spec.name, "--label", f"{LABEL}={spec.name}", "--network", "none"]
    words += ["--user", "0", "--cap-drop", "ALL", *(f"--cap-add={name}" for name in capabilities)]
    words += ["--security-opt", "no-new-privileges"]
    if spec.plan.runtime and engine != "podman":
        words += ["--runtime", spec.plan.runtime]
    if spec.lower and engine != "nerdctl":
        words += ["--security-opt", "label=disable"]  # SELinux keeps containers from host files.
    words += _edits(spec)
    if spec.lower is None:
        words += ["--pull", "never", "--entrypoint", spec.command[0], str(spec.image)]
        words += spec.command[1:]
    elif engine == "docker":
        set_up.append(_skeleton(spec))
        tear_down.insert(0, join(["docker", "rmi", spec.name]))
        for name in _top_level(spec, links=False):
            words += _volume(Mount(f"{spec.root}/{name}", f"/{name}", writable=True))
        words += ["--pull", "never", spec.name, *spec.command]
    else:
        words += ["--rootfs", spec.root, *spec.command]
    injected_by = "cdi" if spec.cdi_device else "flags"
    return Launch(tuple(set_up), tuple(words), tuple(tear_down), injected_by)


def program_of(engine: str, oci_runtime: str | None) -> tuple[str, ...]:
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


def removal(engine: str, oci_runtime: str | None, name: str) -> list[str]:
    """Ends and removes a container that may or may not be there."""
    program = program_of(engine, oci_runtime)
    if engine in BARE:
        return [join([*program, "delete", "--force", name])]
    lines = [join([*program, "kill", name]), join([*program, "rm", "--force", name])]
    return [*lines, join(["docker", "rmi", name])] if engine == "docker" else lines


def _edits(spec: Spec) -> list[str]:
    env = dict(spec.env) if spec.cdi_device else {**spec.env, **spec.plan.env}
    words = [word for name, value in env.items() for word in ("--env", f"{name}={value}")]
    if spec.cdi_device:
        return [*words, "--device", spec.cdi_device]
    for node in spec.plan.nodes:
        words += ["--device", f"{_on_the_host(node, spec.host_root)}:{node.path}:rw"]
    return words + [word for mount in spec.plan.mounts for word in _volume(mount)]


def _as_we_see(mount: Mount, host_root: str) -> Mount:
    """A plan names the host's paths. In a pod, we and our children find them under the root."""
    if mount.source == TMPFS:
        return mount
    ours = os.path.abspath(host_root).rstrip("/") + mount.source
    is_elsewhere = not os.path.exists(mount.source) and os.path.exists(ours)
    return mount._replace(source=ours) if is_elsewhere else mount


def _on_the_host(node: Node, host_root: str) -> str:
    """A flag takes a path, which a daemon looks up in its own root and not in ours."""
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


def _skeleton(spec: Spec) -> str:
    """Docker runs only images. This one is the root's links, and the overlay is mounted in it."""
    names = _top_level(spec, links=True) + _top_level(spec, links=False)
    tar = join(["tar", "-C", spec.root, "-cf", "-", "--no-recursion", "--", *names])
    return f"{tar} | docker import - {quote(spec.name)}"


def _top_level(spec: Spec, links: bool) -> list[str]:
    with os.scandir(spec.lower) as entries:
        return sorted(
            entry.name
            for entry in entries
            if f"/{entry.name}" not in overlay.KERNELS
            and (entry.is_symlink() if links else entry.is_dir(follow_symlinks=False))
        )

"""Starts the probe (a test workload) in a slice's container, or gives the equivalent commands."""

from __future__ import annotations

import contextlib
import glob
import os
import sys
import time
from collections.abc import Iterator
from shlex import join
from typing import NamedTuple

from accelscope.model.plan import Plan
from accelscope.preflight.cleanup import container_dirs
from accelscope.preflight.container import launch_of
from accelscope.preflight.engines import ContainerEngine, Spec, is_same_path
from accelscope.preflight.limit_checks import size_under_cap
from accelscope.preflight.options import DEFAULT_SECONDS, PreflightOptions
from accelscope.preflight.sizing import cap_of, excess_over
from accelscope.probe.client import Probe, ProbeError, script, stdin_command
from accelscope.slicing.files import edits_of
from accelscope.slicing.ledger import Record
from accelscope.slicing.paths import DEFAULT_CDI_DIR, DEFAULT_STATE_DIR
from accelscope.slicing.request import SliceRequest
from accelscope.vendors.common.compute import runtime_of
from accelscope.vendors.common.hooks import hooks_of

_LIBRARY_PATH = "LD_LIBRARY_PATH"
_INHERITED_VARIABLES = ("PATH", _LIBRARY_PATH, "PYTHONHOME", "PYTHONPATH")
_EXIT_TIMEOUT_SECONDS = 15.0
_CDI_TRIES = 3


class Running(NamedTuple):
    """A probe that has answered, and how its container got the plan: cdi, flags or bundle."""

    probe: Probe
    injected_by: str


def slice_spec(options: PreflightOptions, engine: ContainerEngine, record: Record) -> Spec:
    """Describes the container for a slice.

    It uses the real CDI device if the engine can read it.
    """
    paths = options.paths._replace(cdi_dir=record.cdi_dir)
    cdi_dir = record.cdi_dir or DEFAULT_CDI_DIR
    is_resolved = engine.reads(cdi_dir)
    if engine.name == "docker":  # Docker would mount the overlay's folders over CDI's files.
        is_resolved &= not (options.probe_image or "/").startswith("/")
    else:  # The engine is a child process, and sees the same paths as this one.
        named = paths.state_dir or DEFAULT_STATE_DIR
        is_resolved &= is_same_path(paths.cdi, cdi_dir) and is_same_path(paths.state, named)
        paths = paths._replace(state_dir=paths.state)
    device = record.cdi_device if is_resolved else None
    return spec_of(options, record.card.manufacturer, record.tag, edits_of(paths, record), device)


def spec_of(
    options: PreflightOptions, manufacturer: str, tag: str, plan: Plan, device: str | None
) -> Spec:
    """Describes a container that runs the probe with `plan`, in its image or on host files."""
    name = f"accelscope-preflight-{tag}"
    command = stdin_command(
        "python3" if options.probe_image else sys.executable, script(manufacturer)
    )
    folder = container_dirs(options).folder_of(name)
    spec = Spec(name, folder, command, plan, device, options.probe_image)
    spec = spec._replace(host_root=options.paths.host_root, hooks=hooks_of(plan))
    return spec if options.probe_image else _on_host_files(spec, manufacturer)


def _on_host_files(spec: Spec, manufacturer: str) -> Spec:
    """Adds the variables and paths with which the host's Python finds the vendor's SDK."""
    runtime = runtime_of(manufacturer)
    assert runtime is not None
    homes = [each[1:].partition("/")[0] for each in runtime.directories if each.startswith("$")]
    env = {
        name: os.environ[name] for name in (*_INHERITED_VARIABLES, *homes) if os.environ.get(name)
    }
    # A preload and a workload need the SDK too, and sudo drops LD_LIBRARY_PATH.
    sdk = [found for each in runtime.directories for found in glob.glob(os.path.expandvars(each))]
    inherited = env.get(_LIBRARY_PATH, "").split(":")
    folders = [*sdk, *inherited] if runtime.directories_first else [*inherited, *sdk]
    if any(folders):
        env[_LIBRARY_PATH] = ":".join(filter(None, folders))
    paths = [path for value in env.values() for path in value.split(":")]
    command = spec.command
    # The plan's value overrides this one.
    if _LIBRARY_PATH in env and _LIBRARY_PATH in spec.plan.env:
        joined = f'export {_LIBRARY_PATH}="${_LIBRARY_PATH}:$0"; exec "$@"'
        command = ("/bin/sh", "-c", joined, env[_LIBRARY_PATH], *command)
    return spec._replace(
        command=command,
        env=env,
        needed_paths=(sys.executable, sys.prefix, sys.base_prefix),
        wanted_paths=tuple(paths),
    )


@contextlib.contextmanager
def running(
    options: PreflightOptions, engine: ContainerEngine, spec: Spec, manufacturer: str
) -> Iterator[Running]:
    """Starts a container, yields its probe, and removes the container afterwards.

    Raises ContainerError or ProbeError if no probe answers from inside.
    """
    dirs, probe = container_dirs(options), None
    try:
        launch = dirs.prepare(engine.name, spec)
        for tries_left in reversed(range(_CDI_TRIES)):
            probe = Probe(launch.run, options.probe_timeout)
            probe.begin(script(manufacturer))
            try:
                probe.ask("hello")
                break
            except ProbeError as error:
                # A daemon learns of a new CDI file a moment after it is written.
                if not (tries_left and "unresolvable CDI" in probe.log):
                    said = " ".join(probe.log.split())[-600:] or str(error)
                    text = f"no probe started under {engine.name}: {said}"
                    raise ProbeError(error.kind, text) from None
                time.sleep(1)
        assert probe is not None
        yield Running(probe, launch.injected_by)
    finally:
        if probe:
            probe.close(_EXIT_TIMEOUT_SECONDS)
        dirs.clear(spec.name, has_ended=bool(probe and probe.exited_cleanly))


def dry_run_commands(
    options: PreflightOptions, engine: ContainerEngine, request: SliceRequest, planned: Record
) -> list[str]:
    """Returns shell commands that create a planned slice, probe it, and releases it."""
    paths = options.paths
    where = _flags(
        host_root=None if paths.host_root == "/" else paths.host_root,
        state_dir=paths.state_dir,
    )
    cdi = _flags(cdi_dir=paths.cdi_dir)
    create = [*options.program, "slice", "create", request.name, *where, *cdi]
    create += _flags(device=request.card.id, memory=f"{request.memory_bytes >> 20}MiB")
    create += _flags(cores=request.cores_percent, preload_library=request.preload_library)
    if planned.plan.unenforced:
        create.append("--allow-unenforced")
    if slice_spec(options, engine, planned).cdi_device:
        probing = probe_commands(options, engine, planned)
    else:  # The slice's folder, and a node that the driver makes, have no names yet.
        later = _flags(print_commands=request.name, runtime=engine.name)
        later += _flags(probe_image=options.probe_image, workload=options.workload)
        later += _flags(seconds=None if options.seconds == DEFAULT_SECONDS else options.seconds)
        probing = [f"{join([*options.program, 'preflight', *later, *where])} | sh"]
    return [
        join(create),
        *probing,
        join([*options.program, "slice", "release", request.name, *where]),
    ]


def probe_commands(options: PreflightOptions, engine: ContainerEngine, record: Record) -> list[str]:
    """Returns shell commands that probe an existing slice.

    The first allocation should succeed, and the second should be refused.
    """
    launch = launch_of(engine.name, slice_spec(options, engine, record))
    manufacturer, cap = record.card.manufacturer, cap_of(record)
    runtime = runtime_of(manufacturer)
    assert runtime is not None
    asked = ["open 0", "libraries", "memory"]
    asked += [
        f"tool {' '.join(indicator.tools)}" for indicator in runtime.indicators if indicator.tools
    ]
    asked += [
        f"allocate {size_under_cap(cap)}",
        f"allocate {cap + excess_over(cap) - size_under_cap(cap)}",
        "free",
    ]
    if options.workload and "\n" not in options.workload:
        asked.append(f"workload {options.workload}")
    elif runtime.runs_ptx or options.probe_image:
        asked.append(f"compute {options.seconds:g} {options.seconds:g}")
    probe = join([*options.program, "preflight", "--print-probe", manufacturer])
    commands = join(["printf", "%s\\n", *asked])
    return [*launch.set_up, f"{{ {probe}; {commands}; }} | {join(launch.run)}", *launch.tear_down]


def _flags(**values: object) -> list[str]:
    given = ((name, value) for name, value in values.items() if value is not None)
    return [word for name, value in given for word in (f"--{name.replace('_', '-')}", str(value))]

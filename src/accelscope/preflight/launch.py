"""A probe in a container that carries out a plan.

Shell commands with which a person does what preflight would.
"""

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
from accelscope.preflight.engines import Engine, Spec, is_same
from accelscope.preflight.limit_checks import under
from accelscope.preflight.options import DEFAULT_SECONDS, PreflightOptions
from accelscope.preflight.sizing import cap_of, excess_over
from accelscope.probe.client import Probe, ProbeError, reading, script
from accelscope.slicing.files import edits_of
from accelscope.slicing.ledger import Record
from accelscope.slicing.paths import DEFAULT_CDI_DIR, DEFAULT_STATE_DIR
from accelscope.slicing.request import SliceRequest
from accelscope.vendors.common.compute import runtime_of
from accelscope.vendors.common.hooks import hooks_of

_LIBRARY_PATH = "LD_LIBRARY_PATH"
_CARRIED = ("PATH", _LIBRARY_PATH, "PYTHONHOME", "PYTHONPATH")
_LEAVING_SECONDS = 15.0
_CDI_TRIES = 3


class Running(NamedTuple):
    probe: Probe
    injected_by: str


def slice_spec(brief: PreflightOptions, engine: Engine, record: Record) -> Spec:
    """By the production CDI device, if this engine reads the folder that it is in."""
    places = brief.places._replace(cdi_dir=record.cdi_dir)
    cdi_dir = record.cdi_dir or DEFAULT_CDI_DIR
    is_resolved = engine.reads(cdi_dir)
    if engine.name == "docker":  # It mounts the overlay's folders after CDI's files, over them.
        is_resolved &= not (brief.probe_image or "/").startswith("/")
    else:  # It is our child, and sees a host root where we do.
        named = places.state_dir or DEFAULT_STATE_DIR
        is_resolved &= is_same(places.cdi, cdi_dir) and is_same(places.state, named)
        places = places._replace(state_dir=places.state)
    device = record.cdi_device if is_resolved else None
    return spec_of(brief, record.card.manufacturer, record.tag, edits_of(places, record), device)


def spec_of(
    brief: PreflightOptions, manufacturer: str, tag: str, plan: Plan, device: str | None
) -> Spec:
    name = f"accelscope-preflight-{tag}"
    command = reading("python3" if brief.probe_image else sys.executable, script(manufacturer))
    folder = container_dirs(brief).folder_of(name)
    spec = Spec(name, folder, command, plan, device, brief.probe_image)
    spec = spec._replace(host_root=brief.places.host_root, hooks=hooks_of(plan))
    return spec if brief.probe_image else _on_host_files(spec, manufacturer)


def _on_host_files(spec: Spec, manufacturer: str) -> Spec:
    runtime = runtime_of(manufacturer)
    assert runtime is not None
    homes = [each[1:].partition("/")[0] for each in runtime.directories if each.startswith("$")]
    env = {name: os.environ[name] for name in (*_CARRIED, *homes) if os.environ.get(name)}
    # A preload and a workload need the SDK too, and sudo drops the path that leads to it.
    sdk = [found for each in runtime.directories for found in glob.glob(os.path.expandvars(each))]
    theirs = env.get(_LIBRARY_PATH, "").split(":")
    folders = [*sdk, *theirs] if runtime.directories_first else [*theirs, *sdk]
    if any(folders):
        env[_LIBRARY_PATH] = ":".join(filter(None, folders))
    paths = [path for value in env.values() for path in value.split(":")]
    command = spec.command
    if _LIBRARY_PATH in env and _LIBRARY_PATH in spec.plan.env:  # The plan's replaces ours.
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
    brief: PreflightOptions, engine: Engine, spec: Spec, manufacturer: str
) -> Iterator[Running]:
    """Raises ContainerError or ProbeError if no probe answers from inside."""
    yard, probe = container_dirs(brief), None
    try:
        launch = yard.prepare(engine.name, spec)
        for tries_left in reversed(range(_CDI_TRIES)):
            probe = Probe(launch.run, brief.deadline)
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
            probe.close(_LEAVING_SECONDS)
        yard.clear(spec.name, has_ended=bool(probe and probe.has_left))


def from_the_start(
    brief: PreflightOptions, engine: Engine, order: SliceRequest, planned: Record
) -> list[str]:
    places = brief.places
    where = _flags(
        host_root=None if places.host_root == "/" else places.host_root,
        state_dir=places.state_dir,
    )
    cdi = _flags(cdi_dir=places.cdi_dir)
    create = [*brief.program, "slice", "create", order.name, *where, *cdi]
    create += _flags(device=order.card.id, memory=f"{order.memory_bytes >> 20}MiB")
    create += _flags(cores=order.cores_percent, preload_library=order.preload_library)
    if planned.plan.unenforced:
        create.append("--allow-unenforced")
    if slice_spec(brief, engine, planned).cdi_device:
        probing = in_slice(brief, engine, planned)
    else:  # The slice's folder, and a node that the driver makes, have no names yet.
        later = _flags(print_commands=order.name, runtime=engine.name)
        later += _flags(probe_image=brief.probe_image, workload=brief.workload)
        later += _flags(seconds=None if brief.seconds == DEFAULT_SECONDS else brief.seconds)
        probing = [f"{join([*brief.program, 'preflight', *later, *where])} | sh"]
    return [join(create), *probing, join([*brief.program, "slice", "release", order.name, *where])]


def in_slice(brief: PreflightOptions, engine: Engine, record: Record) -> list[str]:
    """The first allocation must be given, and the second refused."""
    launch = launch_of(engine.name, slice_spec(brief, engine, record))
    manufacturer, cap = record.card.manufacturer, cap_of(record)
    runtime = runtime_of(manufacturer)
    assert runtime is not None
    asked = ["open 0", "libraries", "memory"]
    asked += [f"tool {' '.join(witness.tools)}" for witness in runtime.witnesses if witness.tools]
    asked += [f"allocate {under(cap)}", f"allocate {cap + excess_over(cap) - under(cap)}", "free"]
    if brief.workload and "\n" not in brief.workload:
        asked.append(f"workload {brief.workload}")
    elif runtime.runs_ptx or brief.probe_image:
        asked.append(f"compute {brief.seconds:g} {brief.seconds:g}")
    probe = join([*brief.program, "preflight", "--print-probe", manufacturer])
    commands = join(["printf", "%s\\n", *asked])
    return [*launch.set_up, f"{{ {probe}; {commands}; }} | {join(launch.run)}", *launch.tear_down]


def _flags(**values: object) -> list[str]:
    given = ((name, value) for name, value in values.items() if value is not None)
    return [word for name, value in given for word in (f"--{name.replace('_', '-')}", str(value))]

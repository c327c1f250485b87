"""Shell commands with which a person does what preflight would."""

from __future__ import annotations

from shlex import join

from accelscope.containers.commands import launch_of
from accelscope.containers.engines import Engine
from accelscope.preflight.brief import DEFAULT_SECONDS, Brief
from accelscope.preflight.launching import slice_spec
from accelscope.preflight.memory import under
from accelscope.preflight.sizing import cap_of, excess_over
from accelscope.slicing.ledger import Record
from accelscope.slicing.orders import Order
from accelscope.vendors.runtimes import runtime_of


def from_the_start(brief: Brief, engine: Engine, order: Order, planned: Record) -> list[str]:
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


def in_slice(brief: Brief, engine: Engine, record: Record) -> list[str]:
    """The first allocation must be given, and the second refused."""
    launch = launch_of(engine.name, slice_spec(brief, engine, record))
    maker, cap = record.card.manufacturer, cap_of(record)
    runtime = runtime_of(maker)
    assert runtime is not None
    asked = ["open 0", "libraries", "memory"]
    asked += [f"tool {' '.join(witness.tools)}" for witness in runtime.witnesses if witness.tools]
    asked += [f"allocate {under(cap)}", f"allocate {cap + excess_over(cap) - under(cap)}", "free"]
    if brief.workload and "\n" not in brief.workload:
        asked.append(f"workload {brief.workload}")
    elif runtime.runs_ptx or brief.probe_image:
        asked.append(f"compute {brief.seconds:g} {brief.seconds:g}")
    probe = join([*brief.program, "preflight", "--print-probe", maker])
    commands = join(["printf", "%s\\n", *asked])
    return [*launch.set_up, f"{{ {probe}; {commands}; }} | {join(launch.run)}", *launch.tear_down]


def _flags(**values: object) -> list[str]:
    given = ((name, value) for name, value in values.items() if value is not None)
    return [word for name, value in given for word in (f"--{name.replace('_', '-')}", str(value))]

"""Is there something to inject, and did it arrive?"""

from __future__ import annotations

import os
from typing import Any

from accelscope.model.plan import Plan
from accelscope.preflight.rows import Finding, mib, verdict
from accelscope.probe.session import Probe


def is_empty(plan: Plan, whole: Plan) -> bool:
    """It gives no card, or just what a whole card gets. A host step may yet add a node."""
    edits, usual = ((dict(p.env), set(p.nodes), set(p.mounts)) for p in (plan, whole))
    return not (plan.nodes or plan.runtime) or (edits == usual and not plan.steps)


def rendered(edits: Plan) -> dict[str, Any]:
    return {
        "memoryLimitBytes": edits.memory_limit_bytes,
        "coresLimitPercent": edits.cores_limit_percent,
        "enforcement": edits.enforcement._asdict(),
        "env": dict(edits.env),
        "deviceNodes": [node.path for node in edits.nodes],
        "mounts": [mount.target for mount in edits.mounts],
        "files": {os.path.basename(file.path): file.text for file in edits.files if file.text},
        "hostSteps": list(edits.steps),
        "ociRuntime": edits.runtime,
    }


def described(plan: Plan) -> str:
    size = mib(plan.memory_limit_bytes or 0)
    cores = "a weight of {}" if plan.enforcement.cores == "weight" else "{}% of the cores"
    return f"{size} and {cores.format(plan.cores_limit_percent)}"


def arrived(probe: Probe, edits: Plan, evidence: dict[str, Any]) -> Finding:
    """This shows that the engine did its part, and nothing of the slice."""
    targets = [mount.target for mount in edits.mounts]
    names = [*edits.env, *(node.path for node in edits.nodes), *targets]
    seen = probe.ask(" ".join(["surroundings", *names]))
    missing = [f"{k}={value}" for k, value in edits.env.items() if seen["variables"][k] != value]
    missing += [
        node.path
        for node in edits.nodes
        if seen["devices"].get(node.path) != os.makedev(node.major, node.minor)
    ]
    missing += [target for target in targets if target not in seen["mounted"]]
    how = f"{evidence['runtime']} ({evidence['injectedBy']})"
    if missing:
        detail = f"under {how}, the container lacks {', '.join(missing)}"
        return verdict(False, detail, evidence | {"missing": missing})
    return verdict(True, f"a container under {how} got {described(edits)}", evidence)

"""Running preflight against a simulated machine, and looking at what it left."""

import json
import subprocess
import sys
from pathlib import Path

from support import run

PRELOADED = ("nvidia", "iluvatar", "amd", "thead", "ascend")
VENDORS = (*PRELOADED, "hygon", "mthreads", "metax", "cambricon")
SLICE_ROWS = (
    "slice-injection",
    "sliced-runtime-loaded",
    "sliced-quota-in-force",
    "sliced-compute-limit",
    "co-tenancy",
    "slice-visibility",
    "slice-reclaim",
)
INJECTION, LOADED, QUOTA, COMPUTE, CO_TENANCY, VISIBILITY, RECLAIM = SLICE_ROWS
MEASURED = ("ok", "measured")


def one_card(vendor, *slice_faults, **card):
    card = {"sgpu_policy": 1, **card} if vendor == "mthreads" else card
    return {vendor: {"cards": [card], "slice_faults": list(slice_faults)}}


def flags(machine, workload=True):
    """Weights show only while two workloads overlap, so there each waits for the other."""
    words, until = ["--seconds", "0.1"], " contend" * bool(machine.scenario.get("mthreads"))
    for vendor in PRELOADED:
        if machine.scenario.get(vendor):
            words += ["--preload-library", f"{vendor}={machine.preloads}"]
    return [*words, "--workload", f"{machine.workload} auto{until}"] if workload else words


def preflight(machine, *arguments, workload=True, **options):
    done = run(machine, "preflight", "--json", *flags(machine, workload), *arguments, **options)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    caps = {outcome(row) for row in report["rows"] if row["capability"] == "sliced-quota-in-force"}
    if any(row["state"] == "unavailable" for row in report["rows"]):
        expected = ("failed", 1)
    elif caps - {("not-declared", "declared")} == {("ok", "measured")}:
        expected = ("passed", 0)
    else:
        expected = ("not_proven", 0 if "--dry-run" in arguments else 3)
    assert (report["verdict"], done.returncode) == expected
    return report["rows"]


def patched(folder, source):
    """Variables under which accelscope runs `source` first."""
    subprocess.run([sys.executable, "-c", source], check=True)  # At start-up, an error is ignored.
    (folder / "sitecustomize.py").write_text(source)
    return {"PYTHONPATH": str(folder)}


def by_name(rows, manufacturer=None):
    own = [row for row in rows if manufacturer in (None, row["manufacturer"])]
    assert len(own) == 10
    return {row["capability"]: row for row in own}


def outcome(row):
    return row["state"], row["depth"]


def failed(rows):
    return {name for name, row in rows.items() if row["state"] == "unavailable"}


def told(rows):
    return "\n".join(f"{name} {outcome(row)} {row['detail']}" for name, row in rows.items())


def slices(machine, *arguments):
    return json.loads(run(machine, "slice", "list", "--json", *arguments).stdout)["slices"]


def containers(engine="podman"):
    listing = ["ps", "--all", "--quiet"] if engine in ("podman", "docker") else ["list", "--quiet"]
    return subprocess.run([engine, *listing], capture_output=True, text=True).stdout.split()


def leftovers(machine, engine="podman"):
    mounts = [
        line for line in Path("/proc/mounts").read_text().splitlines() if "-preflight" in line
    ]
    state = machine.root / "var/lib/accelscope"
    files = [*state.glob("preflight/containers/*"), *state.glob("slices/*")]
    files += Path("/run/cdi").iterdir()
    return [*slices(machine), *containers(engine), *mounts, *files, *machine.uses()]

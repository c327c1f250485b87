"""The same plan under each engine, on the host's files and in an image, and by hand."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import nodes
from preflight.runs import (
    COMPUTE,
    INJECTION,
    LOADED,
    MEASURED,
    QUOTA,
    SLICE_ROWS,
    by_name,
    containers,
    failed,
    flags,
    leftovers,
    one_card,
    outcome,
    preflight,
    told,
)
from support import PATIENCE, environment, need, run

# Fails unless the container has no network, no way to privilege, and files of its own.
CONFINED = """
set -e
test "$(ls /sys/class/net | grep -v -e tunl -e sit -e bonding)" = lo
grep -q 'NoNewPrivs:.1' /proc/self/status
grep -q 'CapEff:.000000000000000[02]' /proc/self/status
test ! -e /accelscope-was-here
touch /accelscope-was-here
"""


def sound(rows, runtime, injected_by):
    assert all(outcome(rows[name]) == MEASURED for name in SLICE_ROWS), told(rows)
    evidence = rows[INJECTION]["evidence"]
    assert (evidence["runtime"], evidence["injectedBy"]) == (runtime, injected_by)


def confined(machine, *arguments):
    workload = f"{CONFINED}{machine.workload} auto"
    had = {path: os.path.lexists(path) for path in ("/etc/ld.so.preload", "/etc/accelscope")}
    rows = by_name(preflight(machine, "--workload", workload, *arguments, workload=False))
    assert not os.path.lexists("/accelscope-was-here")
    assert had == {path: os.path.lexists(path) for path in had}
    return rows


@nodes.on_node("bare")
@pytest.mark.parametrize(
    ("runtime", "injected_by"),
    [("podman", "cdi"), ("podman", "flags"), ("crun", "bundle"), ("runc", "bundle")],
)
def test_each_engine_confines_the_probe_on_an_overlay(runtime, injected_by, tmp_path):
    need(runtime)
    elsewhere = ["--cdi-dir", tmp_path / "cdi"] if injected_by == "flags" else []
    with nodes.machine(tmp_path, one_card("nvidia")) as machine:
        sound(confined(machine, "--runtime", runtime, *elsewhere), runtime, injected_by)
        assert not leftovers(machine, runtime)


@nodes.on_node("docker")
def test_docker_on_an_overlay_in_an_image_and_by_hand(tmp_path):
    with nodes.machine(tmp_path, one_card("nvidia")) as machine:
        sound(confined(machine, "--runtime", "docker"), "docker", "flags")
        imported("docker", python_image(tmp_path / "image", machine))
        image = ["--probe-image", "localhost/probe:1", "--workload", "simulated-workload auto"]
        image += ["--runtime", "docker"]
        sound(by_name(preflight(machine, *image, workload=False)), "docker", "cdi")
        by_hand(machine, "--runtime", "docker")
        assert not leftovers(machine, "docker")
    assert "preflight" not in subprocess.check_output(["docker", "images"], text=True)


def python_image(root, machine=None):
    """Our Python and its libraries, and nothing else of the host."""
    python, library = os.path.realpath(sys.executable), Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns("site-packages", "test", "config-*", "__pycache__", "idlelib")
    shutil.copytree(library, f"{root}{library}", ignore=unused)
    listing = subprocess.check_output(["ldd", python, *library.glob("lib-dynload/*.so")], text=True)
    for path in {python, *re.findall(r"(/\S+) \(0x", listing)}:
        os.makedirs(os.path.dirname(f"{root}{path}"), exist_ok=True)
        shutil.copy(path, f"{root}{path}")
    for folder in ("bin", "etc", "usr/local/bin"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    if python != "/usr/local/bin/python3":
        (root / "usr/local/bin/python3").symlink_to(python)
    shutil.copy(shutil.which("busybox"), root / "bin/sh")
    if machine:
        machine.install(root)
    return root


def imported(engine, root):
    path = "ENV PATH=/usr/local/bin:/usr/bin:/bin"
    command = f"tar -C {root} -c . | {engine} import --change '{path}' - localhost/probe:1"
    subprocess.run(command, shell=True, check=True, capture_output=True)


@nodes.on_node("bare")
def test_an_image_gets_the_driver_from_the_plan_and_brings_the_sdk(tmp_path):
    with nodes.machine(tmp_path, one_card("nvidia") | one_card("cambricon")) as machine:
        root = python_image(tmp_path / "image")
        # Without its SDK a vendor's cap is not observed, and that is no failure of the slice.
        rows = preflight(machine, "--probe-image", root, "--runtime", "crun", workload=False)
        assert outcome(by_name(rows, "nvidia")[QUOTA]) == MEASURED
        assert outcome(by_name(rows, "cambricon")[QUOTA]) == ("ok", "simulated")
        assert "libcnrt.so" in by_name(rows, "cambricon")[QUOTA]["detail"]
        assert not (root / "etc/accelscope").exists()

        machine.install(root)
        imported("podman", root)
        image = ["--probe-image", "localhost/probe:1", "--workload", "simulated-workload auto"]
        rows = preflight(machine, *image, workload=False)
        for vendor in ("nvidia", "cambricon"):
            sound(by_name(rows, vendor), "podman", "cdi")
        assert not leftovers(machine)


@nodes.on_node("bare")
def test_an_image_that_is_missing_or_has_no_python_is_named(tmp_path):
    (tmp_path / "image/bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), tmp_path / "image/bin")
    with nodes.machine(tmp_path, one_card("cambricon")) as machine:
        done = run(machine, "preflight", "--probe-image", "localhost/probe:1")
        assert done.returncode == 1
        assert "podman pull localhost/probe:1" in done.stderr
        imported("podman", tmp_path / "image")
        rows = by_name(preflight(machine, "--probe-image", "localhost/probe:1"))
        assert outcome(rows[INJECTION]) == ("unavailable", "simulated")
        assert "python3" in rows[INJECTION]["detail"]
        assert not leftovers(machine)


@nodes.on_node("bare")
def test_python_and_libraries_on_other_mounts_are_in_the_overlay(tmp_path):
    other = tmp_path / "another, odd mount"
    other.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", other], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", other / "venv"], check=True)
    (tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", tmp_path / "disk"], check=True)
    with nodes.machine(tmp_path / "disk", one_card("cambricon")) as machine:
        source = {"PYTHONPATH": str(Path(__file__).parents[2] / "src")}
        command = [other / "venv/bin/python", "-m", "accelscope", "preflight", "--json"]
        command += ["--runtime", "crun", "--workload"]
        command.append(f"touch '{other}/written' && {machine.workload} auto")
        output = subprocess.check_output(command, env=environment(machine) | source)
    sound(by_name(json.loads(output)["rows"]), "crun", "bundle")
    assert not (other / "written").exists()


@nodes.on_node("bare")
def test_an_engine_that_drops_the_injection_fails_the_injection_row(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/crun").write_text(
        f"""#!/bin/sh
[ "$1" = run ] && sed -i 's|"/etc/ld.so.preload"|"/etc/elsewhere"|; s|=force|=off|' "$3/config.json"
exec {shutil.which("crun")} "$@"
"""
    )
    (tmp_path / "bin/crun").chmod(0o755)
    with nodes.machine(tmp_path, one_card("nvidia")) as machine:
        path = {"PATH": f"{tmp_path}/bin:{machine.env['PATH']}"}
        rows = by_name(preflight(machine, "--runtime", "crun", env=path))
    missing = ["GPU_CORE_UTILIZATION_POLICY=force", "/etc/ld.so.preload"]
    assert rows[INJECTION]["evidence"]["missing"] == missing
    # The caps' variables arrived, and show nothing.
    assert failed(rows) >= {INJECTION, LOADED, QUOTA, COMPUTE}


def by_hand(machine, *arguments):
    """Runs the commands that a dry run prints, in a shell that has no variable of ours."""
    words = [*flags(machine, workload=False), "--workload", f"{machine.workload} auto"]
    done = run(machine, "preflight", "--dry-run", *words, *arguments)
    assert done.returncode == 0, done.stdout
    commands = done.stdout[done.stdout.index("\n# ") :]
    env = {name: value for name, value in environment(machine).items() if "ACCELSCOPE" not in name}
    shell = subprocess.run(
        ["sh", "-ec", commands], env=env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert shell.returncode == 0, shell.stderr
    answers = [json.loads(text) for text in re.findall("accelscope-probe (.*)", shell.stdout)]
    *_, given, refused, _, rate = answers
    assert given["allocatedBytes"] > 0
    assert refused["kind"] == "returned"
    assert rate["rate"] > 0


@nodes.on_node("bare")
@pytest.mark.parametrize(
    ("vendor", "runtime"), [("nvidia", "podman"), ("metax", "crun"), ("mthreads", "podman")]
)
def test_a_dry_run_changes_nothing_and_its_commands_work(vendor, runtime, tmp_path):
    def files():
        return sorted(path for top in ("/run", "/var/lib") for path in Path(top).rglob("*"))

    with nodes.machine(tmp_path, one_card(vendor)) as machine:
        before = files()
        rows = by_name(preflight(machine, "--dry-run", "--runtime", runtime))
        assert files() == before
        assert vendor != "metax" or not machine.driver_slices(vendor)
        assert {outcome(rows[name]) for name in SLICE_ROWS} == {("ok", "simulated")}
        assert not containers(runtime)
        os.makedirs("/var/lib/accelscope")
        by_hand(machine, "--runtime", runtime)
        assert not leftovers(machine, runtime)

"""Running accelscope as its users do."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import jsonschema
import pytest

ROOT = Path(__file__).parent.parent
ACCELSCOPE = [sys.executable, "-m", "accelscope"]
MIB, GIB = 1 << 20, 1 << 30
# Only ends a test that would otherwise never end. No test judges speed by it.
PATIENCE = 120


def environment(machine):
    return os.environ | (machine.env if machine else {})


def command_line(arguments, setup):
    """`setup` is Python source that runs first, in the main process only."""
    main = "from accelscope.cli.main import main; raise SystemExit(main())"
    program = [sys.executable, "-c", f"{setup}\n{main}"] if setup else ACCELSCOPE
    return [*program, *map(str, arguments)]


def run(machine, *arguments, env=None, setup=None, **options):
    done = subprocess.run(
        command_line(arguments, setup),
        env=environment(machine) | (env or {}),
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
        **options,
    )
    assert "Traceback" not in done.stderr
    return done


def text(machine, *arguments, **options):
    done = run(machine, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@cache
def _validator():
    schema = json.loads((ROOT / "docs/snapshot.schema.json").read_text())
    return jsonschema.Draft202012Validator(schema)


def valid(snapshot):
    _validator().validate(snapshot)
    return snapshot


def read(machine, *arguments, **options):
    """One snapshot, checked against the published schema."""
    return valid(json.loads(text(machine, "--json", *arguments, **options)))


def cards(machine, *arguments, **options):
    return read(machine, *arguments, **options)["accelerators"]


def backend(snapshot, name):
    return next(each for each in snapshot["backends"] if each["name"] == name)


def why(holder, key):
    assert holder[key] is None
    return holder["absent"][key]["reason"]


class Series:
    def __init__(self, process):
        self.process = process

    def next(self):
        return json.loads(self.process.stdout.readline())

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition(snapshot := self.next()):
            assert time.monotonic() < deadline, snapshot
        return valid(snapshot)


@contextlib.contextmanager
def started(machine, *arguments, setup=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    command, env = command_line(arguments, setup), environment(machine)
    with subprocess.Popen(command, env=env, encoding="utf-8", **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def series(machine, *arguments, interval=0.1):
    with started(machine, "--count", 10**6, "--interval", interval, *arguments) as process:
        yield Series(process)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def need(*programs, root=False):
    if root and os.geteuid() != 0:
        pytest.skip("needs root")
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")

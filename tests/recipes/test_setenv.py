"""The shared object that gives every program in a slice its variables, under the real loader."""

import shutil
import subprocess
import sys

import pytest

from accelscope.model.plan import NONE, PRELOAD, Enforcement, Plan
from accelscope.vendors.common import preload, setenv
from accelscope.vendors.common.setenv import Variable

pytestmark = pytest.mark.slow

PRINTERS = {
    "env": [shutil.which("env")],
    # bash has a setenv of its own, which the loader prefers to glibc's.
    "bash": [shutil.which("bash"), "-c", f"{shutil.which('env')}; true"],
    "python": [
        sys.executable,
        "-c",
        "import os\nfor pair in os.environ.items(): print(*pair, sep='=')",
    ],
}


def printed(path, variables, command, **env):
    path.write_bytes(setenv.shared_object(variables))
    done = subprocess.run(command, env={"LD_PRELOAD": str(path), **env}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return set(done.stdout.decode().splitlines())


@pytest.mark.parametrize("program", PRINTERS)
def test_a_program_starts_with_the_variables(tmp_path, program):
    variables = [Variable("CAP", "8192m"), Variable("NEW", "0:0-11"), Variable("SOFT", "1", False)]
    seen = printed(tmp_path / "v.so", variables, PRINTERS[program], CAP="0", SOFT="4", OWN="a")
    assert seen >= {"CAP=8192m", "NEW=0:0-11", "SOFT=4", "OWN=a"}


def test_a_library_that_is_listed_earlier_finds_them_as_it_starts(tmp_path):
    source = b"""#include <stdio.h>
    #include <stdlib.h>
    __attribute__((constructor)) static void start(void) { puts(getenv("CAP") ?: "unset"); }"""
    first, ours = tmp_path / "first.so", tmp_path / "v.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", first, "-xc", "-"], input=source, check=True)
    order = f"{first} {ours}"
    assert printed(ours, [Variable("CAP", "8")], ["/bin/true"], LD_PRELOAD=order) == {"8"}


def test_a_program_may_still_hide_the_card_and_choose_its_log_level():
    env = {"CAP": "1", "ROCR_VISIBLE_DEVICES": "GPU-1", "LIBCUDA_LOG_LEVEL": "1"}
    found = preload.variables_of(Plan(env, (), preloads=("/a.so",)))
    assert found == [Variable("CAP", "1"), Variable("LIBCUDA_LOG_LEVEL", "1", overwrites=False)]


def test_on_another_processor_the_cap_is_not_called_enforced(monkeypatch):
    monkeypatch.setattr(setenv, "own_machine", lambda: 21)  # POWER
    plan = Plan({"CAP": "1"}, (), enforcement=Enforcement(PRELOAD, PRELOAD))
    plan = preload.preloaded(plan, {"a.so": "/a.so"}, "/lib")
    assert (plan.enforcement, "podman exec" in plan.unenforced) == ((NONE, NONE), True)
    assert preload.with_variables(plan) == plan

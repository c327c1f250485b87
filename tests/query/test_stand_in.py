"""Installed as nvidia-smi, we hand the modes that we lack to the real tool."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from accelscope import __version__
from accelscope.query import real_tool
from crosscheck.checks import Check
from support import ACCELSCOPE, PATIENCE, environment

pytestmark = pytest.mark.slow

US = shlex.join(ACCELSCOPE)
# The last hides its words, so only running it shows that it is ours.
WRAPPERS = {
    "wrapper": f'exec {US} query "$@"',
    "wrapper with a flag": f'{US} query --timeout 30 --host-root=/ "$@"',
    "wrapper that clears variables": f'c="{US}"; exec /usr/bin/env -i PATH="$PATH" $c query "$@"',
    "obscure wrapper": f'q=query; exec {US} "$q" --timeout 30 "$@"',
}
REAL = 'for word; do echo "<$word>"; done; read line; echo "real $line" >&2; exit 7'
MODES = [
    [],
    ["-q", "-x"],
    ["-i", "0", "-l", "1"],
    ["pmon", "-c", "1"],
    ["topo", "-h"],
    ["mig", "-lgi"],
    ["-lgc", "1000,1500"],
    ["-pl", "300", "a b", ""],
    ["--query-retired-pages=gpu_uuid", "--format=csv"],
    ["--help-query-accounted-apps"],
]


def install(folder, kind, name="nvidia-smi"):
    """`kind` is a way to install us, or else a script's text."""
    folder.mkdir(exist_ok=True)
    path = folder / name
    if kind == "link":
        path.symlink_to(Path(sys.executable).with_name("accelscope"))
    else:
        path.write_text(f"#!/bin/sh\n{WRAPPERS.get(kind, kind)}\n")
        path.chmod(0o755)
    return folder


def smi(folders, *arguments, machine=None, **options):
    env = environment(machine) | {"PATH": os.pathsep.join(map(str, folders))}
    options |= {"env": env, "input": "typed\n", "timeout": PATIENCE}
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, **options)


def assert_handed_over(done, arguments):
    printed = "".join(f"<{word}>\n" for word in arguments)
    assert (done.returncode, done.stdout, done.stderr) == (7, printed, "real typed\n")


@pytest.mark.parametrize("arguments", MODES, ids=" ".join)
def test_another_mode_has_the_real_tools_streams_and_status(tmp_path, arguments):
    folders = [install(tmp_path / "a", "wrapper"), install(tmp_path / "b", REAL)]
    assert_handed_over(smi(folders, *arguments), arguments)


@pytest.mark.parametrize("kind", ["link", *WRAPPERS])
def test_the_real_tool_is_found_behind_several_copies_of_us(tmp_path, kind):
    first, second = (install(tmp_path / name, kind) for name in "ab")
    folders = [first, second, first, install(tmp_path / "c", REAL)]
    assert_handed_over(smi(folders, "dmon"), ["dmon"])


@pytest.mark.parametrize("name", ["nvidia-smi.real", "nvidia-smi.distrib"])
def test_the_real_tool_may_have_been_moved_aside(tmp_path, name):
    folder = install(install(tmp_path / "a", "link"), REAL, name)
    assert_handed_over(smi([folder], "-q"), ["-q"])


@pytest.mark.parametrize("kind", ["link", *WRAPPERS])
def test_with_no_real_tool_the_refusal_is_on_stderr(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("PATH", str(tmp_path))
    if any(real_tool.candidates()):
        pytest.skip("this machine has NVIDIA's nvidia-smi")
    install(tmp_path / "here", REAL)  # It is reached only by a relative entry.
    done = smi([install(tmp_path / "a", kind), "here"], "pmon", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "`nvidia-smi pmon` is not offered, and NVIDIA's nvidia-smi was not found" in done.stderr


def test_a_tool_that_does_not_start_is_passed_over(tmp_path):
    broken = install(tmp_path / "b", "")
    (broken / "nvidia-smi").write_text("#!/no/such/shell\n")
    folders = [install(tmp_path / "a", "link"), broken, install(tmp_path / "c", REAL)]
    assert_handed_over(smi(folders), [])


def test_the_real_tool_dies_of_a_closed_pipe_as_it_would_alone(tmp_path):
    folders = [install(tmp_path / "a", "link"), install(tmp_path / "b", "kill -PIPE $$; exit 1")]
    assert smi(folders, "dmon").returncode == -signal.SIGPIPE


def test_a_query_through_a_link_is_still_ours(simulate, tmp_path):
    folders = [install(tmp_path / "a", "link"), install(tmp_path / "b", REAL)]
    asked = ("-i", "0", "--format=csv,noheader", "--query-gpu", "manufacturer")
    assert smi(folders, *asked, machine=simulate(amd={"cards": [{}]})).stdout == "amd\n"


def test_our_version_comes_first_even_if_the_real_tool_fails(tmp_path):
    ours = [install(tmp_path / "a", "link"), install(tmp_path / "b", "obscure wrapper")]
    done = smi([*ours, install(tmp_path / "c", "echo NVML version: 1; exit 9")], "--version")
    assert (done.returncode, done.stdout) == (0, f"accelscope {__version__}\nNVML version: 1\n")


@pytest.mark.parametrize("kind", ["link", "obscure wrapper"])
def test_crosscheck_never_takes_our_answers_for_the_vendors(simulate, tmp_path, kind):
    """The real tool behind us gives its version and nothing else, so only we could agree."""
    real = 'test "$1" = --version && echo "NVIDIA-SMI version  : 580.95.05"'
    folders = [install(tmp_path / "a", kind), install(tmp_path / "b", real)]
    env = {"PATH": os.pathsep.join([*map(str, folders), os.defpath])}
    found = Check(simulate(nvidia={"cards": [{}]}), tmp_path / "out", "--no-workload", env=env)
    assert found.verdicts(source="nvidia-smi") == {"no_second_source"}
